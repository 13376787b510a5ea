from typing import NamedTuple

import numpy as np

from allocators import FreeOrder, Memory, Unsupported
from allocators.settings import one_of, positive_size, whole
from allocators.sizes import GiB, KiB, MiB
from allocbench.measure.bench import Bench
from allocbench.measure.sequence import OpSequence
from allocbench.measure.suite import (
    HEADLINE_SECONDS,
    MAIN_STRATEGIES,
    MEMORY_METRICS,
    SECONDS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import Figures, repeats, warm_exponent
from allocbench.runner.tracking import tracked
from allocbench.store.run import Metric, Role
from allocbench.traces import Trace, generators
from allocbench.workloads.playback import Playback


class Pattern(NamedTuple):
    allocations: int
    smallest_bytes: int
    largest_bytes: int
    live_bytes: int = 256 * MiB
    uniform: bool = True
    """Otherwise there are as many sizes in each doubling."""
    streams: int = 1
    threads: int = 1
    """Each has its own stream, and its share of the allocations and of the live bytes."""
    burst: int = 0
    """If set, this many blocks are allocated and freed, and then the program synchronises."""


PATTERNS = {
    "small": Pattern(100, 256, 64 * KiB, uniform=False),
    "large": Pattern(100, MiB, 32 * MiB, uniform=False),
    "rmm": Pattern(1000, 1, MiB),
    "streams": Pattern(1000, 1, MiB, streams=4),
    "threads": Pattern(1000, 1, MiB, threads=8),
    "bursts": Pattern(32, 64 * KiB, MiB, burst=4),
}
HEADLINE_PATTERNS = ("rmm", "bursts")
SHORT_PATTERNS = ("small", "bursts")
LEAST_PASSES = 4
SHORT_SECONDS, LONG_SECONDS = 0.01, 0.04
"""How long a metric's passes go on. Headlines get the longer time."""
MOST_BATCHES = 200
SLOW_CALLS_SECONDS = 200e-6  # an allocation and a free that both enter the operating system
TOUCH_SECONDS_A_GIB = 0.75


def pattern_for(setup: Setup, case: Case) -> Pattern:
    changes = {key: value for key, value in setup.settings.items() if key != "pattern"}
    return PATTERNS[case["pattern"]]._replace(**changes)


def generate(pattern: Pattern) -> Trace:
    draw = generators.uniform_sizes if pattern.uniform else generators.log_uniform_sizes
    smallest = min(pattern.smallest_bytes, pattern.largest_bytes)
    sizes = draw(1, pattern.allocations, smallest, pattern.largest_bytes)
    if pattern.burst:
        return generators.bursts(sizes, pattern.burst)
    cap = pattern.live_bytes // pattern.threads
    shares = enumerate(np.array_split(sizes, pattern.threads), 2)
    trace = generators.on_threads([generators.random_allocations(*share, cap) for share in shares])
    return generators.across_streams(0, trace, pattern.streams) if pattern.streams > 1 else trace


def largest_size(text: str) -> int:
    if (nbytes := positive_size(text)) < 8:
        raise ValueError("the size must be at least 8 bytes")
    return nbytes


@tracked
class Churn(Suite):
    """What does a call cost when blocks are allocated and freed at random, and how much memory is
    held beyond what was asked for?

    Every call is drawn before timing, and the allocator has seen the calls before. A small block
    stays live meanwhile, as something does in most programs, except between bursts.
    """

    version = "2"
    metrics = {
        "per_call": HEADLINE_SECONDS,
        "per_call_after_kernel": SECONDS,
        "call_p99": SECONDS,
        **MEMORY_METRICS,
        "peak_over_requested": Metric("ratio", Role.CONTEXT),
    }
    ranked_by = ("per_call",)
    columns = ("per_call_after_kernel", "call_p99", "peak_bytes", "peak_over_requested")
    standard = (*MAIN_STRATEGIES, "rmm-binning")
    parsers = {
        "pattern": one_of(*PATTERNS),
        "allocations": whole(8, 10_000_000),
        "largest_bytes": largest_size,
        "live_bytes": positive_size,
    }
    least_lanes = 0

    def cases(self, setup: Setup) -> list[Case]:
        if setup.traits.free_order is FreeOrder.TOGETHER:
            raise Unsupported("it can't free one block at a time")
        return [
            Case({"pattern": name}, headline=name in HEADLINE_PATTERNS)
            for name in PATTERNS
            if setup.settings.get("pattern", name) == name
        ]

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        return Footprint.of(generate(pattern_for(setup, case)).peak_bytes, setup.traits.memory)

    def expected_seconds(self, setup: Setup, case: Case) -> float:
        pattern = pattern_for(setup, case)
        touches = setup.traits.memory is not Memory.DEVICE and not setup.traits.caches
        each = SLOW_CALLS_SECONDS + touches * pattern.largest_bytes / 2 / GiB * TOUCH_SECONDS_A_GIB
        return LEAST_PASSES * pattern.allocations * each

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        pattern, traits, lane = pattern_for(bench.setup, case), bench.traits, bench.lane
        pins = traits.memory in (Memory.MAPPED, Memory.PINNED) and not traits.caches
        if pins and case["pattern"] not in SHORT_PATTERNS and not bench.setup.settings:
            raise Unsupported("pinning on every call takes seconds; ask with -s churn:pattern=NAME")
        if pattern.streams > 1 and not lane.gpu:
            raise Unsupported("streams need a GPU")

        trace = generate(pattern)
        idle = np.flatnonzero(trace.live_bytes(0) == 0)
        playback = Playback(bench, trace, pauses=idle[:-1] if pattern.burst else ())
        playback.start(figures)
        if not pattern.burst:
            resident = bench.blocks(playback.allocators[0], 4 * KiB)
            OpSequence(lane).allocate(resident, lane.stream).wait(lane.stream).run()
        playback.verify()

        def time_calls(metric: str) -> None:
            for _ in repeats(LONG_SECONDS if case.headline else SHORT_SECONDS, most=MOST_BATCHES):
                playback.time(figures, metric, playback.calls)

        if case.headline and traits.free_order.stream_ordered and traits.memory.for_kernels:
            playback.run()  # as the percentile's passes do for `per_call`
            time_calls("per_call_after_kernel")
        bench.drain()  # until then the check's kernels make a driver pool's calls dearer
        cpu_exponent = warm_exponent(traits)
        for _ in repeats(SHORT_SECONDS):  # apart, or its arrays would empty the CPU's caches
            figures.time(
                "call_p99", cpu_exponent, lambda: float(np.percentile(playback.call_seconds(), 99))
            )
        time_calls("per_call")
        playback.finish()
        figures.notes["calls"] = 1
