"""The one figure that stands for a measurement, wherever it is shown.

It is the level that a run's summary keeps, brought to the CPU speed that was usual in that run. So
the terminal, the page and asv's site agree, and a ratio is that of the two figures beside it.
"""

import math
from statistics import median

from scipy.special import stdtrit

from allocbench.results.statistics import CONFIDENCE, Estimate
from allocbench.store.levels import good_samples, level, levels, trimmed
from allocbench.store.run import Row, Run, Status

EXPLANATION = (
    "A time is the trimmed mean over fresh processes. If it depends on the CPU, it is adjusted to "
    "the CPU speed that was usual in its run."
)


def usual_speed(run: Run) -> float:
    """The seconds that the CPU reference usually took. A run and its summary give the same."""
    found = (each.typical for row in run.rows for each in levels(good_samples(row)).values())
    return median([each.reference for each in found if each.reference != 1] or [1.0])


def estimate(row: Row, metric: str, speed: float) -> Estimate | None:
    """A time has its 95% interval. Any other figure has the range that trimming leaves."""
    values = [sample.metrics[metric] for sample in row.samples if metric in sample.metrics]
    if not values or row.status is not Status.OK:
        return None
    typical, error, freedom = level(values)
    if typical.reference == 1:
        kept = trimmed([each.value for each in values])
        return Estimate(typical.value, kept[0], kept[-1])
    reach = math.exp(stdtrit(freedom, (1 + CONFIDENCE) / 2) * error) if freedom else 1
    value = typical.at(speed)
    return Estimate(value, value / reach, value * reach)
