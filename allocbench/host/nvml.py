"""What NVML knows. Any call may be missing or denied, and then the answer is None."""

import importlib
from functools import cache
from typing import Any


def _pynvml() -> Any:
    """Imported on first use: `report` imports the suites, and so this module."""
    return importlib.import_module("pynvml")


def _errors() -> tuple[type[Exception], ...]:
    """Some functions that the library lacks raise an exception that is no NVMLError."""
    error = _pynvml().NVMLError
    return error, getattr(_pynvml(), "NVMLLibraryMismatchError", error)


@cache
def _started() -> bool:
    try:
        _pynvml().nvmlInit()
    except _pynvml().NVMLError:
        return False
    return True


def _ask(function: str, *arguments: object) -> Any:
    if not _started() or None in arguments:
        return None
    try:
        return getattr(_pynvml(), f"nvml{function}")(*arguments)
    except _errors():
        return None


def _handle(uuid: str) -> Any:
    """By UUID, since NVML and CUDA order devices differently."""
    return _ask("DeviceGetHandleByUUID", f"GPU-{uuid}") or _ask(
        "DeviceGetHandleByUUID", f"MIG-{uuid}"
    )


def kernel_driver() -> str | None:
    version = _ask("SystemGetDriverVersion")
    return str(version) if version else None


def computing_processes(uuid: str) -> list[int] | None:
    processes = _ask("DeviceGetComputeRunningProcesses", _handle(uuid))
    return None if processes is None else [process.pid for process in processes]


def utilisation_percent(uuid: str) -> int | None:
    rates = _ask("DeviceGetUtilizationRates", _handle(uuid))
    return None if rates is None else int(rates.gpu)


def persistent(uuid: str) -> bool | None:
    mode = _ask("DeviceGetPersistenceMode", _handle(uuid))
    return None if mode is None else bool(mode)


def joined_by_nvlink(uuid: str, other: str) -> bool | None:
    index = _pynvml().NVML_P2P_CAPS_INDEX_NVLINK
    status = _ask("DeviceGetP2PStatus", _handle(uuid), _handle(other), index)
    return None if status is None else bool(status == _pynvml().NVML_P2P_STATUS_OK)
