"""Intervals over one value a process."""

import math
from collections.abc import Sequence
from statistics import fmean, median, variance
from typing import NamedTuple

from scipy.special import stdtrit

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def median_interval(values: Sequence[float]) -> Estimate:
    """The median between the closest order statistics that cover it with 95% confidence, whatever
    the distribution. Five values or fewer can't reach that, and give their range."""
    ordered, count = sorted(values), len(values)
    skipped, outside = 0, 1
    while 2 * (outside := outside + math.comb(count, skipped + 1)) / 2**count <= 1 - CONFIDENCE:
        skipped += 1
    middle = median(ordered)
    whole = isinstance(ordered[0], int) and middle == int(middle)
    return Estimate(int(middle) if whole else middle, ordered[skipped], ordered[-1 - skipped])


def combined(*parts: tuple[float, float]) -> tuple[float, float]:
    """The error and the Welch-Satterthwaite freedom of a sum of (variance, freedom) parts."""
    total = sum(part for part, _ in parts)
    if any(freedom < 1 for _, freedom in parts):
        return math.sqrt(total), 0
    spread = sum(part**2 / freedom for part, freedom in parts)
    return math.sqrt(total), total**2 / spread if spread else sum(freedom for _, freedom in parts)


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """The ratio of two geometric means, with Welch's 95% interval on the logarithm."""
    sides = [[math.log(value) for value in side] for side in (above, below)]
    difference = fmean(sides[0]) - fmean(sides[1])
    if min(map(len, sides)) < 2:
        return Estimate(math.exp(difference), 0, math.inf)
    error, freedom = combined(*((variance(side) / len(side), len(side) - 1) for side in sides))
    half = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    return Estimate(*(math.exp(difference + step) for step in (0, -half, half)))


def next_value_interval(values: Sequence[float]) -> Estimate:
    """The geometric mean, with the interval in which one more process falls 19 times in 20."""
    logs = [math.log(value) for value in values]
    if (count := len(logs)) < 2:
        return Estimate(values[0], 0, math.inf)
    half = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * math.sqrt(variance(logs) * (1 + 1 / count))
    return Estimate(*(math.exp(fmean(logs) + step) for step in (0, -half, half)))
