"""Words for runs and metrics, and what a reader must know before trusting them."""

from collections.abc import Iterable

from allocbench.store.levels import process_count
from allocbench.store.run import DECISIVE_ROUNDS, Facts, Row, Status
from allocbench.text.units import count

INDICATIVE = (
    f"Indicative only: a decision needs {DECISIVE_ROUNDS} rounds, as --profile standard has."
)
_TITLES = {
    "seconds": "wall time",
    "seconds_per_gib": "time per GiB",
    "h2d_seconds_per_gib": "host to device per GiB",
    "d2h_seconds_per_gib": "device to host per GiB",
    "load_with_weights": "load from a mapped file",
    "grow": "time to grow",
    "step": "time per step",
    "per_call": "time per call",
    "copy_wins_at": "reads to win by 10%",
}


def title(metric: str) -> str:
    name = _TITLES.get(metric) or metric.removesuffix("_bytes").replace(
        "seconds_per_gib", "per GiB"
    )
    return name.replace("_load_copy", " load with weights").replace("_", " ")


def with_weights(metric: str) -> str:
    """The metric that a suite may have beside a load's, which only allocates."""
    return f"{metric}_copy"


def describe(facts: Facts) -> str:
    hardware = f"{facts.gpu}, driver {facts.driver_label}" if facts.gpu else "no GPU"
    side = f" of {facts.side}" if facts.side else ""
    return f"run {facts.id[:8]}{side} on {facts.host} ({hardware}), {when(facts)} UTC"


def when(facts: Facts) -> str:
    return facts.started[:16].replace("T", " ")


def rounds(facts: Facts, rows: Iterable[Row] = ()) -> str:
    """The planned rounds, and the fewer that steady rows among those have."""
    counts = {
        min(max(row.rounds or facts.rounds, process_count(row.samples)), facts.rounds)
        for row in rows
        if row.status is Status.OK
    }
    *fewer, most = sorted(counts or [facts.rounds])
    return " or ".join([*map(str, fewer), count(most, "round")])


def caveats(facts: Facts) -> list[str]:
    """What a reader must know before trusting a run's figures."""
    found = {
        f"Only the user-mode driver is {facts.driver}; the kernel driver is "
        f"{facts.kernel_driver or 'unknown'}.": facts.user_mode_only,
        f"Disturbed: {facts.disturbed}.": facts.disturbed,
        "Incomplete: `allocbench run --resume` continues it.": not facts.complete,
        INDICATIVE: facts.is_indicative,
    }
    return [text for text, applies in found.items() if applies]
