"""The checks. Each takes one round of its measures, which share their processes."""

import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from statistics import median
from typing import NamedTuple

from allocbench.benchmarks import churn

from accuracy_parts import peers, tasks
from accuracy_parts.readings import (
    BARE,
    NO_SLOWER,
    Failed,
    Measure,
    Pair,
    Reading,
    at_least,
    at_most,
    middle,
    within,
)
from accuracy_parts.rig import DEADLINE_SECONDS, SOURCES, Rig, in_either_order, run_program
from accuracy_parts.tasks import figures_of
from allocators.sizes import GiB, format_size
from allocbench import traces
from allocbench.measure import worker
from allocbench.measure.suite import Case, Setup, suites
from allocbench.store.run import Sample
from allocbench.text.units import figure

RATE = "GB/s"
RMM_LOG = SOURCES.parents[1] / "tests/traces/data/gpt2_train_rmm.dev0.csv.gz"
RMM_REPLAY = "RMM's replay"
PIPELINE_ALLOCATORS = ("async-pool:release=max", "rmm-pool", "host-caching", "zero-copy")
TURNS = 3
DUPLEX = "duplex_seconds_per_gib"


class Check(NamedTuple):
    measures: tuple[Measure, ...]
    take: Callable[[Rig, Sequence[str]], Iterator[Reading]]
    """Is given the names of the measures that are wanted."""
    allocators: tuple[str, ...] = ()
    """Those whose libraries should be imported before the first round."""


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def loop_cost(rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    for name in names:
        task = partial(tasks.empty_calls, rig.bare_library, name == "loop-clock")
        yield name, *rig.answers(task, 1)


def fork_cost(rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    no_cases = worker.Job("transfers", Setup("cuda-malloc"), {}, DEADLINE_SECONDS)

    def sample() -> None:
        task = partial(worker.measure, no_cases, rig.site)
        if failure := rig.forks.run(task, DEADLINE_SECONDS).failure:
            raise Failed(failure)

    found = in_either_order(partial(seconds_of, sample), lambda: rig.bare("start")["start"])
    yield "fork", Pair(*found, "bare C program")


def moves(allocator: str, rig: Rig, works: Sequence[str]) -> Iterator[Reading]:
    totals = {work: rig.copy_bytes * (2 if work == "both" else 1) for work in works}
    setup = Setup(allocator, {"max_bytes": max(totals.values())})
    size = format_size(rig.copy_bytes)
    cases = [Case({"work": work, "bytes": totals[work]}) for work in works] * TURNS
    samples, yardsticks = in_either_order(
        partial(rig.samples, "transfers", setup, cases), partial(_their_rates, rig, totals)
    )
    for index, work in enumerate(works):
        try:
            turns = list(map(figures_of, samples[index :: len(works)]))
            if isinstance(theirs := yardsticks[work], Failed):
                raise theirs
            if theirs.source != BARE and all(DUPLEX in turn for turn in turns):
                rate = GiB / median(turn[DUPLEX].value for turn in turns) / 1e9
            else:
                rate = totals[work] / median(turn["latency"].value for turn in turns) / 1e9
            yield work, Pair(rate, theirs.rate, theirs.source, size, theirs.detail)
        except Failed as failure:
            yield work, failure


class _Yardstick(NamedTuple):
    rate: float
    source: str
    detail: str = ""


def _their_rates(rig: Rig, totals: dict[str, int]) -> dict[str, _Yardstick | Failed]:
    """By work: from nvbandwidth as far as it can be had, and from the bare loop otherwise."""
    found: dict[str, _Yardstick | Failed] = {}
    works = [work for work in totals if f"nvbandwidth for {work}" not in rig.given_up]
    if rig.nvbandwidth and works:
        tests = [test for work in works for test in peers.NVBANDWIDTH_TESTS[work]]
        try:
            rates = peers.nvbandwidth(rig.nvbandwidth, tests, rig.copy_bytes)
        except Failed as failure:
            rates = dict.fromkeys(tests, failure)
        for work in works:
            parts = [rates[test] for test in peers.NVBANDWIDTH_TESTS[work]]
            if failures := [part for part in parts if isinstance(part, Failed)]:
                rig.give_up(f"nvbandwidth for {work}", failures[0])
            else:
                detail = "{:.1f} in and {:.1f} out".format(*parts) if work == "both" else ""
                found[work] = _Yardstick(sum(parts), "nvbandwidth", detail)
    left = {work: nbytes for work, nbytes in totals.items() if work not in found}
    return found | _bare_rates(rig, left) if left else found


def _bare_rates(rig: Rig, totals: dict[str, int]) -> dict[str, _Yardstick | Failed]:
    """From one process; and if that fails, from one for each work."""
    cubin = rig.folder / "core.cubin"
    cubin.write_bytes(rig.site.cubins["core", rig.host.gpus[0].architecture])
    try:
        seconds = rig.bare("move", rig.copy_bytes, cubin, *totals)
    except Failed as failure:
        if len(totals) == 1:
            return dict.fromkeys(totals, failure)
        return {work: _bare_rates(rig, {work: totals[work]})[work] for work in totals}
    return {work: _Yardstick(totals[work] / seconds[work] / 1e9, BARE) for work in totals}


def calls(allocator: str, rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    setup = Setup(allocator)
    cases = [Case({"pattern": name.rpartition("-")[2]}) for name in names]
    plays = [(case, churn.generate(churn.pattern_for(setup, case))) for case in cases]
    task = partial(tasks.beside_bare_calls, rig.bare_library, rig.site, "churn", setup, plays)
    yield from zip(names, rig.answers(task, len(names), setup), strict=True)


@cache
def _recorded() -> traces.Trace:
    return tasks.closed(traces.read(RMM_LOG))


def replay(rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    trace = _recorded()
    setup = Setup("rmm-pool:initial=0", workload=trace)

    def ours(synchronize: bool = True) -> list[float]:
        """The fastest first pass and the fastest warm one."""
        built = Setup("rmm-pool:build=cpp", {"synchronize": synchronize}, trace)
        turns = rig.samples("replay", built, [Case()] * TURNS, tasks.on_default_stream)
        found = [*map(figures_of, turns)]
        return [
            min(each[name].value for each in found) for name in ("first_pass", "allocator_time")
        ]

    def theirs() -> peers.Replayed | None:
        try:
            return peers.rmm_replay(rig.rmm_replay, trace, rig.folder)
        except Failed as failure:
            rig.give_up(RMM_REPLAY, failure)
            return None

    if rig.rmm_replay and RMM_REPLAY not in rig.given_up:
        (first, warm), replayed = in_either_order(ours, theirs)
        if replayed:
            mean = (first + warm * (replayed.passes - 1)) / replayed.passes
            times = f"{figure(first, 'seconds')} first and {figure(warm, 'seconds')} warm"
            alone = figure(ours(synchronize=False)[1], "seconds")
            detail = (
                f"the mean of {replayed.passes} passes, ours from {times}; {alone} unsynchronised"
            )
            yield "replay", Pair(mean, replayed.seconds, RMM_REPLAY, detail=detail)
            return
    plays = [(Case(), trace)]
    task = partial(tasks.beside_bare_calls, rig.bare_library, rig.site, "replay", setup, plays)
    yield "replay", *rig.answers(partial(tasks.on_default_stream, task), 1, setup)


def pipeline(rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    """The suite measures a ceiling in each process, and the best of those counts."""
    pairs = []
    for allocator in random.sample(PIPELINE_ALLOCATORS, len(PIPELINE_ALLOCATORS)):
        setup, what = Setup(allocator), f"pipeline with {allocator}"
        if what in rig.given_up:
            continue
        cases = [case for case in suites()["pipeline"].cases(setup) if case["host"] == "pinned"]
        try:
            found = list(map(figures_of, rig.samples("pipeline", setup, cases)))
        except Failed as failure:
            rig.give_up(what, failure)
            continue
        for case, figures in zip(cases, found, strict=True):
            rate = GiB / figures["seconds_per_gib"].value / 1e9
            variant = f"{allocator}, {format_size(case['chunk_bytes'])} chunks"
            pairs.append(Pair(rate, rate / figures["ceiling_share"].value, "two-way copy", variant))
    if not pairs:
        raise Failed("no allocator is left")
    ceiling = max(pair.theirs for pair in pairs)
    yield from (("pipeline", pair._replace(theirs=ceiling)) for pair in pairs)


def cache_hit(rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    """`churn` times calls that the allocator has seen before, so a cache has every block."""

    def turns(allocator: str) -> list[Sample]:
        return rig.samples("churn", Setup(allocator), [Case({"pattern": "small"})] * TURNS)

    ours, theirs = in_either_order(partial(turns, "host-caching"), partial(turns, "cupy-pool"))
    times = [[figures_of(sample)["per_call"] for sample in side] for side in (ours, theirs)]
    label = "cupy-pool" + (", through Python" if theirs[0].notes["call_path"] == "python" else "")
    yield "cache-hit", middle([Pair.adjusted(*turn, label) for turn in zip(*times, strict=True)])


def help_time(rig: Rig, names: Sequence[str]) -> Iterator[Reading]:
    def python(*arguments: str) -> Callable[[], float]:
        return partial(seconds_of, partial(run_program, sys.executable, "-P", *arguments))

    sides = python("-m", "allocbench", "--help"), python("-c", "")
    yield "help", middle([Pair(*in_either_order(*sides), "Python's start") for _ in range(TURNS)])


def _calls_check(allocator: str) -> Check:
    # The driver's own work hides the loop's in `rmm`, the headline, and not in `small`.
    measures = tuple(
        Measure(
            f"call-{allocator}-{pattern}",
            f"A call to {allocator}, in churn's {pattern} pattern",
            target=within(0.05, nanoseconds=15),
        )
        for pattern in ("small", "rmm")
    )
    return Check(measures, partial(calls, allocator), (allocator,))


CHECKS = (
    Check(
        (
            Measure("loop", "A call that does nothing"),
            Measure("loop-clock", "A call that does nothing, and a clock read"),
        ),
        loop_cost,
    ),
    Check((Measure("fork", "A worker's start and exit"),), fork_cost),
    Check(
        (
            Measure("h2d", "Pinned H2D", RATE, within(0.02)),
            Measure("d2h", "Pinned D2H", RATE, within(0.02)),
            Measure("both", "Both at once, summed", RATE, within(0.05)),
        ),
        partial(moves, "pinned"),
    ),
    Check(
        (
            Measure("kernel-read", "A kernel reading host memory", RATE, within(0.02)),
            Measure("kernel-write", "A kernel writing host memory", RATE, within(0.02)),
        ),
        partial(moves, "zero-copy"),
    ),
    *map(_calls_check, ("cuda-malloc", "async-pool", "rmm-pool")),
    Check(
        (
            Measure(
                "replay", "GPT-2's RMM log on RMM's pool", "seconds", within(0.05), within(0.05)
            ),
        ),
        replay,
        ("rmm-pool",),
    ),
    Check(
        (Measure("pipeline", "pipeline at its best", RATE, at_least(0.9)),),
        pipeline,
        PIPELINE_ALLOCATORS,
    ),
    Check(
        (Measure("cache-hit", "host-caching on a cache hit", target=NO_SLOWER),),
        cache_hit,
        ("cupy-pool",),
    ),
    Check((Measure("help", "allocbench --help", target=at_most(0.3)),), help_time),
)
MEASURES = {measure.name: measure for check in CHECKS for measure in check.measures}
