"""How far times have moved between two sides, and how sure that is. All on the logarithm.

The arrays' axes are the metric, the side (old, new), the run and the process, or the first of
those. NaN stands where there is no figure.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, stdtr, stdtrit

from allocbench.store.levels import ENOUGH_TO_TRIM, Series

Array = NDArray[np.float64]
OLD, NEW = 0, 1

LEAST_DRIFT = 0.02
"""The least standard deviation of a log time between runs: a floor that we chose, not a fit."""
_DRIFT_FREEDOM = 30  # the drift is read from many metrics, so it is known better than one's noise
_PRIOR_FREEDOM = 4  # what like metrics count for, beside a metric's own runs
_REFERENCE_DOUBT = {1.0: 0.15, 0.5: 0.35}
"""By CPU exponent: the share of a gap between the references that dividing by them may leave.
It is how far the slopes in docs/figures.md ("Spread between processes") commonly are from it."""
_SLOPE_PRIOR = 0.25
"""How far a true slope may lie from a declared 1, as a standard deviation. Real ones reach 0.55."""
_LEAST_SLOPE_DOUBT = 0.07  # slopes of one metric in two real runs differ by about as much
_SLOPES = 0.0, 1.25


class Shift(NamedTuple):
    size: float
    error: float
    freedom: float
    below: float = 0
    above: float = 0
    """How far each bound moves out because the sides' CPUs ran at different speeds."""
    unseen: float = 0
    """How far the lower bound moves out for drift that the runs can't show."""
    host: float = 0
    """How far it moves out because the controls slowed down too."""

    def p_value(self, margin: float) -> float:
        """Tests, on one side, whether the shift is more than the margin."""
        excess = self.size - math.log1p(margin) - self.below - self.unseen - self.host
        if self.freedom < 1:
            return 1.0
        if not self.error:
            return float(excess <= 0)
        return float(stdtr(self.freedom, -excess / self.error))

    @property
    def reach(self) -> float:
        """The distance to each 97.5% bound that noise and known drift account for."""
        return math.inf if self.freedom < 1 else float(stdtrit(self.freedom, 0.975)) * self.error

    @property
    def bounds(self) -> tuple[float, float]:
        reach, lower = self.reach, self.below + self.unseen + self.host
        return self.size - reach - lower, self.size + reach + self.above


class Levels(NamedTuple):
    """Each run's trimmed mean score, with the error that Yuen's test (Biometrika 61, 1974) uses."""

    score: Array
    reference: Array
    variance: Array
    freedom: Array


def stack(metrics: Sequence[Sequence[Sequence[Series]]]) -> tuple[Array, Array]:
    """Returns the logarithms of every process's value and reference. A zero is no reading."""
    runs = max(len(side) for sides in metrics for side in sides)
    counts = np.array(
        [[[len(x.values) for x in s] + [0] * (runs - len(s)) for s in sides] for sides in metrics]
    )
    filled = np.arange(counts.max()) < counts[..., None]
    every = [each for sides in metrics for side in sides for each in side]
    both = np.zeros((2, *filled.shape))
    both[0][filled] = list(chain.from_iterable(each.values for each in every))
    both[1][filled] = list(chain.from_iterable(each.references for each in every))
    values, references = np.log(np.where(both[0] > 0, both, np.nan))
    return values, references


def mean(figures: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """As `numpy.nanmean`, which warns of each run that has no figure."""
    count = np.isfinite(figures).sum(axis)
    return np.asarray(np.nansum(figures, axis) / np.where(count, count, np.nan))


def _at(ordered: Array, places: NDArray[np.int64]) -> Array:
    return np.take_along_axis(ordered, places.clip(0)[..., None], -1)


def levels(scores: Array, references: Array) -> Levels:
    count = np.isfinite(scores).sum(-1)
    cut = np.where(count >= ENOUGH_TO_TRIM, np.maximum(1, count // 8), 0)
    order = np.argsort(scores, -1)
    scores, references = (np.take_along_axis(each, order, -1) for each in (scores, references))
    place = np.arange(scores.shape[-1])
    kept = np.where((place >= cut[..., None]) & (place < (count - cut)[..., None]), 1, np.nan)
    winsorised = np.clip(scores, _at(scores, cut), _at(scores, count - cut - 1))
    squares = np.nansum((winsorised - mean(winsorised)[..., None]) ** 2, -1)
    left = np.where(count, count - 2 * cut, np.nan)
    variance = squares / (left * np.maximum(left - 1, 1))
    return Levels(mean(scores * kept), mean(references * kept), variance, left - 1)


def slopes(values: Array, references: Array, declared: Array) -> tuple[Array, Array]:
    """Returns how each metric follows the CPU's speed, and how far that may be out.

    A declared 1 is moved towards the slope within runs, as far as that is sure. Differences between
    runs have no say in it. Other exponents stay: longer work outlasts the CPU's changes of speed,
    so its slope within a run understates that between runs.
    """
    scores = values - declared[:, None, None, None] * references
    tame = np.abs(scores - levels(scores, references).score[..., None]) < math.log(2)
    x, y = (np.where(tame, each, np.nan) for each in (references, scores))
    x, y = (each - mean(each)[..., None] for each in (x, y))
    xx, xy, yy = (np.nansum(each, (1, 2, 3)) for each in (x * x, x * y, y * y))
    freedom = (tame.sum(-1) - 1).clip(0).sum((1, 2)) - 1
    fits = (declared == 1) & (freedom >= ENOUGH_TO_TRIM) & (xx > 1e-6)
    noise = np.maximum(yy - xy**2 / np.where(fits, xx, 1), 0) / freedom.clip(1) + 1e-8
    weight = xx + noise / _SLOPE_PRIOR**2
    usual = np.array([_REFERENCE_DOUBT.get(each, 0) for each in declared])
    doubt = np.minimum(usual, np.sqrt(noise / weight + _LEAST_SLOPE_DOUBT**2))
    slope = np.clip(declared + xy / weight, *_SLOPES)
    return np.where(fits, slope, declared), np.where(fits, doubt, usual)


def _welch(*parts: tuple[Array, Array | int]) -> tuple[Array, Array]:
    """The error and the Welch-Satterthwaite freedom of a sum of (variance, freedom) parts."""
    variances = np.array([variance for variance, _ in parts])
    freedoms = np.array(np.broadcast_arrays(*(freedom for _, freedom in parts)), float)
    total, spread = variances.sum(0), (variances**2 / freedoms.clip(1)).sum(0)
    freedom = np.where(spread > 0, total**2 / np.where(spread > 0, spread, 1), freedoms.sum(0))
    return np.sqrt(total), np.where(freedoms.min(0) < 1, 0, freedom)


def side_by_side(found: Levels) -> tuple[Array, Array]:
    """Returns each shift's error and freedom, for processes that took turns on one host."""
    return _welch(*((found.variance[:, s, 0], found.freedom[:, s, 0]) for s in (OLD, NEW)))


def _between(found: Levels) -> tuple[Array, Array]:
    """The variance between the scores of runs on one side, and its freedom."""
    freedom = (np.isfinite(found.score).sum(-1) - 1).clip(0).sum(-1)
    squares = np.nansum((found.score - mean(found.score)[..., None]) ** 2, (1, 2))
    return squares / freedom.clip(1), freedom


def drift(found: Levels, kinds: Sequence[object]) -> Array:
    """Returns the variance between runs that the noise within them doesn't explain.

    It is the median over the metrics of one kind, so that a wild one casts no doubt on the others.
    """
    between, freedom = _between(found)
    usual = chdtri(freedom.clip(1), 0.5) / freedom.clip(1)  # a sample variance's median, as a share
    excess = between / usual - mean(found.variance, (1, 2))
    drifts = np.full(len(kinds), LEAST_DRIFT**2)
    for kind in set(kinds):
        own = np.array([each == kind for each in kinds])
        if (shown := own & (freedom > 0)).any():
            drifts[own] = max(LEAST_DRIFT**2, float(np.median(excess[shown])))
    return drifts


def run_against_run(found: Levels, drifts: Array) -> tuple[Array, Array]:
    """Returns each shift's error and freedom, with the run as the unit.

    A few runs can agree or differ by luck. So a metric's variance is at least its noise plus the
    drift of its kind, and what its own runs show beyond that is weighed by their number.
    """
    between, freedom = _between(found)
    beyond = (between - mean(found.variance, (1, 2)) - drifts).clip(0)
    runs = np.isfinite(found.score).sum(-1).clip(1)
    share = (1 / runs).sum(-1)
    noise, within = np.nan_to_num(mean(found.variance)) / runs, np.nansum(found.freedom, -1)
    return _welch(
        *((noise[:, side], within[:, side]) for side in (OLD, NEW)),
        (drifts * share, _DRIFT_FREEDOM),
        (beyond * share * freedom / (freedom + _PRIOR_FREEDOM), freedom + _PRIOR_FREEDOM),
    )


def holm(p_values: Sequence[float], alpha: float, family: int = 0) -> list[bool]:
    """Which hypotheses Holm's method rejects. `family` counts those with a larger p as well."""
    rejected = [False] * len(p_values)
    for step, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > alpha / (max(family, len(p_values)) - step):
            break
        rejected[index] = True
    return rejected
