"""Judges the times, and any other figure that is compared on its logarithm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from allocbench.store.levels import Series
from allocbench.store.run import DECISIVE_ROUNDS, Role
from allocbench.verdict import shifts
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.rule import CONFIRMING_ROUNDS, Design, Rule
from allocbench.verdict.shifts import NEW, OLD, Array, Levels, Shift, mean

SUSPECT_P = 0.10
"""The p-value under which a metric is measured again: twice the level at which one fails."""
GROSS_MARGIN, GROSS_SYSTEM_MARGIN = 0.5, 1.0
"""The slowdowns, as shares, that fail any metric with one run a side."""
UNSEEN_DRIFT = 0.08
"""What comes off a lower bound where the runs can't show their drift. Most real headlines moved
by less between machines."""
_SHOWN_PERCENTILES = 5, 95  # of a run's references; beyond those are single interruptions
_SLOW, _STALLED = 2, 4
"""A process is slow, or has stalled, at this many times what a detail's limit allows."""
_SURE_STALLS = 3  # a real run has about one stall in 1,500 figures


@dataclass
class Timing:
    change: Change
    sides: tuple[list[Series], list[Series]]
    planned: tuple[int | None, int | None]
    """For a side of one run with confirming rounds, how many processes came before them."""

    @property
    def cpu_exponent(self) -> float:
        return self.sides[NEW][-1].cpu_exponent


@dataclass(frozen=True)
class HostState:
    """What the two sides say about the host, rather than about what is on trial."""

    reference: float = 0
    """How much longer the CPU reference took on the new side, as a share."""
    unfamiliar: bool = False
    """Whether the CPU ran slower than the old side has shown, so that a time may be over its
    limit."""
    controls: float | None = None
    """How much slower the middle control was."""


class Timings:
    """Fills in each timing's change, and sums up the host's state in `host`."""

    def __init__(
        self,
        timings: Sequence[Timing],
        design: Design,
        rule: Rule,
        drift_is_seen: bool,
        speed: float,
    ) -> None:
        self._timings, self._design, self._rule = timings, design, rule
        values, self._references = shifts.stack([each.sides for each in timings])
        self._declared = np.array([each.cpu_exponent for each in timings], float)
        self._slopes, self._doubts = shifts.slopes(values, self._references, self._declared)
        self._scores = values - self._slopes[:, None, None, None] * self._references
        self._pooled = shifts.levels(self._scores, self._references)
        self._drifts = shifts.drift(
            self._pooled, [(t.cpu_exponent, t.change.role) for t in timings]
        )
        self._timed = np.array([each.sides[OLD][0].references[0] != 1 for each in timings])
        self._shown = self._speeds_shown()
        self._allowances = np.zeros((len(timings), 2))
        self._allowances[:, 0] = 0 if drift_is_seen else UNSEEN_DRIFT

        controls = self._allow_for_the_host(self._shifts(self._pooled))
        pooled = self._shifts(self._pooled)
        figures = np.exp(mean(self._pooled.score + self._adjustments(self._pooled)))
        for timing, shift, (old, new) in zip(timings, pooled, figures.tolist(), strict=True):
            timing.change.old, timing.change.new = old, new
            bound(timing.change, shift, rule.margin)
        self._bring_to(speed, values)
        self._test(pooled)
        unfamiliar = self._check_each_run()
        self._check_each_process()
        for change in (timing.change for timing in timings if timing.change.control):
            _as_control(change)
        gaps = np.diff(mean(self._pooled.reference))[self._timed]
        self.host = HostState(math.expm1(np.median(gaps)) if gaps.size else 0, unfamiliar, controls)

    def _bring_to(self, speed: float, values: Array) -> None:
        """Gives each old figure as it is shown, at the speed at which the reference takes that."""
        references = self._references[:, OLD]
        scores = values[:, OLD] + self._declared[:, None, None] * (math.log(speed) - references)
        figures = np.exp(mean(shifts.levels(scores, references).score))
        for timing, figure in zip(self._timings, figures.tolist(), strict=True):
            timing.change.old_as_shown = figure

    def _adjustments(self, found: Levels) -> Array:
        return self._slopes[:, None, None] * found.reference

    def _speeds_shown(self) -> tuple[float, float]:
        """The fastest and the slowest CPU that the old side's runs have shown."""
        runs = self._references[self._timed, OLD].swapaxes(0, 1)
        seen = [run[np.isfinite(run)] for run in runs]
        ranges = [np.percentile(each, _SHOWN_PERCENTILES) for each in seen if each.size]
        return (float(np.min(ranges)), float(np.max(ranges))) if ranges else (0, 0)

    def _unfamiliar(self, found: Levels) -> tuple[Array, Array]:
        """For each new run, its adjustment for a CPU that is faster, or slower, than those."""
        old, new = mean(found.reference[:, OLD])[:, None], found.reference[:, NEW]
        fastest, slowest = np.minimum(self._shown[0], old), np.maximum(self._shown[1], old)
        slopes = self._slopes[:, None]
        return slopes * (fastest - new).clip(0), slopes * (new - slowest).clip(0)

    def _shifts(self, found: Levels) -> list[Shift]:
        if self._design is Design.INTERLEAVED:
            error, freedom = shifts.side_by_side(found)
        else:
            error, freedom = shifts.run_against_run(found, self._drifts)
        size, gap = (np.diff(mean(each))[:, 0] for each in (found.score, found.reference))
        faster, slower = map(mean, self._unfamiliar(found))
        doubt = self._doubts * np.abs(gap)
        learned = ((self._declared - self._slopes) * gap).clip(0)  # never the cause of a failure
        below, above = np.maximum(doubt, faster) + learned, np.maximum(doubt, slower)
        columns = np.column_stack([size, error, freedom, below, above, self._allowances])
        return [Shift(*each) for each in columns.tolist()]

    def _allow_for_the_host(self, pooled: list[Shift]) -> float | None:
        """Lowers the bounds by what the controls have lost. Returns the middle one's change."""
        on_cpu = [(i, t.change) for i, t in enumerate(self._timings) if t.cpu_exponent]
        if not (controls := [(pooled[i], change) for i, change in on_cpu if change.control]):
            return None
        size = median(shift.size for shift, _ in controls)
        if self._design is not Design.INTERLEAVED and median(s.bounds[0] for s, _ in controls) > 0:
            own = {change.allocator for _, change in controls}  # none may excuse itself
            self._allowances[[i for i, change in on_cpu if change.allocator not in own], 1] = size
        return math.expm1(size)

    def _stages(self, pooled: list[Shift]) -> list[tuple[Shift, Shift | None]]:
        """Each shift in the planned rounds, and in the confirming rounds if it has any."""
        counts = np.array([[each or 0 for each in timing.planned] for timing in self._timings])
        if self._design is Design.INTERLEAVED:
            counts[counts.min(1) == 0] = 0
        else:
            counts[:, OLD] = 0
        if not counts.any():
            return [(shift, None) for shift in pooled]
        whole = (counts == 0)[..., None, None]
        early = np.arange(self._scores.shape[-1]) < counts[..., None, None]

        def stage(taken: NDArray[np.bool]) -> list[Shift]:
            scores = np.where(whole | taken, self._scores, np.nan)
            return self._shifts(shifts.levels(scores, self._references))

        return [
            (first, fresh) if staged and math.isfinite(first.size + fresh.size) else (both, None)
            for both, first, fresh, staged in zip(
                pooled, stage(early), stage(~early), counts.sum(1).tolist(), strict=True
            )
        ]

    def _margin(self, timing: Timing) -> float:
        if timing.change.role is Role.CONTEXT:
            return max(self._rule.margin, timing.change.limit or 0)
        if self._design is not Design.ONE_RUN_A_SIDE:
            return self._rule.margin
        gross = GROSS_SYSTEM_MARGIN if timing.cpu_exponent == 0.5 else GROSS_MARGIN
        return max(self._rule.margin, gross)

    def _test(self, pooled: list[Shift]) -> None:
        """Picks the suspects, and fails those that are surely worse than the margin."""
        suspects: dict[bool, list[tuple[float, Change]]] = {True: [], False: []}
        for timing, (first, fresh) in zip(self._timings, self._stages(pooled), strict=True):
            margin, change = self._margin(timing), timing.change
            over = first.bounds[1] > math.log1p(change.limit or 0)
            if not change.control and (over or first.p_value(margin) < SUSPECT_P):
                change.suspect = True
                suspects[bool(fresh)].append(((fresh or first).p_value(margin), change))
        # Fresh rounds share no noise with those that chose the suspects, so the suspects alone are
        # the family. They do share a night's drift, so between runs every metric counts.
        for again, group in suspects.items():
            family = 0 if again and self._design is Design.INTERLEAVED else len(self._timings)
            rejected = shifts.holm([p for p, _ in group], self._rule.alpha, family)
            for (_, change), worse in zip(group, rejected, strict=True):
                if worse:
                    change.finding = Finding.WORSE

    def _check_each_run(self) -> bool:
        """Keeps a new run that is past a limit from hiding in its side's mean, or behind a slow
        CPU. Returns whether any needed the second."""
        old, new = self._pooled.score[:, OLD], self._pooled.score[:, NEW]
        slower = self._unfamiliar(self._pooled)[1]
        limits = np.log1p([timing.change.limit or 0 for timing in self._timings])
        floor = np.nanmax(old, 1) + math.log1p(self._rule.margin)
        past = np.maximum(mean(old) + limits, floor)[:, None]
        unfamiliar = False
        for index in np.flatnonzero((new + slower > past).any(1)).tolist():
            runs, count = new[index], len(self._timings[index].sides[NEW])
            worst = math.expm1(np.nanmax(runs + slower[index]) - mean(old[index]))
            change = self._timings[index].change
            if not (over := int((runs > past[index]).sum())):
                unfamiliar = True
                _doubt(change, f"{worst:+.0%} at a CPU speed that the old side has shown")
            elif count > 1:
                _doubt(change, f"up to {worst:+.0%}, in {over} of {count} runs")
        return unfamiliar

    def _check_each_process(self) -> None:
        """Finds the processes that are so slow that trimming must not hide them."""
        excess = self._scores - mean(self._pooled.score[:, OLD])[:, None, None, None]
        least = max(self._rule.limit_for(Role.DETAIL), self._rule.margin)
        allowed = 1 + np.maximum(least, [timing.change.limit or 0 for timing in self._timings])
        slow, stalled = (
            (excess > np.log(times * allowed)[:, None, None, None]).sum((2, 3))
            for times in (_SLOW, _STALLED)
        )
        counts = np.isfinite(excess).sum(-1)
        for index in np.flatnonzero(slow[:, NEW]).tolist():
            change, total = self._timings[index].change, counts[index].sum(-1)
            (before, after), worst = slow[index], np.nanmax(excess[index], (1, 2))
            often = after > 1 and after / total[NEW] > 2 * before / total[OLD]
            wild = stalled[index, NEW] and worst[NEW] - worst[OLD] > math.log(2)
            if change.finding.fails or not (often or wild):
                continue
            factor = math.exp(worst[NEW])
            reason = f"{after} of {total[NEW]} processes took up to {factor:,.0f} times as long"
            run = np.nanargmax(np.fmax.reduce(excess[index, NEW], -1))
            if stalled[index, NEW] >= _SURE_STALLS and not before:
                change.finding, change.reason, change.suspect = Finding.WORSE, reason, True
            elif often or counts[index, NEW, run] < DECISIVE_ROUNDS + CONFIRMING_ROUNDS:
                _doubt(change, reason)
            elif not change.finding.blocks_a_pass:  # measured again, and it didn't come back
                change.reason, change.stalled_once = reason, True


def bound(change: Change, shift: Shift, margin: float) -> None:
    """Gives a change its size and its interval, and the finding that follows from those alone."""
    change.shift, change.change = shift, math.expm1(shift.size)
    low, high = shift.bounds
    if high - low < 200:
        change.low, change.high = math.expm1(low), math.expm1(high)
    limit = math.log1p(change.limit or 0)
    if low > max(limit, math.log1p(margin)):
        change.finding = Finding.WORSE
    elif high > limit:
        change.finding = Finding.UNBOUNDED
    elif high < -math.log1p(margin):
        change.finding = Finding.BETTER


def _doubt(change: Change, reason: str) -> None:
    if not change.finding.fails:
        change.finding, change.reason, change.suspect = Finding.UNBOUNDED, reason, True


def _as_control(change: Change) -> None:
    """A control never fails. One that has moved past its limit leaves the host in doubt."""
    doubted = change.reason is not None and change.finding.blocks_a_pass
    if doubted or (change.change or 0) > (change.limit or 0):
        change.finding, change.suspect = Finding.HOST_MOVED, True
    else:
        change.finding = Finding.CONTROL
