"""PyTorch's cache of pinned host memory, which rounds each block up to a power of two."""

from dataclasses import replace
from typing import Any

from allocators import cuda
from allocators.backends.torch_caching import TorchCaching, start_torch
from allocators.base import Allocator, FreeOrder, Memory
from allocators.errors import OutOfMemory, Unsupported


class TorchPinned(Allocator):
    """Python can reach this cache only through tensors, so each call also makes or drops one."""

    traits = replace(
        TorchCaching.traits_for(),
        memory=Memory.PINNED,
        free_order=FreeOrder.SYNCHRONOUS,
        rounding=2,
        graph_pools=False,
    )

    def __init__(self, device: cuda.Device | None) -> None:
        super().__init__(device)
        self._torch = start_torch(self.traits)
        if not hasattr(self._torch._C, "_host_emptyCache"):
            raise Unsupported("this PyTorch can't empty its cache of pinned memory")
        self._tensors: dict[int, Any] = {}

    def _allocate(self, nbytes: int, stream: int) -> int:
        try:
            tensor = self._torch.empty(nbytes, dtype=self._torch.uint8, pin_memory=True)
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise OutOfMemory(f"allocating {nbytes} bytes: out of memory") from error
            raise
        pointer: int = tensor.data_ptr()
        self._tensors[pointer] = tensor
        return pointer

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        del self._tensors[pointer]

    def _trim(self) -> None:
        self._torch._C._host_emptyCache()
