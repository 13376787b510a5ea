"""Has asv publish a bounded part of the history.

asv's files are made afresh from the summaries, in a scratch folder. So the site needs none that
`run` left, and `asv publish`, which empties its output folder, never sees the user's.
"""

from __future__ import annotations

import json
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from allocbench.asv_bridge import scripts
from allocbench.asv_bridge.run_record import call_asv
from allocbench.errors import Refusal
from allocbench.measure.suite import suites
from allocbench.results.ranking import usual_reference
from allocbench.runner.tracking import benchmark_name, known_case
from allocbench.store import sampling
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.levels import Level, levels
from allocbench.store.opening import summaries
from allocbench.store.run import Facts, Run, Status

MOST_RUNS = 200
_NORMAL_99 = 2.576

_Figures = dict[tuple[str, str], dict[tuple[str, str], tuple[float, float]]]
"""By suite and metric, then by allocator and case: a figure and half of its 99% interval."""


@contextmanager
def published(history: History) -> Iterator[tuple[Path, int] | None]:
    """The site and the number of runs in it; None if no run has anything in asv's catalogue."""
    with tempfile.TemporaryDirectory(prefix="allocbench-site-") as scratch:
        staged, site = Path(scratch, "results"), Path(scratch, "html")
        if not (count := _stage(history, staged)):
            yield None
            return
        call_asv(staged, staged, ["publish", "--no-pull", f"--html-dir={site}"])
        if not (site / "info.json").exists():
            raise Refusal("asv publish wrote no site")
        scripts.bundle(site)
        yield site, count


def _stage(history: History, folder: Path) -> int:
    runs = [
        (run.facts, figures)
        for entries in sampling.by_host(history, MOST_RUNS).values()
        for run, figures in _figures(summaries(entries[::-1]))
        if figures
    ]
    seen: dict[tuple[str, str], dict[tuple[str, str], None]] = {}
    for _, figures in runs:
        for key, values in figures.items():
            seen.setdefault(key, {}).update(dict.fromkeys(values))
    axes = {key: [[*dict.fromkeys(a)] for a in zip(*at, strict=True)] for key, at in seen.items()}
    for facts, figures in runs:
        _write_run(folder, _plain_facts(facts), figures, axes)
    if runs:
        described = (_benchmark(*key, params) for key, params in axes.items())
        listed = {each["name"]: each for each in described}
        (folder / "benchmarks.json").write_text(json.dumps(listed | {"version": 2}))
    return len(runs)


def _figures(newest_first: Iterator[Run]) -> Iterator[tuple[Run, _Figures]]:
    """Of one host. A series has only its latest workload, at its latest CPU speed."""
    workloads: dict[tuple[str, str, str], str] = {}
    reference = 1.0
    for run in newest_first:
        reference = usual_reference(run.rows) if reference == 1 else reference
        figures: _Figures = {}
        for row in run.rows:
            case = known_case(row) if row.samples else None
            if case and workloads.setdefault(row.key, row.workload_hash) == row.workload_hash:
                for metric, level in levels(row.samples if row.status is Status.OK else ()).items():
                    if hasattr(suites()[row.suite], f"track_{metric}"):
                        values = figures.setdefault((row.suite, metric), {})
                        values[row.allocator, case] = _with_reach(level, reference)
        yield run, figures


def _with_reach(level: Level, reference: float) -> tuple[float, float]:
    value = float(f"{level.typical.at(reference):.6g}")
    is_time = level.typical.reference != 1
    return value, value * level.error * _NORMAL_99 if is_time else level.error / 2


def _plain_facts(facts: Facts) -> Facts:
    """asv's scripts put names into the page as HTML, and its graphs into folders of those names."""

    def plain(text: str | None, also: str = "") -> str:
        return re.sub(rf"^\W|[^\w.{also}-]", "_", text or "none", flags=re.ASCII)[:100]

    names = {name: plain(getattr(facts, name)) for name in ("id", "host", "driver")}
    return replace(facts, gpu=plain(facts.gpu, " "), **names)  # type: ignore[arg-type]


def _benchmark(suite: str, metric: str, axes: list[list[str]]) -> dict[str, Any]:
    kind = suites()[suite]
    return {
        "name": benchmark_name(kind, metric),
        "pretty_name": f"{suite}: {metric}",
        "code": kind.info.question,
        "type": "track",
        "unit": kind.metrics[metric].unit,
        "version": kind.version,
        "param_names": ["allocator", "case"],
        "params": [[*map(repr, axis)] for axis in axes],
    }


def _write_run(
    folder: Path, facts: Facts, figures: _Figures, axes: dict[tuple[str, str], list[list[str]]]
) -> None:
    host = RunFile.create(folder, Run(facts, {}, {}, {}, {}, [])).path.parent  # asv's "commit"
    results = {}
    for key, values in figures.items():
        benchmark = _benchmark(*key, axes[key])
        cells = [values.get((a, b), (math.nan, 0)) for a, b in product(*axes[key])]
        bounds = [[x + sign * reach if reach else None for x, reach in cells] for sign in (-1, 1)]
        results[benchmark["name"]] = [[x for x, _ in cells], benchmark["params"], *bounds]
    machine = {"machine": facts.host, "gpu": facts.gpu}
    # asv can't mark a point, so runs that mustn't be pooled with the rest are series of their own.
    kind = "user-mode" if facts.user_mode_only else "sound" if facts.is_sufficient else "indicative"
    record = {
        "version": 2,
        "commit_hash": facts.id,
        "date": round(datetime.fromisoformat(facts.started).timestamp() * 1000),
        "params": machine | {"runs": kind},
        "env_name": "allocbench",
        "python": "3",
        "requirements": {},
        "result_columns": ["result", "params", "stats_ci_99_a", "stats_ci_99_b"],
        "results": results,
    }
    (host / "machine.json").write_text(json.dumps(machine | {"version": 1}))
    (host / f"{facts.id}.json").write_text(json.dumps(record))
