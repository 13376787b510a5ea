"""Plays a Trace on the allocator under test: for its memory, for its correctness and for time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators import Allocator, Memory
from allocators.sizes import MiB, format_size
from allocbench.measure.bench import Bench
from allocbench.measure.loop import Kind
from allocbench.measure.meter import Meter
from allocbench.measure.sequence import OpSequence, run_together
from allocbench.measure.timing import Figures, warm_exponent
from allocbench.measure.verify import Tally, check_disjoint, expect_none
from allocbench.traces import Trace
from allocbench.traces.splicing import graphs_pinned, served
from allocbench.workloads.backlog import Backlog
from allocbench.workloads.ballast import limit_memory
from allocbench.workloads.playback_calls import TraceCalls
from allocbench.workloads.stream_reuse import check_reuse_across_streams
from allocbench.workloads.weights import slab_bytes

_PROBED_BLOCKS = 8
_PROBED_BYTES = 16 * MiB
_SLICE_SECONDS = 1e-3


class Playback:
    """Plays a trace on the allocator under test. Call `start`, then `verify`, `time` and
    `call_seconds` as often as needed, and then `finish`.

    The trace's threads run at once if they share no block and no stream. Otherwise one thread makes
    all calls, in the trace's order. `TraceCalls` has the rules for lanes, streams and `pauses`.
    """

    def __init__(self, bench: Bench, trace: Trace, pauses: ArrayLike = ()) -> None:
        on_device = bench.lane.gpu and not bench.traits.memory.on_host
        trace = served(trace, bench.lane.device.free_bytes() if on_device else 0)
        self.unplayed_failures = 0 if trace.failures is None else len(trace.failures)
        """The failed requests that no allocator could serve here. The others are played."""
        trace = trace if bench.traits.graph_pools else graphs_pinned(trace)
        self._bench, self._trace = bench, trace
        self._calls = TraceCalls(bench, trace, pauses, self._out_of_memory_at)
        self._leftovers = np.arange(self.calls, len(self._calls.events))
        self.allocators: list[Allocator] = []
        self.starts_full = False
        """Whether the allocator takes device memory as it starts."""
        self._passes = 0
        self._latest_seconds = 0.0
        self._is_limited = False

    @property
    def calls(self) -> int:
        return len(self._trace.events)

    @property
    def threads(self) -> int:
        return len(self._calls.threads)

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
        paced = self._calls.idle.any() and bench.lane.gpu and bench.traits.free_order.stream_ordered
        backlog = Backlog(bench, self.calls) if paced else None
        limit_memory(bench, limit_bytes)
        self._is_limited = limit_bytes is not None
        with self._checking() if verifying else nullcontext():
            meter = bench.meter()
            self._start_allocators()
            self.starts_full = meter.read().device > 0
            self._measure_memory(figures, meter, verifying, backlog)
        figures.needed_cores(self.threads)
        return meter

    def finish(self) -> None:
        """Checks reuse across streams on an allocator that would have kept the check's blocks, so
        call it after the last figure. A memory limit leaves no room for the check."""
        if not (self._bench.traits.resets or self._is_limited):
            self._check_reuse()

    def _check_reuse(self) -> None:
        bench = self._bench
        if len(self._calls.streams) > 1 and bench.lane.gpu and bench.traits.memory.for_kernels:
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
        self._calls.blocks = made = [
            self._bench.blocks(a, self._trace.sizes) for a in self.allocators
        ]
        for blocks in made:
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
            steps = self._calls.sequence(np.arange(self.calls), touch or verifying, backlog).steps()
            requested = [next(steps)]
        held = [read()]
        self._calls.caches.before_trim = read  # a cache is at its largest just then
        for live in steps:
            requested.append(live)
            held.append(read())
            if not meter.on_host:  # its arrays would be counted; `verify` finds overlaps too
                check_disjoint(*self._calls.blocks)
        self._calls.caches.before_trim = None
        self._calls.sequence(self._leftovers, with_data=verifying).run()
        figures.memory(meter, peak_over_requested=meter.peak.total / max(requested))
        if meter.reliable:
            figures.curve("bytes", np.arange(len(held)), requested, held)

    def verify(self) -> None:
        """Plays the trace untimed. Each block is filled when it is allocated, and checked before it
        is freed. Raises WrongData."""
        self._passes += 1
        with self._checking():
            run_together(
                [self._calls.sequence(each, with_data=True) for each in self._calls.threads]
            )

    @contextmanager
    def _checking(self) -> Iterator[None]:
        what = "the blocks, between their allocation and their free"
        on_gpu = self._bench.traits.memory.for_kernels
        tallies = [Tally(lane) for lane in self._bench.lanes if on_gpu]
        yield
        for tally in tallies:
            tally.check(what)
        expect_none(int(self._calls.wrong_on_host[0]), what)

    def run(self, stamps: Sequence[NDArray[np.int64]] | None = None) -> float:
        """Plays the trace, and returns the seconds until all of its streams have drained."""
        self._passes += 1
        self._latest_seconds = run_together(self._timed, stamps)
        self._clear.run()
        return self._latest_seconds

    def time(self, figures: Figures, metric: str, divisor: int = 1) -> None:
        """Times a warm pass as one batch. On one thread it is cut into slices, by how long the pass
        before took. That is done only for a cache, since the driver would work on in the pauses."""
        traits, sequences = self._bench.traits, self._timed
        count = int(self._latest_seconds / _SLICE_SECONDS)
        if count < 2 or len(sequences) > 1 or not traits.caches:
            figures.time(metric, warm_exponent(traits), lambda: self.run() / divisor)
            return
        self._passes += 1
        slices = (seconds / divisor for seconds in sequences[0].slices(count))
        self._latest_seconds = figures.sliced_batch(metric, warm_exponent(traits), slices) * divisor
        self._clear.run()

    def call_seconds(self) -> NDArray[np.float64]:
        """Plays the trace with a clock read after each operation. Returns the time of each call,
        with any waits since its thread's call before."""
        stamps = [
            np.ones(len(sequence.ops), np.int64) for sequence in self._timed
        ]  # no page faults
        self.run(stamps)
        times = [
            np.diff(ends[sequence.ops["kind"] <= Kind.FREE], prepend=ends[0])
            for sequence, ends in zip(self._timed, stamps, strict=True)
        ]
        return np.concatenate(times, dtype=np.float64) * 1e-9

    @cached_property
    def _timed(self) -> list[OpSequence]:
        return [self._calls.sequence(places[places < self.calls]) for places in self._calls.threads]

    @cached_property
    def _clear(self) -> OpSequence:
        """Frees what the trace leaves live."""
        return self._calls.sequence(self._leftovers)

    def _out_of_memory_at(self, place: int) -> str:
        block = self._calls.events["block"][place]
        nbytes, device = int(self._trace.sizes[block]), int(self._trace.devices[block])
        live = int(self._trace.live_bytes(device)[place]) - nbytes
        return (
            f"out of memory at event {place + 1:,} of {self.calls:,} in pass {self._passes}: "
            f"allocating {nbytes:,} bytes on device {device}, with {format_size(live)} live"
        )
