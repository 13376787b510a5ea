"""Writes a run's figures in the format of asv's results."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from asv_runner.statistics import compute_stats

from allocbench.asv_bridge import programs
from allocbench.asv_bridge.catalogue import Benchmark, all_benchmarks, known_case
from allocbench.saving import write_whole
from allocbench.store.run import PROGRAM, Facts, Row, Run, Status

ENVIRONMENT_NAME = "allocbench"

Cell = dict[str, Any]
"""One result, by asv's column. A result of None is a failure, and NaN is a skip."""
Cells = dict[tuple[str, str], dict[tuple[str, str], Cell]]
"""By suite and metric, and then by allocator and case."""

_STATISTICS = ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")
_COLUMNS = ("result", *(f"stats_{name}" for name in _STATISTICS), "samples")


def timestamp_ms(facts: Facts) -> int:
    return round(datetime.fromisoformat(facts.started).timestamp() * 1000)


def place(row: Row) -> tuple[str, tuple[str, str]] | None:
    """Returns a row's suite in asv, and its allocator and case there, if asv has such a row."""
    if row.suite == PROGRAM:
        return programs.place(row)
    return (row.suite, (row.allocator, case)) if (case := known_case(row)) else None


def record(results: Path, path: Path, run: Run) -> bool:
    """Writes asv's files beside a run. Returns False if the catalogue has none of its rows, or the
    run is no part of its host's history."""
    if not run.facts.stands_for_driver:
        return False
    shared, own = all_benchmarks(), programs.benchmarks_of([run])
    benchmarks = shared | own
    cells: Cells = {}
    for row in run.rows:
        if row.status is not Status.SKIPPED and (found := place(row)):
            values, (suite, at) = row.values(), found
            for metric in values or run.suites[row.suite].metrics:
                if (suite, metric) in benchmarks:
                    cell = _cell([each.value for each in values.get(metric, ())])
                    cells.setdefault((suite, metric), {})[at] = cell
    if cells:
        # A change in any field starts a new series, which is right for these and for nothing else.
        devices = ",".join(map(str, run.environment["devices"])) or "none"
        write_benchmarks(results, shared)
        programs.keep(path, own)
        write_result(path.parent, run.facts, {"devices": devices, "python": "3"}, benchmarks, cells)
    return bool(cells)


def _cell(samples: list[float]) -> Cell:
    if not samples:
        return {"result": None}
    median, statistics = compute_stats(samples, 1)
    return {"result": median, "samples": samples} | {f"stats_{k}": v for k, v in statistics.items()}


def write_benchmarks(results: Path, benchmarks: Mapping[tuple[str, str], Benchmark]) -> None:
    _write(results / "benchmarks.json", 2, {each["name"]: each for each in benchmarks.values()})


def write_result(
    folder: Path,
    facts: Facts,
    series: dict[str, str],
    benchmarks: Mapping[tuple[str, str], Benchmark],
    cells: Cells,
) -> None:
    """Writes a run into its host's folder. asv draws a line for each host, GPU and `series`."""
    results = {}
    for key, found in cells.items():
        name, params, version = (benchmarks[key][field] for field in ("name", "params", "version"))
        known = {tuple(map(repr, at)): cell for at, cell in found.items()}
        grid = [known.get(at, {"result": math.nan}) for at in product(*params)]
        columns = ([cell.get(column) for cell in grid] for column in _COLUMNS)
        results[name] = [params, version, *(c if c.count(None) < len(c) else None for c in columns)]
    machine = {"machine": facts.host, "gpu": facts.gpu or "none"}
    result = {
        "commit_hash": facts.id,
        "date": timestamp_ms(facts),
        "params": machine | series,
        "env_name": ENVIRONMENT_NAME,
        "python": "3",
        "requirements": {},
        "result_columns": ["params", "version", *_COLUMNS],
        "results": results,
    }
    _write(folder / "machine.json", 1, machine)
    _write(folder / f"{facts.id[:8]}-{ENVIRONMENT_NAME}.json", 2, result)


def _write(path: Path, version: int, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps(content | {"version": version}).encode())
