"""Runs with figures that a test chooses."""

import itertools
import math
import random
from datetime import UTC, datetime, timedelta

from allocbench.store import format
from allocbench.store.files import RunFile
from allocbench.store.run import Facts, Metric, Role, Row, Run, Sample, Status, SuiteInfo, Value

REFERENCE = 20e-6
METRICS = {
    "warm_load": Metric("seconds", Role.HEADLINE),
    "cold_load": Metric("seconds", Role.HEADLINE),
    "startup": Metric("seconds"),
    "peak_bytes": Metric("bytes", Role.HEADLINE),
}
CPU_EXPONENTS = {"warm_load": 1, "cold_load": 0.5, "startup": 0.5}
_serial = itertools.count()


def make_run(
    allocators=("cuda-malloc", "pool"),
    factors=None,
    noise=0.02,
    rounds=8,
    more_rounds=0,
    cpu=1.0,
    seed=None,
    failures=None,
    days_ago=1,
    environment=None,
    probes=None,
    request=None,
    **facts,
):
    """Times are 1 ms and bytes 1 GiB, times `factors[allocator, metric]`. `cpu` slows the
    reference and the times. `failures[allocator]` is a status and the rounds with it."""
    number = next(_serial)
    rng = random.Random(number if seed is None else seed)
    started = datetime.now(UTC) - timedelta(days=days_ago, milliseconds=-number)
    usual = {
        "id": f"{random.Random(f'id {number}').getrandbits(160):040x}",
        "host": "alpha",
        "started": started.isoformat(),
        "profile": "standard",
        "gpu": "Made-up GPU",
        "driver": "580.1",
        "kernel_driver": "580.1",
        "user_mode_only": False,
        "group": str(number),
        "complete": True,
    }
    rows = [Row("hot_load", name, {}, "same", "device") for name in allocators]
    for (index, row), turn in itertools.product(enumerate(rows), range(rounds + more_rounds)):
        status, when = (failures or {}).get(row.allocator, (Status.OK, ()))
        if turn in when:
            row.samples.append(Sample(index, status, "it went wrong", round=turn))
            continue
        scale = {name: (factors or {}).get((row.allocator, name), 1) for name in METRICS}
        metrics = {
            name: Value(
                1e-3 * scale[name] * cpu**power * math.exp(rng.gauss(0, noise)),
                REFERENCE * cpu,
                power,
            )
            for name, power in CPU_EXPONENTS.items()
        }
        metrics["peak_bytes"] = Value(int(scale["peak_bytes"] * 2**30))
        row.samples.append(Sample(index, metrics=metrics, round=turn))
    suites = {"hot_load": SuiteInfo("How long?", METRICS, ("warm_load",), ("peak_bytes",))}
    environment = {"devices": [0], "libraries": {"rmm-cu13": "26.10"}, **(environment or {})}
    return Run(
        Facts(rounds=rounds, **usual | facts),
        request or {},
        environment,
        probes or {},
        suites,
        rows,
    )


def store(results, run):
    """Writes a run as the harness would, and returns its path."""
    complete, run.facts.complete = run.facts.complete, False
    file = RunFile.create(results, run)
    with file.path.open("ab") as lines:
        for sample in (sample for row in run.rows for sample in row.samples):
            lines.write(
                format.to_line(format.encode_samples(sample.round, [sample]) | {"seconds": 1})
            )
    file = RunFile(file.path)
    if complete:
        file.finish()
    run.facts.complete = complete
    return file.path
