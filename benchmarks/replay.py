import math
from dataclasses import replace

import numpy as np

import allocbench.suite as ab

MOST_HOST_BYTES = ab.GiB
"""Pinning takes half a second a GiB, and touching new pages about as long."""
SECONDS_A_CALL = 200e-6
"""Over all passes, where each call enters the driver."""


def trace_for(setup: ab.Setup) -> ab.Trace:
    trace = ab.reshaping.scaled(
        setup.workload or ab.reshaping.shipped_trace(), setup.settings.get("scale", 1)
    )
    if setup.settings.get("threads") == "one":
        trace = replace(trace, events=trace.events.copy())
        trace.events["thread"] = 0
    return trace


def rounded_down(share: float) -> str:
    """Rounds down to two significant digits."""
    unit = 10 ** (math.floor(math.log10(share)) - 1)
    return f"{math.floor(share / unit) * unit:.2g}"


@ab.tracked
class Replay(ab.Suite):
    """How much time and memory does an allocator take over the calls that a real program made?

    The trace is played several times on one allocator: for its memory, for its correctness and
    for time. `first_pass` is the same trace on a new allocator.
    """

    title = "Recorded trace"
    order = 90
    default_workload = "a recording of GPT-2's training in PyTorch"
    version = "3"
    metrics = {
        "allocator_time": ab.HEADLINE_SECONDS,
        "call_p99": ab.SECONDS,
        "first_pass": ab.SECONDS,
        "startup": ab.CONTEXT_SECONDS,
        **ab.MEMORY_METRICS,
        "growth_bytes": ab.BYTES,
        "peak_over_requested": ab.Metric("ratio", ab.Role.CONTEXT),
    }
    ranked_by = ("allocator_time",)
    columns = ("call_p99", "first_pass", "peak_bytes", "peak_over_requested", "growth_bytes")
    standard = (*ab.MAIN_STRATEGIES, "torch", *ab.CPP_POOLS)
    parsers = {
        "scale": ab.reshaping.scale_factor,
        "limit_bytes": ab.positive_size,
        "threads": ab.one_of("recorded", "one"),
        "synchronize": ab.flag,
    }
    least_lanes = 0
    takes_workload = True
    follows_devices = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        setup.need_single_frees("block")
        if setup.traits.memory.on_host and "scale" not in setup.settings:
            total = int(trace_for(setup).sizes.sum())
            if total > MOST_HOST_BYTES:
                verb = "touch" if setup.traits.memory is ab.Memory.PAGEABLE else "pin"
                raise ab.Unsupported(
                    f"a pass would {verb} up to {ab.format_size(total)} of host memory; "
                    f"ask with -s replay:scale={rounded_down(MOST_HOST_BYTES / total)}"
                )
        return [ab.Case()]

    def is_steady(self, setup: ab.Setup, case: ab.Case) -> bool:
        """A pass that stays in user space is short, and varies by over half of its limit."""
        return not setup.traits.caches

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        lanes = 1 if setup.traits.memory.on_host else max(1, len(setup.devices))
        return ab.Footprint.of(ab.reshaping.peak_on(trace_for(setup), lanes), setup.traits.memory)

    def expected_seconds(self, setup: ab.Setup, case: ab.Case) -> float:
        trace = trace_for(setup)
        return (
            len(trace.events) * SECONDS_A_CALL + (trace.idle is not None) * ab.backlog.MOST_SECONDS
        )

    def remedy(self, setup: ab.Setup, share: float) -> str:
        scale = rounded_down(0.6 * share * setup.settings.get("scale", 1))  # pools need room
        return f"; shrink its blocks with -s replay:scale={scale}, or recommend's --scale {scale}"

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        trace, traits = trace_for(bench.setup), bench.traits
        pauses = np.arange(len(trace.events)) if bench.setup.settings.get("synchronize") else ()
        playback = ab.Playback(bench, trace, pauses)
        # Where every call enters the driver, a pass takes seconds, so two jobs share each.
        slow = traits.calls_wait and playback.threads == 1
        meter = playback.start(figures, bench.setup.settings.get("limit_bytes"), verifying=slow)
        first_peak = meter.peak.total
        if not slow:
            playback.verify()
        if len(pauses):
            bench.drain()  # until then the check's kernels make each wait dearer

        least = 2 if traits.caches else 1
        for _ in ab.repeats(0.05 if slow else 0.02, least):
            with figures.batch(ab.warm_exponent(traits)) as times:
                calls = playback.call_seconds()
                times["call_p99"] = float(np.percentile(calls, 99))
                if slow:
                    times["allocator_time"] = calls.sum()
        if not slow:
            for _ in ab.repeats(0.05, least):
                playback.time(figures, "allocator_time")
        if meter.reliable and not meter.on_host:
            figures.set("growth_bytes", max(0, meter.read().total - first_peak))

        if traits.caches and traits.resets:
            if playback.starts_full and bench.first_startup:
                playback.restart()  # it waits for the driver to finish with what it just gave back
                figures.add("startup", bench.first_startup)
            else:
                figures.time("startup", ab.SYSTEM, playback.restart)
            figures.time("first_pass", ab.SYSTEM, playback.run)
        elif traits.resets:  # it keeps nothing from one pass to the next
            figures.derive("first_pass", "allocator_time", 1)
        playback.finish()
        figures.notes |= {"calls": playback.calls, "trace": trace.digest}
        devices, lanes, failures = len(trace.peaks), len(bench.lanes), playback.unplayed_failures
        remarks = {
            f"{devices} devices played on {lanes}": devices > lanes,
            f"failed requests that are too large to play here: {failures:,}": failures > 0,
        }
        if any(remarks.values()):
            figures.remark("; ".join(text for text, applies in remarks.items() if applies))
