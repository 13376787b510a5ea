"""How far one time has moved between two sides, and how sure that is. All on the logarithm."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtr, stdtrit

from allocbench.results.statistics import combined
from allocbench.store.levels import Level

LEAST_DRIFT = 0.02
"""The least standard deviation of a log time between runs: a floor that we chose, not a fit."""
_REFERENCE_DOUBT = {1.0: 0.15, 0.5: 0.35}
"""By CPU exponent: the share of a gap between the references that dividing by them may leave.
It is how far the slopes in docs/figures.md ("Spread between processes") commonly are from it."""


class Shift(NamedTuple):
    size: float
    error: float
    freedom: float
    doubt: float
    """Added to the margin and to the upper bound, where the sides' CPUs ran at different speeds."""

    def p_value(self, margin: float) -> float:
        """Tests, on one side, whether the shift is more than the margin."""
        excess = self.size - math.log1p(margin) - self.doubt
        if self.freedom < 1:
            return 1.0
        if not self.error:
            return float(excess <= 0)
        return float(stdtr(self.freedom, -excess / self.error))

    @property
    def reach(self) -> float:
        """The distance from the shift to each 97.5% bound."""
        if self.freedom < 1:
            return math.inf
        return float(stdtrit(self.freedom, 0.975)) * self.error + self.doubt


def scores(levels: Sequence[Level]) -> list[float]:
    return [
        math.log(value) - cpu_exponent * math.log(reference)
        for (value, reference, cpu_exponent), _, _ in levels
    ]


def _doubt(old: Sequence[Level], new: Sequence[Level]) -> float:
    before, after = (fmean(math.log(x.typical.reference) for x in side) for side in (old, new))
    return abs(after - before) * _REFERENCE_DOUBT.get(old[0].typical.cpu_exponent, 0)


def side_by_side(old: Level, new: Level) -> Shift:
    """Yuen's test (Biometrika 61, 1974), for processes that took turns on one host."""
    error, freedom = combined((old.error**2, old.freedom), (new.error**2, new.freedom))
    before, after = scores([old, new])
    return Shift(after - before, error, freedom, _doubt([old], [new]))


def spread_between(*sides: Sequence[float]) -> float | None:
    """The variance between the scores of runs on one driver; None if no side has two."""
    squares = sum((x - middle) ** 2 for side in sides for middle in [fmean(side)] for x in side)
    freedom = sum(len(side) - 1 for side in sides)
    return squares / freedom if freedom else None


def spread_within(levels: Sequence[Level]) -> float:
    return fmean([level.error**2 for level in levels])


def run_against_run(old: Sequence[Level], new: Sequence[Level], drift: float) -> Shift:
    """Compares sides with the run as the unit. A few runs can agree by luck, so their variance is
    at least the noise within them plus `drift`, the variance of like metrics between runs."""
    before, after = scores(old), scores(new)
    between = spread_between(before, after) or 0.0
    error, freedom = combined(
        *(
            (max(between, spread_within(side) + drift) / len(side), sum(x.freedom for x in side))
            for side in (old, new)
        )
    )
    return Shift(fmean(after) - fmean(before), error, freedom, _doubt(old, new))


def holm(p_values: Sequence[float], alpha: float, family: int = 0) -> list[bool]:
    """Which hypotheses Holm's method rejects. `family` counts those with a larger p as well."""
    rejected = [False] * len(p_values)
    for step, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > alpha / (max(family, len(p_values)) - step):
            break
        rejected[index] = True
    return rejected
