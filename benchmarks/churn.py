from typing import NamedTuple

import numpy as np

import allocbench.suite as ab


class Pattern(NamedTuple):
    allocations: int
    smallest_bytes: int
    largest_bytes: int
    live_bytes: int = 256 * ab.MiB
    uniform: bool = True
    """Otherwise there are as many sizes in each doubling."""
    streams: int = 1
    threads: int = 1
    """Each has its own stream, and its share of the allocations and of the live bytes."""
    burst: int = 0
    """If set, this many blocks are allocated and freed, and then the program synchronises."""


PATTERNS = {
    "small": Pattern(100, 256, 64 * ab.KiB, uniform=False),
    "large": Pattern(100, ab.MiB, 32 * ab.MiB, uniform=False),
    "rmm": Pattern(1000, 1, ab.MiB),
    "streams": Pattern(1000, 1, ab.MiB, streams=4),
    "threads": Pattern(1000, 1, ab.MiB, threads=8),
    "bursts": Pattern(32, 64 * ab.KiB, ab.MiB, burst=4),
}
HEADLINE_PATTERNS = ("rmm", "bursts")
SHORT_PATTERNS = ("small", "bursts")
LEAST_PASSES = 4
SHORT_SECONDS, LONG_SECONDS = 0.01, 0.04
"""How long a metric's passes go on. Headlines get the longer time."""
MOST_BATCHES = 200
SLOW_CALLS_SECONDS = 200e-6  # an allocation and a free that both enter the operating system
TOUCH_SECONDS_A_GIB = 0.75


def pattern_for(setup: ab.Setup, case: ab.Case) -> Pattern:
    changes = {key: value for key, value in setup.settings.items() if key != "pattern"}
    return PATTERNS[case["pattern"]]._replace(**changes)


def generate(pattern: Pattern) -> ab.Trace:
    draw = ab.generators.uniform_sizes if pattern.uniform else ab.generators.log_uniform_sizes
    smallest = min(pattern.smallest_bytes, pattern.largest_bytes)
    sizes = draw(1, pattern.allocations, smallest, pattern.largest_bytes)
    if pattern.burst:
        return ab.generators.bursts(sizes, pattern.burst)
    cap = pattern.live_bytes // pattern.threads
    shares = enumerate(np.array_split(sizes, pattern.threads), 2)
    trace = ab.generators.on_threads(
        [ab.generators.random_allocations(*share, cap) for share in shares]
    )
    return ab.generators.across_streams(0, trace, pattern.streams) if pattern.streams > 1 else trace


def largest_size(text: str) -> int:
    if (nbytes := ab.positive_size(text)) < 8:
        raise ValueError("the size must be at least 8 bytes")
    return nbytes


@ab.tracked
class Churn(ab.Suite):
    """What does a call cost when blocks are allocated and freed at random, and how much memory is
    held beyond what was asked for?

    Every call is drawn before timing, and the allocator has seen the calls before. A small block
    stays live meanwhile, as something does in most programs, except between bursts.
    """

    title = "Allocating and freeing"
    order = 30
    version = "2"
    metrics = {
        "per_call": ab.HEADLINE_SECONDS,
        "per_call_after_kernel": ab.SECONDS,
        "call_p99": ab.SECONDS,
        **ab.MEMORY_METRICS,
        "peak_over_requested": ab.Metric("ratio", ab.Role.CONTEXT),
    }
    ranked_by = ("per_call",)
    columns = ("per_call_after_kernel", "call_p99", "peak_bytes", "peak_over_requested")
    standard = (*ab.MAIN_STRATEGIES, "rmm-binning", "rmm-async", *ab.CPP_POOLS)
    parsers = {
        "pattern": ab.one_of(*PATTERNS),
        "allocations": ab.whole(8, 10_000_000),
        "largest_bytes": largest_size,
        "live_bytes": ab.positive_size,
    }
    least_lanes = 0

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        setup.need_single_frees("block")
        return [
            ab.Case({"pattern": name}, headline=name in HEADLINE_PATTERNS)
            for name in PATTERNS
            if setup.settings.get("pattern", name) == name
        ]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        return ab.Footprint.of(generate(pattern_for(setup, case)).peak_bytes, setup.traits.memory)

    def expected_seconds(self, setup: ab.Setup, case: ab.Case) -> float:
        pattern = pattern_for(setup, case)
        touches = setup.traits.memory is not ab.Memory.DEVICE and not setup.traits.caches
        each = (
            SLOW_CALLS_SECONDS + touches * pattern.largest_bytes / 2 / ab.GiB * TOUCH_SECONDS_A_GIB
        )
        return LEAST_PASSES * pattern.allocations * each

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        pattern, traits, lane = pattern_for(bench.setup, case), bench.traits, bench.lane
        pins = traits.memory in (ab.Memory.MAPPED, ab.Memory.PINNED) and not traits.caches
        if pins and case["pattern"] not in SHORT_PATTERNS and not bench.setup.settings:
            raise ab.Unsupported(
                "pinning on every call takes seconds; ask with -s churn:pattern=NAME"
            )
        if pattern.streams > 1 and not lane.gpu:
            raise ab.Unsupported("streams need a GPU")

        trace = generate(pattern)
        idle = np.flatnonzero(trace.live_bytes(0) == 0)
        playback = ab.Playback(bench, trace, pauses=idle[:-1] if pattern.burst else ())
        playback.start(figures)
        if not pattern.burst:
            resident = bench.blocks(playback.allocators[0], 4 * ab.KiB)
            ab.OpSequence(lane).allocate(resident, lane.stream).wait(lane.stream).run()
        playback.verify()

        def time_calls(metric: str) -> None:
            for _ in ab.repeats(
                LONG_SECONDS if case.headline else SHORT_SECONDS, most=MOST_BATCHES
            ):
                playback.time(figures, metric, playback.calls)

        if case.headline and traits.free_order.stream_ordered and traits.memory.for_kernels:
            playback.run()  # as the percentile's passes do for `per_call`
            time_calls("per_call_after_kernel")
        bench.drain()  # until then the check's kernels make a driver pool's calls dearer
        cpu_exponent = ab.warm_exponent(traits)
        for _ in ab.repeats(SHORT_SECONDS):  # apart, or its arrays would empty the CPU's caches
            figures.time(
                "call_p99", cpu_exponent, lambda: float(np.percentile(playback.call_seconds(), 99))
            )
        time_calls("per_call")
        playback.finish()
        figures.notes["calls"] = 1
