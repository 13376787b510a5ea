"""Figures and names as text."""

from allocators.sizes import GiB, format_size
from allocbench.store.run import DECISIVE_ROUNDS, Facts

INDICATIVE = (
    f"Indicative only: a decision needs {DECISIVE_ROUNDS} rounds, as --profile standard has."
)
INTERVAL = "95% interval (the range up to 8 rounds, and less sure under 6)"
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


def digits(number: float) -> str:
    """Three significant digits, with no exponent for the sizes that tables hold."""
    return f"{number:,.0f}" if abs(number) >= 99.95 else f"{number:.3g}"


def _time_unit(seconds: float) -> tuple[str, float]:
    return next((unit for unit in _TIME_UNITS if seconds >= unit[1]), _TIME_UNITS[-1])


def figure(value: float, unit: str, metric: str = "") -> str:
    if unit == "bytes":
        return format_size(value)
    if unit == "seconds":
        name, scale = _time_unit(value)
        text = f"{digits(value / scale)} {name}"
        is_rate = metric.endswith("seconds_per_gib") and value > 0
        return f"{text} ({digits(GiB / value / 1e9)} GB/s)" if is_rate else text
    return f"{value:.0%}" if metric.endswith("_share") else digits(value)


def interval(value: float, low: float, high: float, unit: str) -> str:
    """In the unit that `figure` gives the value in."""
    if unit == "bytes":
        return f"{format_size(low)} – {format_size(high)}"
    scale = _time_unit(value)[1] if unit == "seconds" else 1
    return f"{digits(low / scale)}–{digits(high / scale)}"


def title(metric: str) -> str:
    name = metric.removesuffix("_bytes").replace("seconds_per_gib", "per GiB")
    return name.replace("_load_copy", " load with weights").replace("_", " ")


def with_weights(metric: str) -> str:
    """The metric that a suite may have beside a load's, which only allocates."""
    return f"{metric}_copy"


def printable(text: object) -> str:
    """A name from a file or a command line must not move the cursor or start a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def describe(facts: Facts) -> str:
    hardware = f"{facts.gpu}, driver {facts.driver_label}" if facts.gpu else "no GPU"
    when = facts.started[:16].replace("T", " ")
    return f"run {facts.id[:8]} on {facts.host} ({hardware}), {when} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def rounds(facts: Facts) -> str:
    return count(facts.rounds, "round")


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
