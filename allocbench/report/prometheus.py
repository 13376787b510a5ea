"""A night in the format of the node exporter's textfile collector."""

from allocbench.store.nights import Night


def _labels(**labels: str | None) -> str:
    escaped = {
        name: (text or "").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        for name, text in labels.items()
    }
    return ",".join(f'{name}="{text}"' for name, text in escaped.items())


def textfile(night: Night) -> str:
    host = _labels(host=night.host)
    about = _labels(host=night.host, outcome=night.outcome, gpu=night.gpu, driver=night.driver)
    gauges = (
        (
            "last_success_timestamp_seconds",
            "When a night last exited 0.",
            host,
            night.last_success or 0,
        ),
        ("last_night_timestamp_seconds", "When the latest night ended.", host, night.ended),
        ("exit_code", "0 pass, 1 fail, 2 not run, 3 inconclusive.", host, night.exit_code),
        ("regressions", "Measurements that failed in the latest night.", host, night.regressions),
        ("night_info", "What the latest night ran on, and how it ended.", about, 1),
    )
    return "".join(
        f"# HELP allocbench_{name} {meaning}\n# TYPE allocbench_{name} gauge\n"
        f"allocbench_{name}{{{labels}}} {value:.0f}\n"
        for name, meaning, labels, value in gauges
    )
