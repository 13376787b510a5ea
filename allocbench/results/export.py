"""A run as JSON and as CSV."""

import csv
import io
from dataclasses import asdict
from typing import Any

from allocbench.results.ranking import rankings
from allocbench.results.statistics import median_interval
from allocbench.store.run import Row, Run

_COLUMNS = (
    "run host gpu driver suite allocator params status reason metric unit value low high samples"
)


def as_json(run: Run) -> dict[str, Any]:
    standings = {id(each.row): each for ranking in rankings(run) for each in ranking.standings}
    results = []
    for row in run.rows:
        results.append(result := _result(run, row))
        if standing := standings.get(id(row)):
            result["rank"] = {
                "place": standing.place,
                "gap": standing.gap or None,
                "ratio_to_baseline": standing.ratio,
            }
    facts = asdict(run.facts) | {"environment": run.environment, "probes": run.probes}
    return {"run": facts, "results": results, "warnings": run.warnings}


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
        "status": status,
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


def as_csv(run: Run) -> str:
    """A line for each metric, and one for each row that has none."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS.split())
    facts = run.facts
    for row in run.rows:
        result = _result(run, row)
        head = (
            facts.id,
            facts.host,
            facts.gpu,
            facts.gpu and facts.driver_label,
            *row.key,
            *row.outcome,
        )
        tails = [
            (name, m["unit"], m["value"], m["low"], m["high"], " ".join(map(str, m["samples"])))
            for name, m in result["metrics"].items()
        ]
        writer.writerows(map(spreadsheet_text, head + tail) for tail in tails or [("",) * 6])
    return text.getvalue()
