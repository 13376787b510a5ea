"""Freed blocks kept in size bins on the host, in front of another allocator."""

from typing import Any

from allocators import cuda
from allocators.backends._bins import Bins
from allocators.backends.cuda_malloc import CudaMalloc
from allocators.backends.pageable import Pageable
from allocators.backends.pinned import Pinned
from allocators.base import Allocator, FreeOrder, Traits
from allocators.settings import UNLIMITED, one_of, size_or_max

_UPSTREAMS: dict[str, type[Allocator]] = {
    "cuda-malloc": CudaMalloc,
    "pinned": Pinned,
    "pageable": Pageable,
}


class HostCaching(Allocator):
    """Call `trim` before destroying a stream on which blocks were freed."""

    parsers = {"upstream": one_of(*_UPSTREAMS), "limit": size_or_max}

    @classmethod
    def traits_for(cls, upstream: str = "cuda-malloc", **settings: Any) -> Traits:
        memory = _UPSTREAMS[upstream].traits.memory
        asks = memory.on_host or settings.get("limit", UNLIMITED) != UNLIMITED
        return Traits(
            memory, FreeOrder.ANY_STREAM, caches=True, rounding=1.125, hits_call_driver=asks
        )

    def __init__(
        self, device: cuda.Device | None, *, upstream: str = "cuda-malloc", limit: int = UNLIMITED
    ) -> None:
        super().__init__(device)
        self.traits = self.traits_for(upstream, limit=limit)
        self._upstream = _UPSTREAMS[upstream](device)
        self.native = self._bins = Bins(
            self._upstream.native,
            limit,
            on_host=self.traits.memory.on_host,
            address=cuda.address if device else None,
        )

    def _trim(self) -> None:
        self._bins.flush()
        self._upstream.trim()
