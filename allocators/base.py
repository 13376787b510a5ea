"""The interface that every backend has."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, Self

from allocators.errors import OutOfMemory, Unsupported
from allocators.errors import require as require
from allocators.settings import UNLIMITED, Parser

if TYPE_CHECKING:
    from allocators.cuda import Device
    from allocators.native import Native


class Memory(StrEnum):
    """Where blocks live."""

    DEVICE = "device"
    MANAGED = "managed"
    MAPPED = "mapped"
    """Pinned host memory that kernels use in place."""
    PINNED = "pinned"
    PAGEABLE = "pageable"

    @property
    def on_host(self) -> bool:
        return self not in (Memory.DEVICE, Memory.MANAGED)

    @property
    def for_kernels(self) -> bool:
        return self not in (Memory.PINNED, Memory.PAGEABLE)


class FreeOrder(StrEnum):
    """What the caller of `free` owes to the work that still uses the block."""

    ANY_STREAM = "any-stream"
    """Free on a stream that is ordered after that work."""
    ALLOCATING_STREAM = "allocating-stream"
    """Order the allocating stream after that work; the stream given to `free` is ignored."""
    SYNCHRONOUS = "synchronous"
    """Wait for that work."""
    TOGETHER = "together"
    """Wait for that work. No memory comes back until every block is freed."""

    @property
    def stream_ordered(self) -> bool:
        return self in (FreeOrder.ANY_STREAM, FreeOrder.ALLOCATING_STREAM)


@dataclass(frozen=True)
class Traits:
    """What is known about an allocator without starting it."""

    memory: Memory
    free_order: FreeOrder
    caches: bool
    """Keeps freed memory, so that warm calls don't enter the operating system."""
    libraries: tuple[str, ...] = ()
    """The Python modules that it imports."""
    environment: tuple[tuple[str, str], ...] = ()
    """Variables that must be set before those modules are imported."""
    rounding: float = 1.0
    """The most by which it multiplies a large block's size."""
    sized_by: str | None = None
    """The setting that must cover the whole workload, where there is one."""
    resets: bool = True
    """Closing it gives everything back. Otherwise only a process's first instance starts cold."""
    driver_pool: bool = False
    """Its blocks come from the driver's stream-ordered pool, as `cudaMallocAsync`'s do."""
    graph_pools: bool = False
    """It keeps a private pool for each CUDA graph; see `Allocator.use_pool`."""
    plugin: str | None = None
    """The user's own shared library that it loads."""
    hits_call_driver: bool = True
    """Whether it may call the driver even to reuse a block on the stream that freed it."""
    compiles: bool = False
    """Its setting `build` has it compiled when it first starts on a host, which takes seconds."""

    @property
    def cpu_must_wait(self) -> bool:
        """The CPU may use a new block only once the allocating stream has got there."""
        return self.driver_pool and self.memory.on_host

    @property
    def calls_wait(self) -> bool:
        """Its calls go to the driver or the system, and return only when that has done the work."""
        return not (self.caches or self.free_order.stream_ordered)


@dataclass(frozen=True)
class ExternalStream:
    """A stream handle in the form that RMM and CuPy accept."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class Allocator:
    """Memory of one device. Pointers and streams are integers, and stream 0 is the default one.

    A backend sets `native` to its C entry points, or overrides `_allocate` and `_free`. Methods
    that start with an underscore run with the device's context current.
    """

    traits: Traits
    parsers: ClassVar[Mapping[str, Parser]] = {}
    """A parser for each keyword argument of the constructor."""
    trial_settings: ClassVar[Mapping[str, Any]] = {}
    """For a backend that takes much memory when it starts, the settings with which it doesn't."""
    native: Native | None = None
    open_to_peers = True
    """Whether its memory is mapped for peers once their contexts have peer access."""
    closed = False

    def __init__(self, device: Device | None) -> None:
        self._device = device

    @classmethod
    def traits_for(cls, **settings: Any) -> Traits:
        """For backends whose traits depend on their settings."""
        return cls.traits

    @property
    def device(self) -> Device:
        if self._device is None:
            raise Unsupported("needs a GPU")
        return self._device

    def allocate(self, nbytes: int, stream: int = 0) -> int:
        """A block that is ready for work on `stream`. Zero bytes give the null pointer."""
        if nbytes < 0:
            raise ValueError(f"can't allocate {nbytes} bytes")
        if nbytes > UNLIMITED // 4:
            raise OutOfMemory(f"{nbytes} bytes is more than any address space holds")
        with self._entered():
            return self._allocate(nbytes, stream) if nbytes else 0

    def free(self, pointer: int, nbytes: int, stream: int = 0) -> None:
        """Gives back a block of the size that was asked for, by the rule of `traits.free_order`."""
        with self._entered():
            if pointer:
                self._free(pointer, nbytes, stream)

    def trim(self) -> None:
        """Returns unused memory to the system, as far as the backend can."""
        with self._entered():
            self._trim()

    def use_pool(self, pool: int) -> None:
        """Serves this thread's requests from a graph's private pool, or with 0 from the shared one.
        `trim` leaves a private pool alone until `drop_pool`. Needs `traits.graph_pools`."""
        raise Unsupported("it has no private pools")

    def drop_pool(self, pool: int) -> None:
        """Says that the graph of a private pool is gone."""
        raise Unsupported("it has no private pools")

    def close(self) -> None:
        """Returns all memory. Free every block first."""
        if not self.closed:
            with self._entered():
                self._close()
            self.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _entered(self) -> AbstractContextManager[object]:
        if self.closed:
            raise ValueError("the allocator is closed")
        return self._device.current() if self._device else nullcontext()

    def _allocate(self, nbytes: int, stream: int) -> int:
        if self.native is None:
            raise NotImplementedError("a backend sets `native` or overrides `_allocate`")
        return self.native.allocate(nbytes, stream)

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        if self.native is None:
            raise NotImplementedError("a backend sets `native` or overrides `_free`")
        self.native.free(pointer, nbytes, stream)

    def _trim(self) -> None:
        pass

    def _close(self) -> None:
        self._trim()
