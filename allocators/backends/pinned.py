"""Page-locked host memory from `cudaHostAlloc`."""

from allocators import cuda, native
from allocators.base import Allocator, FreeOrder, Memory, Traits


class Pinned(Allocator):
    traits = Traits(Memory.PINNED, FreeOrder.SYNCHRONOUS, caches=False)

    def __init__(self, device: cuda.Device | None, flags: int = 0) -> None:
        super().__init__(device)
        flags |= cuda.bindings().CU_MEMHOSTALLOC_PORTABLE
        self.native = native.Driver(
            cuda.address("cuMemHostAlloc"), cuda.address("cuMemFreeHost"), flags
        )
