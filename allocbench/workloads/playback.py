"""Plays a Trace on the allocator under test: for its memory, for its correctness and for time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators import Allocator, FreeOrder, Memory, OutOfMemory
from allocators.sizes import MiB, format_size
from allocbench.measure import loop
from allocbench.measure.batch import BatchBuilder, Places
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane, Stream
from allocbench.measure.loop import Kind
from allocbench.measure.meter import Meter
from allocbench.measure.sequence import OpSequence, run_together
from allocbench.measure.timing import Figures, warm_exponent
from allocbench.measure.verify import WORD, Tally, check_disjoint, expect_none, new_seed
from allocbench.traces import Trace
from allocbench.workloads.backlog import Backlog
from allocbench.workloads.ballast import limit_memory
from allocbench.workloads.stream_reuse import check_reuse_across_streams
from allocbench.workloads.weights import slab_bytes

_PROBED_BLOCKS = 8
_PROBED_BYTES = 16 * MiB
_SLICE_SECONDS = 1e-3


class _Calls(BatchBuilder):
    """A program that can say at which of its allocator calls memory ran out."""

    def __init__(self, lane: Lane, describe: Callable[[int], str]) -> None:
        super().__init__(lane)
        self._describe = describe

    @contextmanager
    def explaining(self, offset: int = 0) -> Iterator[None]:
        reached = offset
        try:
            with super().explaining(offset):
                try:
                    yield
                except loop.Failed as failure:
                    reached += failure.args[0]
                    raise
        except OutOfMemory:
            kinds = self.ops["kind"]
            if kinds[reached] != Kind.ALLOCATE:
                raise
            raise OutOfMemory(self._describe(int((kinds[:reached] <= Kind.FREE).sum()))) from None


class Playback:
    """Call `start`, then `verify`, `time` and `call_seconds` as often as needed, and `finish`.

    The trace's devices are dealt to the lanes in turn. Its threads run at once if they share no
    block and no stream; otherwise one thread makes all calls, in the trace's order. A block that is
    freed on another stream counts as last used there, and gets the wait that its backend needs.
    After each event in `pauses`, the thread waits for that event's stream.
    """

    def __init__(self, bench: Bench, trace: Trace, pauses: ArrayLike = ()) -> None:
        self._bench, self._trace = bench, trace
        self._events = events = closed_events(trace)
        self._pauses = np.zeros(len(events), bool)
        self._pauses[np.asarray(pauses, int)] = True
        self._idle = np.zeros(len(events), bool)
        if trace.idle is not None:
            self._idle[~events["frees"]], self._idle[0] = trace.idle, True

        numbers, firsts, self._stream_of = np.unique(
            events["stream"], return_index=True, return_inverse=True
        )
        self._homes = self._stream_of[~events["frees"]][events["block"]]
        devices = np.unique(trace.devices[events["block"][firsts]], return_inverse=True)[1]
        self._lane_of = devices % len(bench.lanes)
        self._streams: list[Stream] = []
        taken = set()  # recorded devices that share a GPU can't share its default stream
        for index, (number, at) in enumerate(zip(numbers, self._lane_of, strict=True)):
            lane = bench.lanes[at]
            if number in trace.default_streams and lane.gpu and lane.gpu.index not in taken:
                taken.add(lane.gpu.index)
                self._streams.append(Stream(lane, 0))
            else:
                earlier = np.count_nonzero(self._lane_of[:index] == at)
                self._streams.append(lane.streams(1 + earlier)[-1])
        self._handles = np.array([stream.handle for stream in self._streams], np.uint64)
        self._markers = np.array([self._marker(stream) for stream in self._streams], np.uint64)
        self._threads = _concurrent_threads(events["thread"], self._stream_of, self._homes)
        self.allocators: list[Allocator] = []
        self._blocks: list[Blocks] = []
        self._wrong_on_host = np.zeros(1, np.uint64)
        self._passes = 0
        self._latest_seconds = 0.0
        self._is_limited = False

    @property
    def calls(self) -> int:
        return len(self._trace.events)

    @property
    def threads(self) -> int:
        return len(self._threads)

    def start(
        self, figures: Figures, limit_bytes: int | None = None, verifying: bool = False
    ) -> Meter:
        """Starts the allocator and plays the trace once, untimed and on one thread. `verifying`
        makes this pass do the work of `verify` too.

        Reports the peak, `peak_over_requested`, and the curve `bytes`: step, requested and held.
        """
        bench = self._bench
        if bench.traits.resets:
            self._check_reuse()
        paced = self._idle.any() and bench.lane.gpu and bench.traits.free_order.stream_ordered
        backlog = Backlog(bench, self.calls) if paced else None
        limit_memory(bench, limit_bytes)
        self._is_limited = limit_bytes is not None
        with self._checking() if verifying else nullcontext():
            meter = bench.meter()
            self._start_allocators()
            self._measure_memory(figures, meter, verifying, backlog)
        figures.needed_cores(self.threads)
        return meter

    def finish(self) -> None:
        """After the last figure. An allocator that would keep the probe's blocks is probed only
        now, and not under a memory limit, which has no room for them."""
        if not (self._bench.traits.resets or self._is_limited):
            self._check_reuse()

    def _check_reuse(self) -> None:
        bench = self._bench
        if len(self._streams) > 1 and bench.lane.gpu and bench.traits.memory.for_kernels:
            sizes = np.minimum(self._trace.sizes[:_PROBED_BLOCKS], _PROBED_BYTES)
            check_reuse_across_streams(bench, sizes)

    def restart(self) -> float:
        """Replaces the allocator with a new one. Returns the seconds that it took to start."""
        for allocator in self.allocators:
            allocator.close()
        self._start_allocators()
        self._make_blocks()
        for name in ("_timed", "_clear"):
            self.__dict__.pop(name, None)
        return self._bench.startup_seconds

    def _start_allocators(self) -> None:
        bench, total = self._bench, slab_bytes(self._trace.sizes)
        self.allocators = bench.start_on_all(total) if bench.lane.gpu else [bench.start()]
        if self.threads > 1:
            bench.need_threads()
        self._passes = 0

    def _make_blocks(self) -> None:
        self._blocks = [self._bench.blocks(each, self._trace.sizes) for each in self.allocators]
        for blocks in self._blocks:
            blocks.pointers.fill(0)  # makes the array resident

    def _measure_memory(
        self, figures: Figures, meter: Meter, verifying: bool, backlog: Backlog | None
    ) -> None:
        self._passes += 1
        touch = self._bench.traits.memory in (Memory.PAGEABLE, Memory.MANAGED)  # to be resident

        def read() -> int:
            if touch:
                self._bench.drain()
            return meter.read().total

        with meter.ignoring():
            self._make_blocks()
            steps = self._program(np.arange(self.calls), touch or verifying, backlog).steps()
            requested = [next(steps)]
        held = [read()]
        for live in steps:
            requested.append(live)
            held.append(read())
            if not meter.on_host:  # its arrays would be counted; `verify` finds overlaps too
                check_disjoint(*self._blocks)
        self._program(np.arange(self.calls, len(self._events)), with_data=verifying).run()
        figures.memory(meter, peak_over_requested=meter.peak.total / max(requested))
        if meter.reliable:
            figures.curve("bytes", np.arange(len(held)), requested, held)

    def verify(self) -> None:
        """Plays the trace untimed. Each block is filled when it is allocated, and checked before it
        is freed. Raises WrongData."""
        self._passes += 1
        with self._checking():
            run_together([self._program(places, with_data=True) for places in self._threads])

    @contextmanager
    def _checking(self) -> Iterator[None]:
        what = "the blocks, between their allocation and their free"
        on_gpu = self._bench.traits.memory.for_kernels
        tallies = [Tally(lane) for lane in self._bench.lanes if on_gpu]
        yield
        for tally in tallies:
            tally.check(what)
        expect_none(int(self._wrong_on_host[0]), what)

    def run(self, stamps: Sequence[NDArray[np.int64]] | None = None) -> float:
        """The seconds until every thread has made its calls and its streams have drained."""
        self._passes += 1
        self._latest_seconds = run_together(self._timed, stamps)
        self._clear.run()
        return self._latest_seconds

    def time(self, figures: Figures, metric: str, divisor: int = 1) -> None:
        """A warm pass, as one batch. On one thread it is cut into slices, by how long the pass
        before took; but only for a cache, since the driver would work on in the pauses."""
        traits, programs = self._bench.traits, self._timed
        count = int(self._latest_seconds / _SLICE_SECONDS)
        if count < 2 or len(programs) > 1 or not traits.caches:
            figures.time(metric, warm_exponent(traits), lambda: self.run() / divisor)
            return
        self._passes += 1
        slices = (seconds / divisor for seconds in programs[0].slices(count))
        self._latest_seconds = figures.sliced_batch(metric, warm_exponent(traits), slices) * divisor
        self._clear.run()

    def call_seconds(self) -> NDArray[np.float64]:
        """Plays the trace with a clock read after each operation. Returns the time of each call,
        with any waits since its thread's call before."""
        stamps = [np.ones(len(program.ops), np.int64) for program in self._timed]  # no page faults
        self.run(stamps)
        times = [
            np.diff(ends[program.ops["kind"] <= Kind.FREE], prepend=ends[0])
            for program, ends in zip(self._timed, stamps, strict=True)
        ]
        return np.concatenate(times, dtype=np.float64) * 1e-9

    @cached_property
    def _timed(self) -> list[OpSequence]:
        return [self._program(places[places < self.calls]) for places in self._threads]

    @cached_property
    def _clear(self) -> OpSequence:
        """Frees what the trace leaves live."""
        return self._program(np.arange(self.calls, len(self._events)))

    def _out_of_memory_at(self, place: int) -> str:
        block = self._events["block"][place]
        nbytes, device = int(self._trace.sizes[block]), int(self._trace.devices[block])
        live = int(self._trace.live_bytes(device)[place]) - nbytes
        return (
            f"out of memory at event {place + 1:,} of {self.calls:,} in pass {self._passes}: "
            f"allocating {nbytes:,} bytes on device {device}, with {format_size(live)} live"
        )

    def _marker(self, stream: Stream) -> int:
        """The event through which other streams wait for this one."""
        return self._bench.once(("marker", stream), stream.lane.event) if stream.lane.gpu else 0

    def _program(
        self, places: Places, with_data: bool = False, backlog: Backlog | None = None
    ) -> OpSequence:
        """The events at these places, and then a wait for their streams."""
        bench, order = self._bench, self._bench.traits.free_order
        events, homes, streams = self._events, self._homes, self._stream_of
        lanes = self._lane_of[streams[places]]
        first = bench.lanes[lanes[0] if len(lanes) else 0]
        program = _Calls(first, lambda call: self._out_of_memory_at(int(places[call])))

        def order_after(at: Places, later: Places, earlier: Places) -> None:
            markers = self._markers[earlier[at]]
            program.driver_at(at, "cuEventRecord", markers, self._handles[earlier[at]])
            program.driver_at(at, "cuStreamWaitEvent", self._handles[later[at]], markers, 0)

        def wait(at: Places) -> None:
            program.driver_at(at, "cuStreamSynchronize", self._handles[streams[at]])

        contexts = np.array([lane.gpu.context if lane.gpu else 0 for lane in bench.lanes], "u8")
        moves = 1 + np.flatnonzero(np.diff(contexts[lanes]))
        program.driver_at(places[moves], "cuCtxSetCurrent", contexts[lanes[moves]])

        if backlog:
            for index, each in enumerate(bench.lanes):
                at = places[self._idle[places] & (lanes == index)]
                backlog.catch_up(program, each, at, self._handles[streams[at]])
        elif with_data:
            wait(places[self._idle[places]])

        frees = places[events["frees"][places]]
        crossing = frees[streams[frees] != homes[frees]]
        if with_data or order is FreeOrder.ANY_STREAM:
            order_after(crossing, streams, homes)
        if with_data:
            self._add_data(program, frees, checks=True)
        if order is FreeOrder.ALLOCATING_STREAM:
            order_after(crossing, homes, streams)
        elif not order.stream_ordered:
            wait(frees if with_data else crossing)

        given = homes if order is FreeOrder.ALLOCATING_STREAM else streams
        for lane, blocks in enumerate(self._blocks):
            at = places[lanes == lane]
            handles = self._handles[given[at]]
            program.calls_at(at, blocks, events["block"][at], events["frees"][at], handles)
        if with_data:
            self._add_data(program, places[~events["frees"][places]], checks=False)
        wait(places[self._pauses[places]])
        if backlog:
            backlog.end(program, places)
        return program.woven().wait(*(self._streams[i] for i in np.unique(streams[places])))

    def _add_data(self, program: BatchBuilder, places: Places, checks: bool) -> None:
        """Fills or checks the block of each of these events, on the event's stream."""
        for index, (lane, blocks) in enumerate(zip(self._bench.lanes, self._blocks, strict=True)):
            at = places[self._lane_of[self._stream_of[places]] == index]
            which = self._events["block"][at].astype(np.int64)
            sizes = self._trace.sizes[which]
            span = (blocks.cells + 8 * which, sizes, self._firsts[which])
            if blocks.memory.for_kernels:
                kernel = lane.kernels["check" if checks else "fill"]
                streams, tally = self._handles[self._stream_of[at]], [lane.scratch] * checks
                program.launch_at(at, kernel, streams, sizes // WORD, *span, *tally)
            else:
                function = loop.HOST_CHECK if checks else loop.HOST_FILL
                program.host_at(at, function, *span, self._wrong_on_host.ctypes.data)

    @cached_property
    def _firsts(self) -> NDArray[np.int64]:
        """Where in the pattern each block's contents start."""
        return new_seed() + np.cumsum(self._trace.sizes // WORD + 1)


def closed_events(trace: Trace) -> NDArray[np.void]:
    """The trace's events, and then a free, where it was allocated, for each block left live."""
    events = trace.events
    left = np.bincount(events["block"], minlength=len(trace.sizes)) == 1
    frees = events[~events["frees"]][left]
    frees["frees"] = True
    return np.concatenate([events, frees])


def _concurrent_threads(
    threads: NDArray[np.uint16], streams: Places, homes: Places
) -> list[Places]:
    """The places of each thread's events, or all as one thread's if the threads share anything."""
    owners = np.zeros(streams.max() + 1, threads.dtype)
    owners[streams] = threads
    if (owners[streams] != threads).any() or (owners[homes] != threads).any():
        return [np.arange(len(threads))]
    return [np.flatnonzero(threads == thread) for thread in np.unique(owners)]
