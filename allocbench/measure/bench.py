"""What a suite works with inside a worker process."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakSet

from numpy.typing import ArrayLike

from allocators import Allocator, FreeOrder, Spec, Traits, Unsupported
from allocators.settings import UNLIMITED
from allocators.sizes import round_up
from allocbench.measure import loop
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import PAGE_BYTES, Lane
from allocbench.measure.meter import Meter
from allocbench.measure.timing import SYSTEM, Figures
from allocbench.store.run import Value
from allocbench.traces import Trace

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    """What a suite is asked to do, as far as it is known before any process starts."""

    allocator: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    workload: Trace | None = None
    """The user's file, if there is one and the suite takes it."""
    devices: tuple[int, ...] = (0,)
    """One for each lane. Empty where there is no GPU."""
    links: Mapping[tuple[int, int], str] = field(default_factory=dict)
    """The kind of link from one lane to another."""
    other_models: tuple[Trace, ...] = ()
    """The models that take turns with the workload, where the user gave several."""
    most_host_bytes: int = UNLIMITED
    """What a case may take of the host's memory. A host that runs short kills the process."""
    is_standard: bool = False
    """The standard profile chose the allocators, so the suite may add its costlier cases."""

    @property
    def spec(self) -> Spec:
        return Spec.parse(self.allocator)

    @property
    def traits(self) -> Traits:
        return self.spec.traits

    def need_kernels(self) -> None:
        """Skips the allocator unless kernels can use its memory."""
        if not self.traits.memory.for_kernels:
            raise Unsupported("kernels don't work on this kind of memory")

    def need_single_frees(self, what: str) -> None:
        """Skips the allocator if it can only free all of its blocks together."""
        if self.traits.free_order is FreeOrder.TOGETHER:
            raise Unsupported(f"it can't free one {what} at a time")


class Bench:
    """Gives a case its allocators, blocks and buffers. What a case makes is freed when it ends."""

    def __init__(
        self, setup: Setup, lanes: list[Lane], cubins: Mapping[tuple[str, str], bytes]
    ) -> None:
        self.setup, self.lanes, self.lane = setup, lanes, lanes[0]
        self.spec = setup.spec
        self.traits = self.spec.traits
        self.call_path: str | None = None
        self.startup_seconds = 0.0
        """How long the latest `start` took."""
        self.first_startup: Value | None = None
        """How long the process's first took, before any memory had gone back to the driver."""
        self.cold_start = Figures()
        """CUDA's own start, for a suite with `times_start`."""
        self._cubins = cubins
        self._kept: dict[Hashable, Any] = {}
        self._cleanup = ExitStack()
        self._blocks: WeakSet[Blocks] = WeakSet()

    def start(self, lane: Lane | None = None, workload_bytes: int = 0) -> Allocator:
        """Starts a new instance of the allocator under test."""
        lane = lane or self.lane
        began = loop.now_ns()
        allocator = self.spec.create(lane.gpu, workload_bytes)
        if lane.gpu:
            lane.gpu.synchronize()
        self.startup_seconds = (loop.now_ns() - began) / 1e9
        if not self.first_startup:
            self.first_startup = Value(self.startup_seconds, loop.reference_ns() / 1e9, SYSTEM)
        self.call_path = "native" if allocator.native else "python"
        self._cleanup.callback(allocator.close)
        return allocator

    def start_on_all(self, workload_bytes: int = 0) -> list[Allocator]:
        """Starts an instance for each lane. Lanes on one device share theirs."""
        first_lanes = {lane.device.index: lane for lane in reversed(self.lanes)}
        started = {index: self.start(lane, workload_bytes) for index, lane in first_lanes.items()}
        return [started[lane.device.index] for lane in self.lanes]

    def need_threads(self) -> None:
        """Skips the case if the allocator that was started can only be called with the GIL."""
        if self.call_path == "python":
            raise Unsupported("only Python can call it, so several threads would measure the GIL")

    def blocks(self, allocator: Allocator, sizes: ArrayLike) -> Blocks:
        self._blocks.add(blocks := Blocks(allocator, sizes))
        self._cleanup.callback(self._release, blocks)
        return blocks

    def helper(self, spec: str, lane: Lane | None = None) -> Allocator:
        """Returns an allocator that is not under test, and that lasts as long as the process."""
        lane = lane or self.lane
        return self.once((spec, lane), lambda: Spec.parse(spec).create(lane.gpu))

    def buffer(self, spec: str, nbytes: int, lane: Lane | None = None, name: str = "") -> int:
        """Takes memory from a helper. Later cases get it again if they ask for the same."""
        lane = lane or self.lane

        def allocate() -> int:
            with lane.nearby():  # whole pages, or a block under test could use the rest unseen
                pointer = self.helper(spec, lane).allocate(round_up(nbytes, PAGE_BYTES))
            self.drain()  # a pool's block is ready only for the stream that it was taken on
            return pointer

        return self.once((spec, nbytes, lane, name), allocate)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps a thing for the later cases of this process."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]  # type: ignore[no-any-return]

    def load_kernels(self, module: str) -> None:
        for lane in self.lanes:
            self.once((module, lane), lambda lane=lane: lane.load(module, self._cubins))  # type: ignore[misc]

    def meter(self) -> Meter:
        """Starts to count memory. Call it after the suite's own buffers, and before `start`."""
        self.drain()
        if self.traits.driver_pool and self.traits.memory.on_host:  # the driver's own pages
            return Meter(self.lanes, self.traits.memory, self._live_bytes)
        return Meter(self.lanes, self.traits.memory)

    def _live_bytes(self) -> int:
        return sum(int(each.sizes[each.pointers != 0].sum()) for each in self._blocks)

    def drain(self) -> None:
        for lane in self.lanes:
            if lane.gpu:
                lane.gpu.synchronize()

    def defer(self, undo: Callable[..., object], *arguments: object) -> None:
        self._cleanup.callback(undo, *arguments)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Frees what is made inside. An error in doing so doesn't hide an earlier one."""
        outer, self._cleanup = self._cleanup, ExitStack()
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self._cleanup.close()
            raise
        else:
            self._cleanup.close()
        finally:
            self._cleanup = outer

    def _release(self, blocks: Blocks) -> None:
        if blocks.pointers.any():
            self.drain()
            owner = next(
                lane
                for lane in self.lanes
                if not lane.gpu or lane.gpu.index == blocks.allocator.device.index
            )
            blocks.release(owner.stream.handle)
