"""PyTorch's caching allocator, of which a process has one."""

import os
import sys
from typing import Any

from allocators import cuda
from allocators.base import Allocator, FreeOrder, Memory, Traits, require
from allocators.errors import OutOfMemory, SpecError, Unsupported
from allocators.settings import flag, one_of
from allocators.sizes import MiB, parse_size


def _split_size(text: str) -> int:
    if (nbytes := parse_size(text)) % MiB or nbytes <= 20 * MiB:
        raise ValueError("PyTorch takes a whole number of MiB, above 20")
    return nbytes


def start_torch(traits: Traits) -> Any:
    if "torch" not in sys.modules:
        os.environ.update(traits.environment)
    torch = require("torch")
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        raise Unsupported(f"PyTorch does not start: {error}") from error
    return torch


class TorchCaching(Allocator):
    parsers = {
        "expandable": flag,
        "max_split": _split_size,
        "roundup": one_of("1", "2", "4", "8", "16", "32", "64"),
        "backend": one_of("native", "cudaMallocAsync"),
    }

    @classmethod
    def traits_for(cls, backend: str = "native", **settings: Any) -> Traits:
        if backend != "native" and settings:
            raise SpecError(f"torch's backend {backend} ignores the setting {min(settings)!r}")
        # PyTorch picks its backend as it is imported, and reads either name.
        variables = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
        environment = tuple((name, f"backend:{backend}") for name in variables)
        order, pooled = FreeOrder.ALLOCATING_STREAM, backend != "native"
        pools: dict[str, Any] = {"driver_pool": pooled, "graph_pools": not pooled}
        return Traits(Memory.DEVICE, order, True, ("torch",), environment, **pools)

    def __init__(
        self,
        device: cuda.Device | None,
        *,
        expandable: bool = False,
        max_split: int = 0,
        roundup: str = "",
        backend: str = "native",
    ) -> None:
        super().__init__(device)
        self.traits = self.traits_for(backend)
        # PyTorch opens pool and VMM memory only when it makes a copy between devices itself.
        self.open_to_peers = backend == "native" and not expandable
        self._torch = torch = start_torch(self.traits)
        if (loaded := torch.cuda.get_allocator_backend()) != backend:
            raise Unsupported(f"PyTorch was imported with the {loaded} backend")
        if backend == "native":
            configure = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
            (configure or torch.cuda.memory._set_allocator_settings)(
                configuration(expandable, max_split, roundup)
            )
        self._raw_alloc = torch._C._cuda_cudaCachingAllocator_raw_alloc
        self._raw_delete = torch._C._cuda_cudaCachingAllocator_raw_delete
        self._pools: dict[int, Any] = {}
        self._pool = 0

    def use_pool(self, pool: int) -> None:
        """Does what the start and the end of a capture do, each start being one use of the pool."""
        internals, device = self._torch._C, self.device.index
        if self._pool:
            internals._cuda_endAllocateToPool(device, self._pools[self._pool])
        self._pool, is_new = pool, pool not in self._pools
        if pool:
            if is_new:
                self._pools[pool] = self._torch.cuda.graph_pool_handle()
            internals._cuda_beginAllocateCurrentThreadToPool(device, self._pools[pool])
            if not is_new:
                internals._cuda_releasePool(device, self._pools[pool])

    def drop_pool(self, pool: int) -> None:
        if pool in self._pools:
            self._torch._C._cuda_releasePool(self.device.index, self._pools.pop(pool))

    def _close(self) -> None:
        self.use_pool(0)
        for pool in [*self._pools]:
            self.drop_pool(pool)
        self._trim()

    def _allocate(self, nbytes: int, stream: int) -> int:
        try:
            return self._raw_alloc(nbytes, stream)  # type: ignore[no-any-return]
        except self._torch.cuda.OutOfMemoryError as error:
            raise OutOfMemory(f"allocating {nbytes} bytes: out of memory") from error

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        self._raw_delete(pointer)

    def _trim(self) -> None:
        self._torch.cuda.empty_cache()


def configuration(expandable: bool = False, max_split: int = 0, roundup: str = "") -> str:
    """The native backend's settings as PYTORCH_CUDA_ALLOC_CONF takes them."""
    options = [f"expandable_segments:{expandable}"]
    if max_split:
        options.append(f"max_split_size_mb:{max_split // MiB}")
    if roundup:
        options.append(f"roundup_power2_divisions:{roundup}")
    return ",".join(options)
