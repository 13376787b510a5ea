"""Deals a Trace's events to lanes and streams, and writes them down for the native loop."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators import FreeOrder, OutOfMemory
from allocbench.measure import loop
from allocbench.measure.batch import BatchBuilder, Places
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane, Stream
from allocbench.measure.loop import Kind
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WORD, new_seed
from allocbench.traces import Trace
from allocbench.workloads.backlog import Backlog
from allocbench.workloads.playback_caches import CacheCalls


class _Calls(BatchBuilder):
    """A sequence that can say at which of its allocator calls memory ran out."""

    def __init__(self, lane: Lane, describe: Callable[[int], str], caches: CacheCalls) -> None:
        super().__init__(lane)
        self._describe, self._caches = describe, caches

    def _error_at(self, index: int, code: int) -> BaseException:
        if self._caches.error:
            return self._caches.error
        error, kinds = super()._error_at(index, code), self.ops["kind"]
        if isinstance(error, OutOfMemory) and kinds[index] == Kind.ALLOCATE:
            return OutOfMemory(self._describe(int((kinds[:index] <= Kind.FREE).sum())))
        return error


class TraceCalls:
    """Writes a trace's events as sequences of calls. A place is an index into `events`.

    The trace's devices are dealt to the lanes in turn. A block that is freed on another stream
    counts as last used there, and gets the wait that its backend needs. After each event in
    `pauses`, the thread waits for that event's stream. `out_of_memory_at` words the error for a
    place.
    """

    def __init__(
        self, bench: Bench, trace: Trace, pauses: ArrayLike, out_of_memory_at: Callable[[int], str]
    ) -> None:
        self._bench, self._trace, self._out_of_memory_at = bench, trace, out_of_memory_at
        self.events = events = closed_events(trace)
        self.blocks: Sequence[Blocks] = ()
        """One for each lane. The caller sets them whenever it starts the allocator."""
        self.wrong_on_host = np.zeros(1, np.uint64)
        self._pauses = np.zeros(len(events), bool)
        self._pauses[np.asarray(pauses, int)] = True
        self.idle = np.zeros(len(events), bool)
        if trace.idle is not None:
            self.idle[~events["frees"]], self.idle[0] = trace.idle, True

        numbers, firsts, self._stream_of = np.unique(
            events["stream"], return_index=True, return_inverse=True
        )
        self._homes = self._stream_of[~events["frees"]][events["block"]]
        devices = np.unique(trace.devices[events["block"][firsts]], return_inverse=True)[1]
        self._lane_of = devices % len(bench.lanes)
        self.streams: list[Stream] = []
        taken = set()  # recorded devices that share a GPU can't share its default stream
        for index, (number, at) in enumerate(zip(numbers, self._lane_of, strict=True)):
            lane = bench.lanes[at]
            if number in trace.default_streams and lane.gpu and lane.gpu.index not in taken:
                taken.add(lane.gpu.index)
                self.streams.append(Stream(lane, 0))
            else:
                earlier = np.count_nonzero(self._lane_of[:index] == at)
                self.streams.append(lane.streams(1 + earlier)[-1])
        self._handles = np.array([stream.handle for stream in self.streams], np.uint64)
        self._markers = np.array([self._marker(stream) for stream in self.streams], np.uint64)
        lanes = self._lane_of[self._stream_of[: len(trace.events)]]
        self.caches = CacheCalls(trace, lanes, lambda lane: self.blocks[lane].allocator)
        threads = events["thread"] * self.caches.is_empty  # they act on all threads at one place
        self.threads = _concurrent_threads(threads, self._stream_of, self._homes)

    def _marker(self, stream: Stream) -> int:
        """The event through which other streams wait for this one."""
        return self._bench.once(("marker", stream), stream.lane.event) if stream.lane.gpu else 0

    def sequence(
        self, places: Places, with_data: bool = False, backlog: Backlog | None = None
    ) -> OpSequence:
        """The events at these places, and then a wait for their streams. `with_data` also fills
        each block when it is allocated, and checks it before it is freed."""
        bench, order = self._bench, self._bench.traits.free_order
        events, homes, streams = self.events, self._homes, self._stream_of
        lanes = self._lane_of[streams[places]]
        first = bench.lanes[lanes[0] if len(lanes) else 0]
        calls = _Calls(first, lambda call: self._out_of_memory_at(int(places[call])), self.caches)

        def order_after(at: Places, later: Places, earlier: Places) -> None:
            markers = self._markers[earlier[at]]
            calls.driver_at(at, "cuEventRecord", markers, self._handles[earlier[at]])
            calls.driver_at(at, "cuStreamWaitEvent", self._handles[later[at]], markers, 0)

        def wait(at: Places) -> None:
            calls.driver_at(at, "cuStreamSynchronize", self._handles[streams[at]])

        contexts = np.array([lane.gpu.context if lane.gpu else 0 for lane in bench.lanes], "u8")
        moves = 1 + np.flatnonzero(np.diff(contexts[lanes]))
        calls.driver_at(places[moves], "cuCtxSetCurrent", contexts[lanes[moves]])

        self.caches.add_before(calls, places)
        if backlog:
            for index, each in enumerate(bench.lanes):
                at = places[self.idle[places] & (lanes == index)]
                backlog.catch_up(calls, each, at, self._handles[streams[at]])
        elif with_data:
            wait(places[self.idle[places]])

        frees = places[events["frees"][places]]
        crossing = frees[streams[frees] != homes[frees]]
        if with_data or order is FreeOrder.ANY_STREAM:
            order_after(crossing, streams, homes)
        if with_data:
            self._add_data(calls, frees, checks=True)
        if order is FreeOrder.ALLOCATING_STREAM:
            order_after(crossing, homes, streams)
        elif not order.stream_ordered:
            wait(frees if with_data else crossing)

        given = homes if order is FreeOrder.ALLOCATING_STREAM else streams
        for lane, blocks in enumerate(self.blocks):
            at = places[lanes == lane]
            handles = self._handles[given[at]]
            calls.calls_at(at, blocks, events["block"][at], events["frees"][at], handles)
        self.caches.add_after(calls, places)
        if with_data:
            allocations = places[~events["frees"][places]]
            if bench.traits.cpu_must_wait:
                wait(allocations)
            self._add_data(calls, allocations, checks=False)
        wait(places[self._pauses[places]])
        if backlog:
            backlog.end(calls, places)
        return calls.woven().wait(*(self.streams[i] for i in np.unique(streams[places])))

    def _add_data(self, calls: BatchBuilder, places: Places, checks: bool) -> None:
        """Fills or checks the block of each of these events, on the event's stream."""
        for index, (lane, blocks) in enumerate(zip(self._bench.lanes, self.blocks, strict=True)):
            at = places[self._lane_of[self._stream_of[places]] == index]
            which = self.events["block"][at].astype(np.int64)
            sizes = self._trace.sizes[which]
            span = (blocks.cells + 8 * which, sizes, self._firsts[which])
            if blocks.memory.for_kernels:
                kernel = lane.kernels["check" if checks else "fill"]
                streams, tally = self._handles[self._stream_of[at]], [lane.scratch] * checks
                calls.launch_at(at, kernel, streams, sizes // WORD, *span, *tally)
            else:
                function = loop.HOST_CHECK if checks else loop.HOST_FILL
                calls.host_at(at, function, *span, self.wrong_on_host.ctypes.data)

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
