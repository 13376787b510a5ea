"""Nights in the format of the node exporter's textfile collector."""

from allocbench.store.nights import Night

_GAUGES = {
    "last_success_timestamp_seconds": "When a night last exited 0.",
    "last_night_timestamp_seconds": "When the latest night ended.",
    "exit_code": "0 pass, 1 fail, 2 not run, 3 inconclusive.",
    "regressions": "Measurements that failed in the latest night.",
    "night_info": "What the latest night ran on, and how it ended.",
}


def _labels(**labels: str | None) -> str:
    escaped = {
        name: (text or "").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        for name, text in labels.items()
    }
    return ",".join(f'{name}="{text}"' for name, text in escaped.items())


def _samples(night: Night) -> dict[str, tuple[str, float]]:
    host = _labels(host=night.host)
    about = _labels(host=night.host, outcome=night.outcome, gpu=night.gpu, driver=night.driver)
    return {
        "last_success_timestamp_seconds": (host, night.last_success or 0),
        "last_night_timestamp_seconds": (host, night.ended),
        "exit_code": (host, night.exit_code),
        "regressions": (host, night.regressions),
        "night_info": (about, 1),
    }


def textfile(*nights: Night) -> str:
    """The format wants each metric described once, with all its samples together."""
    hosts, lines = [*map(_samples, nights)], []
    for name, meaning in _GAUGES.items():
        lines += [f"# HELP allocbench_{name} {meaning}", f"# TYPE allocbench_{name} gauge"]
        for labels, value in (samples[name] for samples in hosts):
            lines.append(f"allocbench_{name}{{{labels}}} {value:.0f}")
    return "\n".join(lines) + "\n"
