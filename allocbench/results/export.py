"""Runs as JSON, as CSV and as flat records."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from allocbench.results import figures
from allocbench.results.ranking import BASELINE, Ranking, each_process, rankings, usual_reference
from allocbench.results.statistics import median_interval
from allocbench.store.run import Row, Run

_COLUMNS = (
    "run host gpu driver suite allocator params status reason metric unit value low high samples"
)
_FACTS = ("profile", "complete", "disturbed", "side")
_FIGURES = ("unit", "value", "low", "high", "samples")


def as_json(run: Run) -> dict[str, Any]:
    standings = {id(s.row): (s, ranking) for ranking in rankings(run) for s in ranking.standings}
    results, speed, reference = [], figures.usual_speed(run), usual_reference(run.rows)
    for row in run.rows:
        results.append(result := _result(run, row))
        for name, metric in result["metrics"].items():
            shown = figures.estimate(row, name, speed)
            metric["shown"] = shown and shown._asdict()
        if id(row) in standings:
            standing, ranking = standings[id(row)]
            result["rank"] = {
                "place": standing.place,
                "gap": standing.gap or None,
                "ratio_to_baseline": _mean_ratio(row, ranking, reference),
            }
    facts = asdict(run.facts) | {"environment": run.environment, "probes": run.probes}
    return {"run": facts, "results": results, "warnings": run.warnings}


def _mean_ratio(row: Row, ranking: Ranking, reference: float) -> float | None:
    """The ratio of two geometric means over every process, with none trimmed."""
    if not ranking.baseline or ranking.baseline.allocator != BASELINE:
        return None
    above, below = (
        each_process(each, ranking.metric, reference) for each in (row, ranking.baseline)
    )
    return geometric_mean(above) / geometric_mean(below)


def _result(run: Run, row: Row) -> dict[str, Any]:
    status, reason = row.outcome
    metrics = {}
    for name, values in row.values().items():
        samples = [value.value for value in values]
        unit = run.suites[row.suite].metrics[name].unit
        metrics[name] = {"unit": unit, **median_interval(samples)._asdict(), "samples": samples}
        if unit == "seconds":
            metrics[name] |= {
                "references": [v.reference for v in values],
                "k": values[0].cpu_exponent,
            }
    return {
        "suite": row.suite,
        "allocator": row.allocator,
        "params": row.params,
        "status": status.value,
        "reason": reason,
        "memory": row.memory,
        "workload": row.workload_hash,
        "notes": row.notes,
        "metrics": metrics,
    }


def spreadsheet_text(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that stops it."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r", "\n")
    )
    return f"'{cell}" if risky else cell


def _lines(run: Run) -> Iterator[tuple[Row, dict[str, Any]]]:
    """A line for each metric, and one for each row that has none."""
    facts = run.facts
    about = {"run": facts.id, "date": facts.started, "host": facts.host, "gpu": facts.gpu}
    about["driver"] = facts.gpu and facts.driver_label
    for row in run.rows:
        result = _result(run, row)
        line = about | {key: result[key] for key in ("suite", "allocator", "status", "reason")}
        for name, metric in result["metrics"].items() or [(None, {})]:
            yield row, line | {"metric": name} | {key: metric.get(key) for key in _FIGURES}


def as_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns := _COLUMNS.split())
    for row, line in _lines(run):
        line |= {"params": row.case, "samples": " ".join(map(str, line["samples"] or ()))}
        writer.writerow(spreadsheet_text(line[column]) for column in columns)
    return text.getvalue()


def records(runs: Iterable[Run]) -> list[dict[str, Any]]:
    """The lines of all those runs, with the same keys in each and one key for each parameter."""
    found = []
    for run in runs:
        facts = {key: getattr(run.facts, key) for key in _FACTS}
        for row, line in _lines(run):
            line |= {"processes": len(line.pop("samples") or ()), **facts}
            line |= {"case": row.case, "workload_hash": row.workload_hash}
            found.append(line | {"param_" * (k in line) + k: v for k, v in row.params.items()})
    blank = dict.fromkeys(key for line in found for key in line)
    return [blank | line for line in found]
