"""A service that answers requests on a native thread, and models that are swapped beside it."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean, median
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from allocators import Allocator, Unsupported
from allocators.sizes import MiB
from allocbench.measure import loop
from allocbench.measure.bench import Bench
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WORD, Tally, check_addresses, new_seed
from allocbench.workloads.weights import ModelLoader

REQUEST_BYTES = MiB
MOST_REQUESTS = 1 << 19
_CURVE_POINTS = 100
_POLL_SECONDS = 200e-6


class Served(NamedTuple):
    """For each request, when it was due and when it was done, in nanoseconds."""

    due: NDArray[np.int64]
    done: NDArray[np.int64]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def latencies(self) -> NDArray[np.float64]:
        return (self.done - self.due) / 1e9

    @property
    def service_ns(self) -> float:
        """What a request usually takes once its turn has come."""
        turns = np.maximum(self.due, np.concatenate([self.due[:1], self.done[:-1]]))
        return float(np.median(self.done - turns))

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.latencies, percent))


class Service:
    """A request launches one kernel on the service's own stream, and waits for it. With no period,
    each is due when the one before is done.

    The thread holds no GIL and never sleeps, so a latency has no wake-up in it.
    """

    def __init__(self, bench: Bench, kernel_ns: int, period_ns: int) -> None:
        self._bench, self._kernel_ns, self._period_ns = bench, kernel_ns, period_ns
        self._stream = stream = bench.lane.streams(2)[1]
        self._bare = OpSequence(bench.lane).launch("spin", stream, 1, kernel_ns).wait(stream)
        self._request = self._bare
        self._due, self._done = bench.once("log", lambda: np.ones((2, MOST_REQUESTS), np.int64))
        self._thread: Future[int] = Future()
        self.stints: list[Served] = []

    @property
    def interval_ns(self) -> int:
        """About how far apart requests are."""
        return self._period_ns or self._kernel_ns

    def bare_seconds(self) -> float:
        """Times the kernel's launch and wait, with no schedule and no other thread."""
        return median(self._bare.run() for _ in range(9))

    def allocate_from(self, allocator: Allocator, nbytes: int = REQUEST_BYTES) -> None:
        """Each request now takes a block, fills it before its kernel, checks it and frees it."""
        self._bench.need_threads()
        lane, stream = self._bench.lane, self._stream
        blocks = self._bench.blocks(allocator, nbytes)
        span = (nbytes // WORD, blocks[0], nbytes, new_seed())
        request = OpSequence(lane).allocate(blocks, stream).launch("fill", stream, *span)
        request.launch("spin", stream, 1, self._kernel_ns)
        request.launch("check", stream, *span, lane.scratch)
        self._request = request.free(blocks, stream).wait(stream)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Serves every request that falls due inside, however late, and adds them to `stints`."""
        tally, stop = Tally(self._bench.lane), np.zeros(1, np.uint64)
        self._done[:] = 0
        with ThreadPoolExecutor(1) as pool:
            self._thread = thread = pool.submit(self._serve, stop)
            try:
                self._await(0)
                yield
                end = self.catch_up()  # a backlog holds the slowest requests
            finally:
                stop[0] = 1
        if (served := thread.result()) == MOST_REQUESTS:
            raise Unsupported(f"a swap outlasted {served:,} requests; lower their rate")
        tally.check("the requests' blocks")
        inside = slice(1, np.searchsorted(self._due[:served], end, "right"))
        self.stints.append(Served(self._due[inside].copy(), self._done[inside].copy()))

    def catch_up(self) -> int:
        """While it runs, waits for the requests that are due by now. Returns that instant."""
        now = loop.now_ns()
        self._await((now - int(self._due[0])) // self._period_ns if self._period_ns else 1)
        return now

    def _serve(self, stop: NDArray[np.uint64]) -> int:
        self._request.run()  # a thread's first CUDA calls are slow
        with self._request.explaining():
            return loop.serve(self._request.ops, self._period_ns, stop, self._due, self._done)

    def _await(self, request: int) -> None:
        while not (self._done[min(request, MOST_REQUESTS - 1)] or self._thread.done()):
            time.sleep(_POLL_SECONDS)


class Swaps:
    """Models that take turns. A swap unloads one, and loads the next with its weights.
    `pause` is called after each, outside its time."""

    def __init__(
        self, models: Sequence[ModelLoader], pause: Callable[[], object] | None = None
    ) -> None:
        self._models, self._pause = models, pause
        self._loads = [model.load_with_weights for model in models]
        self._log: list[tuple[int, int, int, int]] = []
        self._unchecked: list[tuple[NDArray[np.uint64], NDArray[np.uint64]]] = []
        self._loads[0].run()

    @property
    def loaded(self) -> ModelLoader:
        return self._models[len(self._log) % len(self._models)]

    def advance(self, duration_ns: int) -> None:
        """Swaps to the next model, and then round to it again until that time has passed."""
        deadline = loop.now_ns() + duration_ns
        self._swap()
        while loop.now_ns() < deadline:
            for _ in self._models:
                self._swap()

    def _swap(self) -> None:
        load = self._loads[(len(self._log) + 1) % len(self._models)]
        self._log.append((*self.loaded.unload.play(), *load.play()))
        self._unchecked.append((self.loaded.blocks.pointers.copy(), self.loaded.blocks.sizes))
        if self._pause:
            self._pause()

    def check(self) -> None:
        """Checks the addresses of every load since the last check, and the latest one's weights."""
        while self._unchecked:
            check_addresses(*self._unchecked.pop())
        self.loaded.check_weights()

    def seconds(self) -> tuple[float, ...]:
        """Gives an unload's, a load's and a swap's: each model's median, averaged over models."""
        unloads, _, loads = np.diff(self._log).T / 1e9
        count = len(self._models)
        return tuple(
            fmean(np.median(times[model::count]) for model in range(count))
            for times in (unloads, loads, unloads + loads)
        )

    def curve(self, served: Served) -> tuple[NDArray[np.generic], ...]:
        """The slowest request of each stretch: when it was due, in seconds from the first; its
        latency; and what was going on then: 0 for no swap, 1 for an unload, 2 for a load."""
        latencies = served.latencies
        stretches = np.array_split(np.arange(len(latencies)), min(_CURVE_POINTS, len(latencies)))
        slowest = [stretch[latencies[stretch].argmax()] for stretch in stretches]
        due = served.due[slowest]
        edges_passed = np.searchsorted(np.ravel(self._log), due, "right")
        phases = np.array([0, 1, 0, 2])[edges_passed % 4]
        return (due - served.due[0]) / 1e9, latencies[slowest], phases
