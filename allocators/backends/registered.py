"""Host memory that is touched and then pinned with `cudaHostRegister`."""

from allocators import cuda, native
from allocators.backends.pageable import trim_heap
from allocators.base import Allocator, FreeOrder, Memory, Traits


class Registered(Allocator):
    traits = Traits(Memory.PINNED, FreeOrder.SYNCHRONOUS, caches=False)

    def __init__(self, device: cuda.Device | None) -> None:
        super().__init__(device)
        driver = cuda.bindings()
        self.native = native.Registering(
            cuda.address("cuMemHostRegister"),
            cuda.address("cuMemHostUnregister"),
            driver.CU_MEMHOSTREGISTER_PORTABLE | driver.CU_MEMHOSTREGISTER_DEVICEMAP,
        )

    def _trim(self) -> None:
        trim_heap()
