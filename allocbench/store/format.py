"""A run as lines of JSON: its facts, its plan, and then one line for each thing that happened."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Any, get_type_hints

from allocbench.store.run import (
    Facts,
    Metric,
    OnTrial,
    Role,
    Row,
    Run,
    Sample,
    Status,
    SuiteInfo,
    Value,
)

FORMAT = 1

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What decoding raises when a line is not what it should be."""

_FACT_FIELDS = get_type_hints(Facts)


class NewerFormat(Exception):
    pass


def to_line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def encode_facts(facts: Facts) -> dict[str, Any]:
    return {"format": FORMAT, "run": asdict(facts)}


def decode_facts(record: dict[str, Any]) -> Facts:
    if record["format"] > FORMAT:
        raise NewerFormat(
            f"it has format {record['format']}, and this allocbench reads up to {FORMAT}; "
            "upgrade allocbench"
        )
    stored = {"on_trial": OnTrial.DRIVER, "side": ""} | record["run"]  # older runs have neither
    facts = {name: stored[name] for name in _FACT_FIELDS}
    facts["on_trial"] = OnTrial(facts["on_trial"])
    for name, kind in _FACT_FIELDS.items():
        if not isinstance(facts[name], kind):
            raise TypeError(f"{name} is {facts[name]!r}")
    datetime.fromisoformat(facts["started"])
    return Facts(**facts)


def encode_plan(run: Run) -> dict[str, Any]:
    return {
        "request": run.request,
        "environment": run.environment,
        "probes": run.probes,
        "suites": {name: asdict(info) for name, info in run.suites.items()},
        "rows": [
            {
                key.removesuffix("_hash"): value
                for key, value in vars(row).items()
                if key != "samples" and value is not None
            }
            for row in run.rows
        ],
    }


def decode_plan(facts: Facts, record: dict[str, Any]) -> Run:
    suites = {
        name: SuiteInfo(
            str(info["question"]),
            {
                key: Metric(each["unit"], Role(each["role"]))
                for key, each in info["metrics"].items()
            },
            tuple(info["ranked_by"]),
            tuple(info["columns"]),
            tuple(info.get("ranked_across", ())),
            str(info.get("title", "")),
            tuple(map(str, info.get("charts", ()))),
            str(info.get("caveat", "")),
            bool(info.get("measures_links")),
        )
        for name, info in record["suites"].items()
    }
    rows = [Row(workload_hash=row.pop("workload"), **row) for row in record["rows"]]
    for row in rows:
        if row.suite not in suites or (type(row.allocator), type(row.params)) != (str, dict):
            raise ValueError(f"the row {row.suite!r}, {row.allocator!r} is malformed")
    parts = (dict(record[name]) for name in ("request", "environment", "probes"))
    request, environment, probes = parts
    return Run(facts, request, environment, probes, suites, rows)


def encode_samples(round: int, samples: Iterable[Sample]) -> dict[str, Any]:
    return {"round": round, "samples": [_encode_sample(sample) for sample in samples]}


def _encode_sample(sample: Sample) -> dict[str, Any]:
    metrics = {
        name: value.value if value.reference == 1 else [float(f"{part:.6g}") for part in value]
        for name, value in sample.metrics.items()
    }
    extras = {
        "reason": sample.reason,
        "notes": sample.notes,
        "curves": sample.curves,
        "errors": sample.errors,
        "processes": sample.processes,
    }
    record = {"row": sample.row, "status": sample.status, "metrics": metrics}
    return record | {key: extra for key, extra in extras.items() if extra}


def apply(run: Run, record: dict[str, Any]) -> None:
    """Adds an event to a run, wholly or not at all."""
    if "samples" in record:
        samples = [_decode_sample(run, int(record["round"]), each) for each in record["samples"]]
        for sample in samples:
            run.rows[sample.row].samples.append(sample)
    elif "disturbed" in record:
        run.facts.disturbed = str(record["disturbed"])
    elif "suspects" in record:
        run.suspects = [range(len(run.rows)).index(row) for row in record["suspects"]]
    elif "ended" in record:
        run.facts.complete = True
    else:
        raise ValueError("unknown kind of line")


def _decode_sample(run: Run, round: int, record: dict[str, Any]) -> Sample:
    row = range(len(run.rows)).index(record["row"])
    declared = run.suites[run.rows[row].suite].metrics
    metrics = {}
    for name, stored in record["metrics"].items():
        value = metrics[name] = Value(*stored) if type(stored) is list else Value(stored)
        if not (0 <= value[0] < math.inf and 0 < value[1] < math.inf and 0 <= value[2] <= 1):
            raise ValueError(f"{name} is {stored}")
    if not metrics.keys() <= declared.keys():
        raise ValueError("a metric is not in the plan")
    notes, curves = dict(record.get("notes", ())), dict(record.get("curves", ()))
    errors = {name: (float(e), int(n)) for name, (e, n) in record.get("errors", {}).items()}
    if errors and errors.keys() != metrics.keys():
        raise ValueError("the errors are not those of the metrics")
    processes = dict(record.get("processes", ()))
    for name, lists in processes.items():
        timed = metrics[name].reference != 1
        if len(lists) != 1 + timed or len(lists[0]) != len(lists[-1]) or min(map(min, lists)) < 0:
            raise ValueError(f"the processes of {name} are {lists}")
    status, reason = Status(record["status"]), record.get("reason")
    return Sample(row, status, reason, metrics, notes, curves, round, errors, processes)
