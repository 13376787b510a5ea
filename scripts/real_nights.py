"""The recorded runs of driver 580.178.04, and the means to copy, resample and edit them.

The verdict's rule was fitted on `FITTED` alone. Judge it on `HELD_OUT`.
"""

import random
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import groupby
from pathlib import Path

from allocbench.store import format
from allocbench.store.files import RUN_SUFFIX, read_run
from allocbench.store.run import Row, Run, Sample

ROOT = Path(__file__).parents[1]
H100 = ("f1049e33", "d0016f1a", "ee569dc2", "beb06e90")
H200 = ("7c78984d", "d55433ab", "74980916", "fb30f70d", "a688a4a4")
FITTED = (*H100[:2], *H200[:4], "8ec873d0")
HELD_OUT = (*H100[2:], "a688a4a4", "89bca645", "03f1c446", "968a740d")
OLD, NEW = "580.178.04", "590.1"
_FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)


@cache
def real(run_id: str) -> Run:
    """Returns the run itself, which is shared: edit a `copy`."""
    folders = ROOT / "tests/verdict/data/nights", ROOT / "results"
    (path,) = (path for each in folders for path in each.glob(f"*/*-{run_id}{RUN_SUFFIX}"))
    return read_run(path)


def copy(run: Run, day: int, rows: list[Row] | None = None, **facts: object) -> Run:
    """Returns the same figures as a night of its own, on that day of a made-up year."""
    run_id, started = secrets.token_hex(20), (_FIRST_DAY + timedelta(day)).isoformat()
    own = {"id": run_id, "group": run_id, "started": started, "host": "gpu"} | facts
    if rows is None:
        rows = [replace(row, samples=[*map(_copied, row.samples)]) for row in run.rows]
    environment = run.environment | {"libraries": dict(run.environment["libraries"])}
    parts = dict(run.request), environment, dict(run.probes), dict(run.suites), rows
    return Run(replace(run.facts, **own), *parts)


def _copied(sample: Sample, number: int | None = None) -> Sample:
    number = sample.round if number is None else number
    return Sample(sample.row, sample.status, sample.reason, dict(sample.metrics), round=number)


def _job(row: Row) -> tuple[str, str]:
    return row.suite, row.allocator


def add_rounds(
    night: Run, source: Run, rounds: range, rng: random.Random, rows: Collection[int] | None = None
) -> None:
    """Draws whole processes from the source's planned rounds, with replacement, for the jobs of
    those rows or for all."""
    jobs = {_job(row) for index, row in enumerate(source.rows) if rows is None or index in rows}
    drawn = {job: rng.choices(range(source.facts.rounds), k=len(rounds)) for job in sorted(jobs)}
    for row, own in zip(source.rows, night.rows, strict=True):
        if _job(row) in jobs and len(row.samples) >= source.facts.rounds:
            picks = (row.samples[pick] for pick in drawn[_job(row)])
            own.samples += map(_copied, picks, rounds)
        elif not own.samples:
            own.samples += map(_copied, row.samples)  # it was refused in its first process


def resampled(source: Run, day: int, rng: random.Random, **facts: object) -> Run:
    night = copy(source, day, [replace(row, samples=[]) for row in source.rows], **facts)
    add_rounds(night, source, range(source.facts.rounds), rng)
    return night


def rows_of(runs: Iterable[Run], label: str) -> Iterator[Row]:
    """The rows whose label starts with those words."""
    return (row for run in runs for row in run.rows if f"{row.label} ".startswith(f"{label} "))


def edit(
    rows: Iterable[Row],
    metric: str | None,
    change: Callable[[float], float],
    rounds: Collection[int] | None = None,
) -> None:
    """Changes one metric, or with None every time, in those rounds or in all."""
    for sample in (each for row in rows for each in row.samples):
        for name, value in (
            sample.metrics.items() if rounds is None or sample.round in rounds else ()
        ):
            if name == metric or (metric is None and value.reference != 1):
                sample.metrics[name] = value._replace(value=change(value.value))


def write(results: Path, run: Run) -> Path:
    """Stores a run with one line for each process, and no summary."""
    records = [format.encode_facts(replace(run.facts, complete=False)), format.encode_plan(run)]
    taken = [
        (sample.round, _job(row), replace(sample, row=index))
        for index, row in enumerate(run.rows)
        for sample in row.samples
    ]
    for (number, _), own in groupby(sorted(taken, key=lambda x: x[:2]), key=lambda x: x[:2]):
        records.append(format.encode_samples(number, (sample for *_, sample in own)))
    records += [{"ended": run.facts.started}] * run.facts.complete
    name = f"{datetime.fromisoformat(run.facts.started):%Y%m%dT%H%M%S}-{run.facts.id[:8]}"
    path = results / run.facts.host / f"{name}{RUN_SUFFIX}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(format.to_line, records)))
    return path
