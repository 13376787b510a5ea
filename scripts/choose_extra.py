"""Prints the extra that suits the installed driver: cu12 before driver 580, and cu13 otherwise."""

import ctypes
from contextlib import suppress

version = ctypes.c_int()
with suppress(OSError, AttributeError):
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print("cu12" if 0 < version.value < 13000 else "cu13")
