"""The driver's stream-ordered pool of pinned host memory, on the device's NUMA node."""

import os
from typing import Any

from allocators import cuda
from allocators.backends.async_pool import AsyncPool
from allocators.base import FreeOrder, Memory, Traits
from allocators.errors import CudaError, OutOfMemory, Unsupported
from allocators.settings import UNLIMITED, size_or_max

_INVALID_VALUE = 1


class HostPool(AsyncPool):
    """The CPU is in no stream's order, so it must wait for the stream before it uses a block."""

    parsers = {"release": size_or_max}

    @classmethod
    def traits_for(cls, release: int = UNLIMITED, **settings: Any) -> Traits:
        return Traits(Memory.PINNED, FreeOrder.ANY_STREAM, caches=release > 0, driver_pool=True)

    def __init__(self, device: cuda.Device | None, *, release: int = UNLIMITED) -> None:
        try:
            super().__init__(device, release=release)
        except CudaError as error:
            if error.code == _INVALID_VALUE:  # an older driver knows of no such location
                raise Unsupported(f"the driver has no pools of host memory ({error})") from error
            raise

    def _allocate(self, nbytes: int, stream: int) -> int:
        if nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"):  # lest it try
            raise OutOfMemory(f"allocating {nbytes} bytes: more than the host has")
        return super()._allocate(nbytes, stream)

    def _locate(self, location: Any) -> None:
        location.type = cuda.bindings().CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
        location.id = max(0, self.device.attribute("HOST_NUMA_ID"))  # -1 on a host without NUMA

    def _closed_to(self) -> list[cuda.Device]:
        return [self.device, *self.device.peers()]
