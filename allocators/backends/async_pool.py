"""`cudaMallocAsync` on a pool of its own."""

from typing import Any

from allocators import cuda, native
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.settings import flag, size_or_max
from allocators.sizes import parse_size


class AsyncPool(Allocator):
    parsers = {
        "release": size_or_max,
        "prime": parse_size,
        "follow_events": flag,
        "opportunistic": flag,
        "internal_dependencies": flag,
        "peers": flag,
    }

    @classmethod
    def traits_for(cls, release: int = 0, **settings: Any) -> Traits:
        return Traits(Memory.DEVICE, FreeOrder.ANY_STREAM, caches=release > 0, driver_pool=True)

    def __init__(
        self,
        device: cuda.Device | None,
        *,
        release: int = 0,
        prime: int = 0,
        follow_events: bool = True,
        opportunistic: bool = True,
        internal_dependencies: bool = True,
        peers: bool = True,
    ) -> None:
        super().__init__(device)
        self.traits, self.open_to_peers = self.traits_for(release), peers
        driver = cuda.bindings()
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._locate(properties.location)
        self.pool = cuda.call("cuMemPoolCreate", properties)
        self.native = native.Pool(
            cuda.address("cuMemAllocFromPoolAsync"), cuda.address("cuMemFreeAsync"), int(self.pool)
        )
        self._set("RELEASE_THRESHOLD", driver.cuuint64_t(release))
        self._set("REUSE_FOLLOW_EVENT_DEPENDENCIES", int(follow_events))
        self._set("REUSE_ALLOW_OPPORTUNISTIC", int(opportunistic))
        self._set("REUSE_ALLOW_INTERNAL_DEPENDENCIES", int(internal_dependencies))
        if peers and (access := [each.read_write_access() for each in self._closed_to()]):
            try:
                cuda.call("cuMemPoolSetAccess", self.pool, access, len(access))
            except Exception:
                cuda.call("cuMemPoolDestroy", self.pool)
                raise
        if prime:
            self._free(self._allocate(prime, 0), prime, 0)
            cuda.call("cuStreamSynchronize", 0)

    def _locate(self, location: Any) -> None:
        self.device.locate(location)

    def _closed_to(self) -> list[cuda.Device]:
        """The devices that a new pool must be opened to. Peer access doesn't cover pool memory."""
        return self.device.peers()

    def _set(self, attribute: str, value: object) -> None:
        key = getattr(cuda.bindings().CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{attribute}")
        cuda.call("cuMemPoolSetAttribute", self.pool, key, value)

    def _trim(self) -> None:
        cuda.call("cuCtxSynchronize")  # a free counts only once the host has seen it finish
        cuda.call("cuMemPoolTrimTo", self.pool, 0)

    def _close(self) -> None:
        self._trim()
        cuda.call("cuMemPoolDestroy", self.pool)
