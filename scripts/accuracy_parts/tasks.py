"""What runs inside a forked worker. The workers' parent imports this, so it stays light."""

import ctypes
import gc
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from allocbench.benchmarks import churn

from accuracy_parts.readings import BARE, Failed, Pair, middle
from allocators import Allocator, FreeOrder, Memory, Traits, cuda, native
from allocators.base import require
from allocators.sizes import KiB
from allocbench.measure import worker
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence
from allocbench.measure.suite import Case, Setup, suites
from allocbench.measure.timing import Figures, repeats, warm_exponent
from allocbench.store.run import Sample, Status, Value
from allocbench.traces import Trace
from allocbench.workloads.playback_calls import closed_events

_EMPTY_CALLS = 20_000
_RESIDENT_BYTES = 4 * KiB  # churn keeps such a block live


def figures_of(sample: Sample) -> dict[str, Value]:
    if sample.status is not Status.OK:
        raise Failed(f"{sample.status}: {sample.reason}")
    return sample.metrics


def on_default_stream(task: Callable[[], Iterable[Any]]) -> Iterable[Any]:
    """Gives the suites the one stream that RMM's replay supports, for the life of this worker."""
    cuda.Device.create_stream = lambda device: 0
    return task()


def _bare_pass(
    library: Path, name: str, trace: Trace, stream: int, *more: object
) -> Callable[[], float]:
    """A function that plays the trace once in bare_calls.cpp, and returns the seconds."""
    function = ctypes.CDLL(str(library))[name]
    function.restype = ctypes.c_double
    blocks = trace.events["block"]
    calls = np.stack([blocks, trace.sizes[blocks], trace.events["frees"]], axis=1).astype(np.uint64)
    pointers = np.ones(len(trace.sizes), np.uint64)
    arrays = calls.ctypes, ctypes.c_size_t(len(calls)), pointers.ctypes  # these keep them alive
    return partial(function, *arrays, ctypes.c_void_p(stream), *more)


class _Nothing(Allocator):
    traits = Traits(Memory.PAGEABLE, FreeOrder.ANY_STREAM, caches=True)
    native = native.Nothing()


def empty_calls(library: Path, with_clock: bool) -> Iterator[Pair]:
    """Seconds a call to an allocator that does nothing."""
    loaded = Trace.of_model("generated", [64 * KiB] * (_EMPTY_CALLS // 2))
    lane, blocks = Lane(None), Blocks(_Nothing(None), loaded.sizes)
    program = OpSequence(lane).allocate(blocks, lane.stream).free(blocks, lane.stream)
    stamps = np.ones(_EMPTY_CALLS, np.int64) if with_clock else None
    bare = _bare_pass(library, "play_nothing", closed(loaded), 0, ctypes.c_size_t(with_clock))
    turns = [(program.play(0, stamps), bare()) for _ in range(100)]
    ours = median(end - start for (start, end), _ in turns) / 1e9
    yield Pair(ours / _EMPTY_CALLS, median(each for _, each in turns) / _EMPTY_CALLS, BARE)


def closed(trace: Trace) -> Trace:
    """The same calls on one thread, and then a free for each block that is left live."""
    events = closed_events(trace)
    events["thread"] = 0
    return replace(trace, events=events)


def _bare_entry(name: str, allocator: Any) -> tuple[Any, ...]:
    """The function of bare_calls.cpp that makes this backend's calls, and its own arguments."""
    if name == "cuda-malloc":
        return ("play_malloc",)
    if name == "async-pool":
        return "play_pool", ctypes.c_void_p(int(allocator.pool))
    if not allocator.native:  # then its pool is not the one that the C functions use
        raise Failed("this RMM has no C entry points")
    return "play_rmm", bytes(Path(require("rmm").__path__[0], "librmm", "_torch_allocator.so"))


def _bare_seconds(library: Path, bench: Bench, trace: Trace, resident: bool) -> Value:
    """As the suites time a pass: on a new allocator that has seen it twice, by the middle batch."""
    device, stream, figures = bench.lane.device, bench.lane.stream.handle, Figures()
    with bench.spec.create(device) as allocator, device.current():
        name, *more = _bare_entry(bench.spec.name, allocator)
        play = _bare_pass(library, name, trace, stream, *more)
        play()
        block = resident and allocator.native.allocate(_RESIDENT_BYTES, stream)
        play()
        for _ in repeats(churn.LONG_SECONDS, most=churn.MOST_BATCHES):
            figures.time("pass", warm_exponent(bench.traits), play)
        if block:
            allocator.native.free(block, _RESIDENT_BYTES, stream)
    return figures["pass"]


def beside_bare_calls(
    library: Path,
    site: worker.WorkerConfig,
    suite: str,
    setup: Setup,
    plays: Sequence[tuple[Case, Trace]],
) -> Iterator[Pair | Failed]:
    """Takes turns between each case of `churn` or `replay` and the bare loop over its trace.

    They share the process, because processes differ by more than the target allows.
    """
    is_churn = suite == "churn"
    bench, _ = worker.open_bench(setup, site)
    gc.disable()

    def ours(case: Case, trace: Trace) -> Value:
        figures = Figures()
        with bench.scope():
            suites()[suite].measure(bench, case, figures)
        return figures["per_call" if is_churn else "allocator_time"]

    def theirs(case: Case, trace: Trace) -> Value:
        seconds = _bare_seconds(library, bench, trace, resident=is_churn)
        return seconds._replace(value=seconds.value / len(trace.events)) if is_churn else seconds

    for play in plays:
        pairs, sides = [], random.sample([ours, theirs], 2)
        try:
            for _ in repeats(0.6, least=3, most=15):
                found = {side: side(*play) for side in sides}
                pairs.append(Pair.adjusted(found[ours], found[theirs], BARE))
                sides.reverse()
        except Exception as error:
            yield Failed(f"{type(error).__name__}: {worker.one_line(error)}")
        else:
            yield middle(pairs)._replace(detail=f"{len(pairs)} turns")
