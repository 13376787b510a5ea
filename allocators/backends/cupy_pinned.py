"""CuPy's pool of pinned host memory, which rounds each block up to a power of two."""

from typing import Any

from allocators import cuda
from allocators.backends.cupy_pool import start_cupy
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.errors import OutOfMemory
from allocators.settings import UNLIMITED, positive_size

_RUNTIME_OUT_OF_MEMORY = 2


class CupyPinned(Allocator):
    """CuPy's pinned pool has no limit of its own, so `limit` is kept where it asks for memory."""

    traits = Traits(
        Memory.PINNED, FreeOrder.SYNCHRONOUS, caches=True, libraries=("cupy",), rounding=2
    )
    parsers = {"limit": positive_size}

    def __init__(self, device: cuda.Device | None, *, limit: int = UNLIMITED) -> None:
        super().__init__(device)
        self._cupy = start_cupy()
        self._blocks: dict[int, Any] = {}
        self._limit, self._held = limit, 0
        self._pool = self._cupy.PinnedMemoryPool(self._pin)

    def _pin(self, nbytes: int) -> Any:
        if self._held + nbytes > self._limit:
            self._trim()
        if self._held + nbytes > self._limit:
            raise OutOfMemory(f"allocating {nbytes} bytes: over the limit of {self._limit}")
        portable = self._cupy.runtime.hostAllocPortable
        block = self._cupy.PinnedMemoryPointer(self._cupy.PinnedMemory(nbytes, portable), 0)
        self._held += nbytes
        return block

    def _allocate(self, nbytes: int, stream: int) -> int:
        try:
            block = self._pool.malloc(nbytes)
        except self._cupy.runtime.CUDARuntimeError as error:
            if error.status == _RUNTIME_OUT_OF_MEMORY:
                raise OutOfMemory(f"allocating {nbytes} bytes: {error}") from error
            raise
        pointer: int = block.ptr
        self._blocks[pointer] = block
        return pointer

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        del self._blocks[pointer]

    def _trim(self) -> None:
        self._pool.free_all_blocks()
        self._held = sum(block.mem.size for block in self._blocks.values())
