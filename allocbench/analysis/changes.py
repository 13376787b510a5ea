"""What changed between two sides, measurement by measurement."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import fmean

from allocators.sizes import MiB
from allocbench.analysis import shifts
from allocbench.analysis.shifts import Shift
from allocbench.store.levels import Level, levels
from allocbench.store.run import Metric, Params, Role, Row, Run, Status

SUSPECT_P = 0.10
GROSS_MARGIN = 0.5
GROSS_SYSTEM_MARGIN = 1.0
BYTES_GRAIN = 4 * MiB  # memory is read in pages of 2 MiB, before and after


@dataclass(frozen=True)
class Rule:
    margin: float = 0.05
    limit: float = 0.20
    system_limit: float = 0.50
    """For work that enters the operating system, whose k is 0.5."""
    alpha: float = 0.05


class Design(StrEnum):
    INTERLEAVED = "interleaved"
    SEVERAL_RUNS = "several runs"
    ONE_RUN_A_SIDE = "one run a side"


class Finding(StrEnum):
    """From worst to best."""

    BROKEN = "stopped working"
    WORSE = "worse"
    FLAKY = "failed once"
    MISSING = "not measured"
    UNBOUNDED = "may be over its limit"
    SAME = "no change shown"
    BETTER = "better"
    MENDED = "works now"

    @property
    def fails(self) -> bool:
        return self in (Finding.BROKEN, Finding.WORSE)

    @property
    def blocks_a_pass(self) -> bool:
        return list(Finding).index(self) < list(Finding).index(Finding.SAME)


@dataclass
class Change:
    """Of one metric; or, with no metric, of a whole row or a probe."""

    suite: str
    allocator: str
    params: Params
    finding: Finding = Finding.SAME
    reason: str | None = None
    metric: str | None = None
    unit: str | None = None
    old: float | None = None
    new: float | None = None
    change: float | None = None
    """0.1 is 10% worse, after allowing for the CPU's speed. `low` and `high` bound it."""
    low: float | None = None
    high: float | None = None
    limit: float | None = None
    """What `high` must be under for a pass. Only headline metrics have one."""
    suspect: bool = False
    """Worth measuring again."""


@dataclass
class _Timing:
    """A time's levels in each run: from the planned rounds, from further ones, and from all."""

    change: Change
    k: float
    first: tuple[list[Level], list[Level]]
    fresh: tuple[list[Level], list[Level]] | None
    pooled: tuple[list[Level], list[Level]]
    p_values: list[float] = field(default_factory=list)


class _Stages:
    """One side's levels for one row. Only a side of one run has rounds of its own to tell apart."""

    def __init__(self, runs: Sequence[Run], rows: list[Row]) -> None:
        working = [row for row in rows if row.status is Status.OK]
        self.pooled = self.first = [levels(row.samples) for row in working]
        self.fresh: list[dict[str, Level]] = []
        if len(runs) == 1 and working:
            samples, planned = working[0].samples, runs[0].facts.rounds
            if later := [sample for sample in samples if sample.round >= planned]:
                self.first = [levels([sample for sample in samples if sample.round < planned])]
                self.fresh = [levels(later)]


def _pick(runs: list[dict[str, Level]], metric: str) -> list[Level]:
    return [run[metric] for run in runs if metric in run]


def _by_workload(runs: Sequence[Run]) -> dict[tuple[str, str], list[Row]]:
    found: dict[tuple[str, str], list[Row]] = {}
    for run in runs:
        for row in run.rows:
            found.setdefault((row.allocator, row.workload), []).append(row)
    return found


class Changes:
    """`found` is worst first. `unpaired` names the rows that only one side has."""

    def __init__(self, old: Sequence[Run], new: Sequence[Run], design: Design, rule: Rule) -> None:
        self._old, self._new, self._design, self._rule = old, new, design, rule
        self._timings: list[_Timing] = []
        before, after = _by_workload(old), _by_workload(new)
        self.found = [
            change
            for key in after
            if key in before
            for change in self._row(before[key], after[key])
        ]
        self.unpaired = [
            rows[-1]
            for key, rows in (before | after).items()
            if (key not in before or key not in after) and rows[-1].status is Status.OK
        ]
        self._judge_timings()
        self.found += _probes(old[-1], new[-1])
        order = {finding: place for place, finding in enumerate(Finding)}
        self.found.sort(key=lambda change: (order[change.finding], -(change.change or 0)))

    def _row(self, old: list[Row], new: list[Row]) -> Iterator[Change]:
        row = new[-1]
        worked = 2 * sum(each.status is Status.OK for each in old) >= len(old)
        status, reason = row.outcome
        if worked and status is not Status.OK:
            finding = self._loss(row)
            yield Change(
                *row.key[:2], row.params, finding, f"{status}: {reason}", suspect=bool(row.samples)
            )
        elif not worked and status is Status.OK:
            yield Change(*row.key[:2], row.params, Finding.MENDED)
        elif worked:
            before, after = _Stages(self._old, old), _Stages(self._new, new)
            for name, metric in self._new[-1].suites[row.suite].metrics.items():
                pooled = _pick(before.pooled, name), _pick(after.pooled, name)
                if metric.role is not Role.CONTEXT and all(pooled):
                    yield from filter(
                        None, [self._metric(row, name, metric, before, after, pooled)]
                    )

    def _loss(self, row: Row) -> Finding:
        if not row.samples:
            return Finding.MISSING
        retried = [each for each in row.samples if each.round >= self._new[-1].facts.rounds]
        failures = sum(sample.status is not Status.OK for sample in row.samples)
        once = len(retried) > 0 and failures == 1 and row.status is not Status.WRONG_DATA
        return Finding.FLAKY if once else Finding.BROKEN

    def _metric(
        self,
        row: Row,
        name: str,
        metric: Metric,
        before: _Stages,
        after: _Stages,
        pooled: tuple[list[Level], list[Level]],
    ) -> Change | None:
        old, new = (sum(level.typical.value for level in side) / len(side) for side in pooled)
        change = Change(*row.key[:2], row.params, metric=name, unit=metric.unit, old=old, new=new)
        k = pooled[1][0].typical.k
        comparable = all(x.typical.reference != 1 and x.typical.k == k for s in pooled for x in s)
        if metric.unit != "bytes" and not comparable:
            return None  # a zero, or figures that releases have adjusted differently
        if row.headline and metric.role is Role.HEADLINE:
            change.limit = self._rule.system_limit if k == 0.5 else self._rule.limit
        if metric.unit == "bytes":
            _judge_bytes(change, *pooled, self._rule.margin)
        else:
            first = _pick(before.first, name), _pick(after.first, name)
            own = before.fresh if self._design is Design.INTERLEAVED else before.pooled
            fresh = _pick(own, name), _pick(after.fresh, name)
            stages = first if all(first) else pooled, fresh if all(fresh) else None
            self._timings.append(_Timing(change, k, *stages, pooled))
        return change

    def _drift(self, k: float) -> float:
        """The variance between runs that the noise within them doesn't explain, over the metrics
        with this k. The wildest twentieth is left out; those keep their own spread."""
        excess = sorted(
            between - shifts.spread_within([*timing.pooled[0], *timing.pooled[1]])
            for timing in self._timings
            if timing.k == k
            and (between := shifts.spread_between(*map(shifts.scores, timing.pooled))) is not None
        )
        kept = excess[: len(excess) - len(excess) // 20]
        return max(shifts.LEAST_DRIFT**2, fmean(kept) if kept else 0)

    def _judge_timings(self) -> None:
        interleaved = self._design is Design.INTERLEAVED
        drifts = {k: self._drift(k) for k in {timing.k for timing in self._timings}}

        def shift(timing: _Timing, sides: tuple[list[Level], list[Level]]) -> Shift:
            if interleaved:
                return shifts.side_by_side(sides[0][0], sides[1][0])
            return shifts.run_against_run(*sides, drifts[timing.k])

        for timing in self._timings:
            margin, change = self._margin(timing.k), timing.change
            pooled = shift(timing, timing.pooled)
            first = pooled if not timing.fresh else shift(timing, timing.first)
            timing.p_values = [first.p_value(margin)]
            if timing.fresh:
                timing.p_values.append(shift(timing, timing.fresh).p_value(margin))
            over = change.limit is not None and first.size + first.reach > math.log1p(change.limit)
            change.suspect = timing.p_values[0] < SUSPECT_P or over
            _bound(change, pooled, margin)

        # Fresh rounds share no noise with those that chose the suspects, so the suspects alone are
        # the family. They do share a night's drift, so between runs every metric counts.
        suspects = [timing for timing in self._timings if timing.change.suspect]
        for again in (True, False):
            group = [timing for timing in suspects if bool(timing.fresh) == again]
            family = 0 if again and interleaved else len(self._timings)
            rejected = shifts.holm([t.p_values[-1] for t in group], self._rule.alpha, family)
            for timing, worse in zip(group, rejected, strict=True):
                if worse:
                    timing.change.finding = Finding.WORSE

    def _margin(self, k: float) -> float:
        if self._design is not Design.ONE_RUN_A_SIDE:
            return self._rule.margin
        return max(self._rule.margin, GROSS_SYSTEM_MARGIN if k == 0.5 else GROSS_MARGIN)


def _bound(change: Change, shift: Shift, margin: float) -> None:
    change.change, reach = math.expm1(shift.size), shift.reach
    if reach < 100:
        change.low, change.high = math.expm1(shift.size - reach), math.expm1(shift.size + reach)
    if change.limit is not None and (change.high is None or change.high > change.limit):
        change.finding = Finding.UNBOUNDED
    elif change.high is not None and change.high < -margin / (1 + margin):
        change.finding = Finding.BETTER


def _judge_bytes(change: Change, old: list[Level], new: list[Level], margin: float) -> None:
    """Directly: a change counts if it is clear of the range of either side's processes."""
    (old_low, old_high), (new_low, new_high) = (
        (
            min(level.typical.value - level.error for level in side),
            max(level.typical.value + level.error for level in side),
        )
        for side in (old, new)
    )
    base = max(change.old or 0, BYTES_GRAIN)
    growth = (change.new or 0) - (change.old or 0)
    change.change = growth / base
    change.low, change.high = max(-1, (new_low - old_high) / base), (new_high - old_low) / base
    if new_low - old_high > max(margin * base, BYTES_GRAIN):
        change.finding = Finding.WORSE
    elif old_low - new_high > max(margin * base, BYTES_GRAIN):
        change.finding = Finding.BETTER
    elif change.limit is not None and growth > max(change.limit * base, BYTES_GRAIN):
        change.finding = Finding.UNBOUNDED
    change.suspect = growth > max(margin * base, BYTES_GRAIN)


def _probes(old: Run, new: Run) -> Iterator[Change]:
    findings = {("yes", "no"): Finding.BROKEN, ("no", "yes"): Finding.MENDED}
    for name, probe in new.probes.items():
        results = old.probes.get(name, {}).get("result", ""), probe.get("result", "")
        if results in findings:
            yield Change("probe", name, {}, findings[results], probe.get("detail") or None)
