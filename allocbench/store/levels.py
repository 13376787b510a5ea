"""What a summary keeps of a run: one level a metric, and the figure of each process."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

from allocbench.store.run import Row, Run, Sample, Status, Value

ENOUGH_TO_TRIM = 5  # fewer processes would leave too little to test
_PARTS = 1000  # a summary keeps each process's time in thousandths of the level


class Level(NamedTuple):
    typical: Value
    error: float
    """For a time, the standard error of its logarithm; for anything else, the trimmed range."""
    freedom: int
    """The degrees of freedom of that error."""


class Series(NamedTuple):
    """A metric's figure in each good process of one run, in the order of the rounds."""

    values: list[float]
    references: list[float]
    """All 1 for a figure that was not timed."""
    cpu_exponent: float


def _cut(count: int) -> int:
    return max(1, count // 8) if count >= ENOUGH_TO_TRIM else 0


def trimmed(values: Sequence[float]) -> list[float]:
    """Sorts the processes' figures, and drops an eighth from each end."""
    return sorted(values)[_cut(len(values)) : len(values) - _cut(len(values))]


def level(values: Sequence[Value]) -> Level:
    """For times, the trimmed mean of the logarithms, with the error that Yuen's test uses. A time
    of zero is no reading, and is left out."""
    values = [each for each in values if each.value > 0 or each.reference == 1] or values
    count, cut = len(values), _cut(len(values))
    if values[0].reference == 1 or min(values).value <= 0:
        figures = trimmed([value.value for value in values])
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
    return {name: level(values) for name, values in _by_metric(samples).items()}


def _by_metric(samples: Sequence[Sample]) -> dict[str, list[Value]]:
    found: dict[str, list[Value]] = {}
    for sample in samples:
        for name, value in sample.metrics.items():
            found.setdefault(name, []).append(value)
    return found


def good_samples(row: Row) -> list[Sample]:
    """The processes that worked; none if failures have left too few to stand for the row."""
    good = [sample for sample in row.samples if sample.status is Status.OK]
    enough = good and (good[0].errors or len(good) >= min(len(row.samples), ENOUGH_TO_TRIM))
    return sorted(good, key=lambda sample: sample.round) if enough else []


def process_count(good: Sequence[Sample]) -> int:
    """Counts the processes that worked, also where a summary holds them as one sample."""
    held = good[0].processes.values() if good else ()
    return max([len(good), *(len(lists[0]) for lists in held)])


def series(samples: Sequence[Sample]) -> dict[str, Series]:
    """By metric, for a run's samples of one row or for a summary's single one."""
    if samples and samples[0].processes:
        metrics = samples[0].metrics
        return {name: _unpack(metrics[name], each) for name, each in samples[0].processes.items()}
    return {
        name: Series([v.value for v in values], [v.reference for v in values], values[0][2])
        for name, values in _by_metric(samples).items()
    }


def _pack(typical: Value, each: Series) -> list[list[float]]:
    if typical.reference == 1:
        return [each.values]
    return [
        [value and max(1, round(_PARTS * value / whole)) for value in values]
        for values, whole in ((each.values, typical.value), (each.references, typical.reference))
    ]


def _unpack(typical: Value, lists: list[list[float]]) -> Series:
    if typical.reference == 1:
        return Series(lists[0], [1.0] * len(lists[0]), 0.0)
    value, reference = typical.value / _PARTS, typical.reference / _PARTS
    return Series([value * x for x in lists[0]], [reference * x for x in lists[1]], typical[2])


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
            figures = series(usable := good_samples(row))
            for name, each in levels(usable).items():
                sample.metrics[name] = each.typical
                sample.processes[name] = _pack(each.typical, figures[name])
                sample.errors[name] = (float(f"{each.error:.3g}"), each.freedom)
        rows.append(replace(row, samples=samples))
    return replace(run, rows=rows, suspects=None)
