"""A run's processes boiled down to one level a metric, which is what a summary keeps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

from allocbench.store.run import Row, Run, Sample, Status, Value

ENOUGH_TO_TRIM = 5  # fewer processes would leave too little to test


class Level(NamedTuple):
    typical: Value
    error: float
    """For a time, the standard error of its logarithm; for anything else, the trimmed range."""
    freedom: int
    """The degrees of freedom of that error."""


def level(values: Sequence[Value]) -> Level:
    """For times, the trimmed mean of the logarithms, with the error that Yuen's test uses."""
    count = len(values)
    cut = max(1, count // 8) if count >= ENOUGH_TO_TRIM else 0
    if values[0].reference == 1 or min(values).value <= 0:
        figures = sorted(value.value for value in values)[cut : count - cut]
        return Level(Value(median_low(figures)), figures[-1] - figures[0], len(figures) - 1)
    cpu_exponent = values[0].cpu_exponent
    logs = sorted(
        (math.log(v.value) - cpu_exponent * math.log(v.reference), v.reference) for v in values
    )
    kept = logs[cut : count - cut]
    score = sum(each for each, _ in kept) / len(kept)
    reference = math.exp(sum(math.log(each) for _, each in kept) / len(kept))
    winsorised = [min(max(each, kept[0][0]), kept[-1][0]) for each, _ in logs]
    middle = sum(winsorised) / count
    squares = sum((each - middle) ** 2 for each in winsorised)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1))) if len(kept) > 1 else 0.0
    return Level(
        Value(math.exp(score) * reference**cpu_exponent, reference, cpu_exponent),
        error,
        len(kept) - 1,
    )


def levels(samples: Sequence[Sample]) -> dict[str, Level]:
    """By metric, for a run's samples of one row or for a summary's single one."""
    if samples and samples[0].errors:
        errors = samples[0].errors
        return {name: Level(value, *errors[name]) for name, value in samples[0].metrics.items()}
    found: dict[str, list[Value]] = {}
    for sample in samples:
        for name, value in sample.metrics.items():
            found.setdefault(name, []).append(value)
    return {name: level(values) for name, values in found.items()}


def good_levels(row: Row) -> dict[str, Level]:
    """Of the processes that worked; none if failures have left too few to stand for the row."""
    good = [sample for sample in row.samples if sample.status is Status.OK]
    enough = good and (good[0].errors or len(good) >= min(len(row.samples), ENOUGH_TO_TRIM))
    return levels(good) if enough else {}


def summarise(run: Run) -> Run:
    """The same run with one sample a row for all its good processes, and each that failed.
    Beside a failure the rounds are kept, as they tell whether the row worked afterwards."""
    rows = []
    for index, row in enumerate(run.rows):
        samples = [
            Sample(index, each.status, each.reason, round=each.round)
            for each in row.samples
            if each.status is not Status.OK
        ]
        if good := [each.round for each in row.samples if each.status is Status.OK]:
            samples.append(sample := Sample(index, round=max(good) if samples else 0))
            for name, each in good_levels(row).items():
                sample.metrics[name] = each.typical
                sample.errors[name] = (float(f"{each.error:.3g}"), each.freedom)
        rows.append(replace(row, samples=samples))
    return replace(run, rows=rows, suspects=None)
