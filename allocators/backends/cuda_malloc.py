"""`cudaMalloc` and `cudaFree`: the baseline."""

from allocators import cuda, native
from allocators.base import Allocator, FreeOrder, Memory, Traits


class CudaMalloc(Allocator):
    traits = Traits(Memory.DEVICE, FreeOrder.SYNCHRONOUS, caches=False)

    def __init__(self, device: cuda.Device | None) -> None:
        super().__init__(device)
        self.native = native.Driver(cuda.address("cuMemAlloc"), cuda.address("cuMemFree"))
