"""Gives `pipeline`'s rows their share of one ceiling for the whole run.

Each process times its own ceiling, within a few milliseconds, and a disturbance can only slow
that. In two real runs, 36 of 96 processes took 5 to 34% longer than the best. So a share of a
process's own ceiling is often too high, and can pass 100%.
"""

from dataclasses import replace

from allocators import Memory
from allocbench.store.run import Row, Run, Sample, Value

_SHARE, _TIME = "ceiling_share", "seconds_per_gib"


def _arrays(row: Row) -> object:
    return row.params.get("elements")


def against_the_best(run: Run) -> Run:
    """Returns the run with its shares corrected. If chunks that were copied went faster than the
    best ceiling, that was none, and there are no shares."""
    ceilings: dict[object, float] = {}
    fastest: dict[object, float] = {}
    for row in (row for row in run.rows if row.suite == "pipeline"):
        for metrics in (each.metrics for each in row.samples if _SHARE in each.metrics):
            key, seconds = _arrays(row), metrics[_TIME].value
            own = metrics[_SHARE].value * seconds
            ceilings[key] = min(own, ceilings.get(key, own))
            if row.memory != Memory.MAPPED:
                fastest[key] = min(seconds, fastest.get(key, seconds))

    def corrected(sample: Sample, key: object) -> Sample:
        metrics = dict(sample.metrics)
        if metrics.pop(_SHARE, None) and ceilings[key] <= fastest.get(key, ceilings[key]):
            metrics[_SHARE] = Value(ceilings[key] / metrics[_TIME].value)
        return replace(sample, metrics=metrics)

    rows = [
        replace(row, samples=[corrected(each, _arrays(row)) for each in row.samples])
        if row.suite == "pipeline"
        else row
        for row in run.rows
    ]
    return replace(run, rows=rows)
