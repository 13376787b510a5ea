"""`cudaMallocManaged`, kept well short of oversubscription, which can hang a GPU."""

import threading

from allocators import cuda
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.errors import OutOfMemory, Unsupported
from allocators.settings import flag
from allocators.sizes import format_size

_ATTACH_GLOBAL = 1
SET_PREFERRED_LOCATION = 3
SET_ACCESSED_BY = 5

_lock = threading.Lock()
_held: dict[int, int] = {}
"""By device, over all instances: untouched managed memory doesn't show in the free figure."""


class Managed(Allocator):
    """`advise` makes the device each block's preferred location, and `prefetch` moves it there."""

    traits = Traits(Memory.MANAGED, FreeOrder.SYNCHRONOUS, caches=False)
    parsers = {"advise": flag, "prefetch": flag}

    def __init__(
        self, device: cuda.Device | None, *, advise: bool = False, prefetch: bool = False
    ) -> None:
        super().__init__(device)
        if not self.device.attribute("MANAGED_MEMORY"):
            raise Unsupported("the device has no managed memory")
        if (advise or prefetch) and not self.device.attribute("CONCURRENT_MANAGED_ACCESS"):
            raise Unsupported("advice and prefetching need concurrent managed access")
        self._advise, self._prefetch = advise, prefetch
        self._limit = self.device.free_bytes() // 2

    def _allocate(self, nbytes: int, stream: int) -> int:
        index = self.device.index
        with _lock:
            if (wanted := _held.get(index, 0) + nbytes) > self._limit:
                raise OutOfMemory(
                    f"refusing to hold {format_size(wanted)} of managed memory: "
                    f"half of the free device memory is {format_size(self._limit)}"
                )
            pointer = int(cuda.call("cuMemAllocManaged", nbytes, _ATTACH_GLOBAL))
            _held[index] = wanted
        try:
            if self._advise:
                cuda.call_stable("cuMemAdvise", pointer, nbytes, SET_PREFERRED_LOCATION, index)
            if self._prefetch:
                cuda.call_stable("cuMemPrefetchAsync", pointer, nbytes, index, stream)
        except Exception:
            self._free(pointer, nbytes, stream)
            raise
        return pointer

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        cuda.call("cuMemFree", pointer)
        with _lock:
            _held[self.device.index] -= nbytes
