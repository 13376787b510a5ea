"""Ordinary host memory from `malloc`."""

import ctypes

from allocators import cuda, native
from allocators.base import Allocator, FreeOrder, Memory, Traits


class Pageable(Allocator):
    traits = Traits(Memory.PAGEABLE, FreeOrder.SYNCHRONOUS, caches=False)

    def __init__(self, device: cuda.Device | None) -> None:
        super().__init__(device)
        self.native = native.Malloc()

    def _trim(self) -> None:
        trim_heap()


def trim_heap() -> None:
    """Returns `malloc`'s free pages to the system, where the C library has a call for it."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
