"""Mapped pinned host memory, which kernels use in place."""

from allocators import cuda
from allocators.backends.pinned import Pinned
from allocators.base import FreeOrder, Memory, Traits
from allocators.errors import Unsupported
from allocators.settings import flag


class ZeroCopy(Pinned):
    traits = Traits(Memory.MAPPED, FreeOrder.SYNCHRONOUS, caches=False)
    parsers = {"write_combined": flag}

    def __init__(self, device: cuda.Device | None, *, write_combined: bool = False) -> None:
        driver = cuda.bindings()
        combined = driver.CU_MEMHOSTALLOC_WRITECOMBINED if write_combined else 0
        super().__init__(device, driver.CU_MEMHOSTALLOC_DEVICEMAP | combined)
        if write_combined:  # the one kind that unified addressing doesn't promise a single address
            pointer = self._allocate(1, 0)
            mapped = int(cuda.call("cuMemHostGetDevicePointer", pointer, 0))
            self._free(pointer, 1, 0)
            if mapped != pointer:
                raise Unsupported("write-combined memory has another address on this device")
