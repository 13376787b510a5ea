"""One large `cudaMalloc`, carved up and released together."""

from allocators import cuda
from allocators.backends._bump import Bump
from allocators.backends.cuda_malloc import CudaMalloc
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.settings import positive_size
from allocators.sizes import GiB


class Slab(Allocator):
    """The first block takes the slab from the driver, and the last free gives it back."""

    traits = Traits(Memory.DEVICE, FreeOrder.TOGETHER, caches=False, sized_by="size")
    parsers = {"size": positive_size}

    def __init__(self, device: cuda.Device | None, *, size: int = GiB) -> None:
        super().__init__(device)
        self.native = Bump(CudaMalloc(device).native, size)
