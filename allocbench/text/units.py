"""Figures and names as text."""

from allocators.sizes import GiB, format_size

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
    return f"{value:.0%}" if unit == "ratio" and metric.endswith("_share") else digits(value)


def interval(value: float, low: float, high: float, unit: str) -> str:
    """In the unit that `figure` gives the value in."""
    if unit == "bytes":
        return f"{format_size(low)} – {format_size(high)}"
    scale = _time_unit(value)[1] if unit == "seconds" else 1
    return f"{digits(low / scale)}–{digits(high / scale)}"


def percent(share: float) -> str:
    return f"{share:+.1%}" if abs(share) < 0.995 else f"{share:+,.0%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
