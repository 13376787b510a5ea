"""CuPy's pool of device memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from allocators import cuda
from allocators.base import Allocator, ExternalStream, FreeOrder, Memory, Traits, require
from allocators.errors import OutOfMemory, Unsupported
from allocators.settings import positive_size


def start_cupy() -> Any:
    """`cupy.cuda`, once its runtime has accepted the driver."""
    library = require("cupy").cuda
    try:
        library.runtime.getDevice()
    except RuntimeError as error:
        raise Unsupported(f"CuPy does not start: {error}") from error
    return library


class CupyPool(Allocator):
    traits = Traits(Memory.DEVICE, FreeOrder.ALLOCATING_STREAM, caches=True, libraries=("cupy",))
    parsers = {"limit": positive_size}

    def __init__(self, device: cuda.Device | None, *, limit: int = 0) -> None:
        super().__init__(device)
        self._cupy = start_cupy()
        self._pool = self._cupy.MemoryPool()
        self._pool.set_limit(size=limit)
        self._blocks: dict[int, Any] = {}
        self._streams = {0: self._cupy.Stream.null}

    @contextmanager
    def _entered(self) -> Iterator[None]:
        # The pool takes its stream from the thread, so the caller's is put back afterwards.
        with super()._entered():
            callers = self._cupy.get_current_stream()
            try:
                yield
            finally:
                callers.use()

    def _allocate(self, nbytes: int, stream: int) -> int:
        if self._cupy.get_current_stream().ptr != stream:
            if stream not in self._streams:
                self._streams[stream] = self._cupy.Stream.from_external(ExternalStream(stream))
            self._streams[stream].use()
        try:
            block = self._pool.malloc(nbytes)
        except MemoryError as error:
            raise OutOfMemory(str(error)) from error
        pointer: int = block.ptr
        self._blocks[pointer] = block
        return pointer

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        del self._blocks[pointer]

    def _trim(self) -> None:
        self._pool.free_all_blocks()
