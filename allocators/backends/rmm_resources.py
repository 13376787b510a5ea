"""RMM's suballocators over `cudaMalloc`, and its resource over `cudaMallocAsync`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from allocators import cuda
from allocators.backends.plugin import load_pluggable
from allocators.backends.rmm_cpp import CppPool
from allocators.base import Allocator, ExternalStream, FreeOrder, Memory, Traits, require
from allocators.errors import OutOfMemory, SpecError, Unsupported
from allocators.settings import one_of, positive_size, whole
from allocators.sizes import MiB, parse_size, round_up

_ALIGNMENT = 256
_occupied: set[int] = set()
"""The devices whose current resource is one of ours."""


def _aligned(nbytes: int) -> int:
    return round_up(nbytes, _ALIGNMENT)


class RmmResource(Allocator):
    """RMM's C entry points use the device's current resource, so the first instance on a device
    takes that place until it is closed. Further instances are called through Python, as all are
    if RMM no longer ships the entry points.
    """

    traits = Traits(Memory.DEVICE, FreeOrder.ANY_STREAM, caches=True, libraries=("rmm",))

    def __init__(self, device: cuda.Device | None, make: Callable[[Any], Any]) -> None:
        super().__init__(device)
        self._rmm, index = require("rmm"), self.device.index
        self._streams: dict[int, Any] = {}
        try:  # a pool would report a runtime that rejects the driver as being out of memory
            self._rmm.mr.available_device_memory()
        except RuntimeError as error:
            raise Unsupported(f"RMM does not start: {error}") from error
        try:
            self._resource = make(self._rmm.mr)
        except MemoryError as error:
            raise OutOfMemory(str(error)) from error
        library = Path(self._rmm.__path__[0], "librmm", "_torch_allocator.so")
        if isinstance(self._resource, CppPool):
            self.native = self._resource
        elif index not in _occupied and library.exists():
            self.native = load_pluggable(str(library), "allocate", "deallocate", index)
            self._previous = self._rmm.mr.get_per_device_resource(index)
            self._rmm.mr.set_per_device_resource(index, self._resource)
            _occupied.add(index)

    def _stream(self, handle: int) -> Any:
        if handle not in self._streams:
            self._streams[handle] = require("rmm.pylibrmm.stream").Stream(ExternalStream(handle))
        return self._streams[handle]

    def _allocate(self, nbytes: int, stream: int) -> int:
        if self.native is self._resource:
            return super()._allocate(nbytes, stream)
        try:
            return self._resource.allocate(nbytes, self._stream(stream))  # type: ignore[no-any-return]
        except MemoryError as error:
            raise OutOfMemory(str(error)) from error

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        if self.native is self._resource:
            super()._free(pointer, nbytes, stream)
        else:
            self._resource.deallocate(pointer, nbytes, self._stream(stream))

    def _close(self) -> None:
        cuda.call("cuCtxSynchronize")
        if isinstance(self._resource, CppPool):
            self._resource.close()
        elif self.native:
            self._rmm.mr.set_per_device_resource(self.device.index, self._previous)
            _occupied.remove(self.device.index)
        del self._resource


class RmmPool(RmmResource):
    """Starts empty, where RMM's own default takes half of the device. The wheel's build logs each
    call, and `build=cpp` doesn't."""

    parsers = {"initial": parse_size, "max": positive_size, "build": one_of("wheel", "cpp")}
    trial_settings = {"initial": 0}

    @classmethod
    def traits_for(cls, initial: int = 0, max: int | None = None, **settings: Any) -> Traits:
        if max and initial > max:
            raise SpecError(f"rmm-pool's initial size, {initial} bytes, is over its max, {max}")
        return replace(RmmResource.traits, compiles=settings.get("build") == "cpp")

    def __init__(
        self,
        device: cuda.Device | None,
        *,
        initial: int = 0,
        max: int | None = None,
        build: str = "wheel",
    ) -> None:
        def make(mr: Any) -> Any:
            sizes = _aligned(initial), max and _aligned(max)
            if build == "cpp":
                return CppPool(*sizes)
            return mr.PoolMemoryResource(mr.CudaMemoryResource(), *sizes)

        super().__init__(device, make)
        self.traits = self.traits_for(build=build)


class RmmAsync(RmmResource):
    """`CudaAsyncMemoryResource` with the installed RMM's defaults, which change between versions.
    RMM has no call that trims its pool, or that opens it to peers."""

    traits = replace(RmmResource.traits, driver_pool=True)
    open_to_peers = False

    def __init__(self, device: cuda.Device | None) -> None:
        def make(mr: Any) -> Any:
            if not self.device.attribute("MEMORY_POOLS_SUPPORTED"):
                raise Unsupported("this device has no memory pools")
            return mr.CudaAsyncMemoryResource()

        super().__init__(device, make)


class RmmArena(RmmResource):
    """Takes all its memory at the start: by default, half of what is free."""

    parsers = {"size": positive_size}
    trial_settings = {"size": 64 * MiB}

    def __init__(self, device: cuda.Device | None, *, size: int | None = None) -> None:
        size = size and _aligned(size)
        super().__init__(device, lambda mr: mr.ArenaMemoryResource(mr.CudaMemoryResource(), size))


class RmmBinning(RmmResource):
    """Fixed-size bins of 2**min_exponent to 2**max_exponent bytes, over an empty pool."""

    parsers = {"min_exponent": whole(8, 30), "max_exponent": whole(8, 30)}
    _LOW, _HIGH = 18, 22

    @classmethod
    def traits_for(
        cls, min_exponent: int = _LOW, max_exponent: int = _HIGH, **settings: Any
    ) -> Traits:
        if min_exponent > max_exponent:
            raise SpecError(
                f"rmm-binning's min_exponent, {min_exponent}, is over its max, {max_exponent}"
            )
        return cls.traits

    def __init__(
        self, device: cuda.Device | None, *, min_exponent: int = _LOW, max_exponent: int = _HIGH
    ) -> None:
        def make(mr: Any) -> Any:
            pool = mr.PoolMemoryResource(mr.CudaMemoryResource(), 0)
            return mr.BinningMemoryResource(pool, min_exponent, max_exponent)

        super().__init__(device, make)
