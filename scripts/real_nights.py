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

from allocbench.measure.suite import Case, Setup, suites
from allocbench.runner.measuring import is_due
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


def path_of(run_id: str) -> Path:
    folders = ROOT / "tests/verdict/data/nights", ROOT / "results"
    (path,) = (path for each in folders for path in each.glob(f"*/*-{run_id}{RUN_SUFFIX}"))
    return path


@cache
def real(run_id: str) -> Run:
    """Returns the run itself, which is shared: edit a `copy`."""
    return read_run(path_of(run_id))


def with_steady_rounds(run: Run, rounds: int | None) -> Run:
    """Marks the rows that today's suites would give fewer rounds. They keep their samples."""

    def marked(row: Row) -> Row:
        is_steady = suites()[row.suite].is_steady(Setup(row.allocator), Case(row.params))
        return replace(row, rounds=rounds if is_steady else None)

    return replace(run, rows=[*map(marked, run.rows)])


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
    those rows. With no rows it draws the rounds that each row is due."""
    jobs = {_job(row) for index, row in enumerate(source.rows) if rows is None or index in rows}
    drawn = {job: rng.choices(range(source.facts.rounds), k=len(rounds)) for job in sorted(jobs)}
    for index, (row, own) in enumerate(zip(source.rows, night.rows, strict=True)):
        if _job(row) in jobs and len(row.samples) >= source.facts.rounds:
            taken = {sample.round for sample in own.samples}
            own.samples += (
                _copied(row.samples[pick], number)
                for number, pick in zip(rounds, drawn[_job(row)], strict=True)
                if number not in taken and (rows is not None or is_due(night, index, number))
            )
        elif not own.samples:
            own.samples += map(_copied, row.samples)  # it was refused in its first process


def resampled(source: Run, day: int, rng: random.Random, **facts: object) -> Run:
    night = copy(source, day, [replace(row, samples=[]) for row in source.rows], **facts)
    add_rounds(night, source, range(source.facts.rounds), rng)
    return night


class Underway:
    """In place of the runner's measurement: further rounds are drawn from a real run."""

    def __init__(self, source: Run, run: Run, rng: random.Random) -> None:
        self.source, self.run, self.rng = source, run, rng
        self.files, self.schedule = [self], self

    def with_their_jobs(self, rows: set[int]) -> set[int]:
        jobs = {_job(self.run.rows[index]) for index in rows}
        return {i for i, row in enumerate(self.run.rows) if _job(row) in jobs and not row.skipped}

    def name_suspects(self, rows: list[int]) -> None:
        self.run.suspects = rows

    def take_each(self, rounds: range, rows_of: Callable[[Run], Collection[int]]) -> None:
        self.take(rounds, rows_of(self.run))

    def take(self, rounds: range, rows: Collection[int]) -> None:
        add_rounds(self.run, self.source, rounds, self.rng, rows)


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
