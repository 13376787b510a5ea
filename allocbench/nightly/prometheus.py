"""Nights in the format of the node exporter's textfile collector."""

from collections.abc import Callable

from allocbench.store.nights import Night


def _labels(**labels: str | None) -> str:
    escaped = {
        name: (text or "").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        for name, text in labels.items()
    }
    return ",".join(f'{name}="{text}"' for name, text in escaped.items())


def textfile(*nights: Night) -> str:
    """Writes the nights' gauges. The format wants each described once, with all its samples."""
    gauges: dict[tuple[str, str], Callable[[Night], float | None]] = {
        ("last_success_timestamp_seconds", "When a night last succeeded."): lambda n: (
            n.last_success
        ),
        ("last_night_timestamp_seconds", "When the latest night ended."): lambda n: n.ended,
        ("exit_code", "0 pass, 1 fail, 2 not run, 3 inconclusive."): lambda n: n.exit_code,
        ("regressions", "Measurements that failed in the latest night."): lambda n: n.regressions,
        ("night_info", "What the latest night ran on, and how it ended."): lambda n: 1,
    }
    lines = []
    for (name, meaning), value in gauges.items():
        lines += [f"# HELP allocbench_{name} {meaning}", f"# TYPE allocbench_{name} gauge"]
        for night in nights:
            about = {"outcome": night.outcome, "gpu": night.gpu, "driver": night.driver}
            labels = _labels(host=night.host, **(about if name == "night_info" else {}))
            lines.append(f"allocbench_{name}{{{labels}}} {value(night) or 0:.0f}")
    return "\n".join(lines) + "\n"
