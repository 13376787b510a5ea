"""Prints the extra that suits this host: cu12 before driver 580 or for a GPU before Turing, which
CUDA 13 can't compile for, and cu13 otherwise."""

import ctypes
from contextlib import suppress

COMPUTE_CAPABILITY = (75, 76)  # the attributes for its major and minor number


def ask(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    answer = ctypes.c_int()
    getattr(driver, function)(ctypes.byref(answer), *arguments)
    return answer.value


def needs_cuda_12() -> bool:
    with suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        capabilities = [
            tuple(ask(driver, "cuDeviceGetAttribute", part, device) for part in COMPUTE_CAPABILITY)
            for device in range(ask(driver, "cuDeviceGetCount"))
        ]
        old_driver = 0 < ask(driver, "cuDriverGetVersion") < 13000
        return old_driver or any((0, 0) < each < (7, 5) for each in capabilities)
    return False


print("cu12" if needs_cuda_12() else "cu13")
