"""What changed between two sides, measurement by measurement."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean

from allocators.sizes import MiB
from allocbench.errors import Refusal
from allocbench.store.levels import Level, good_levels, levels
from allocbench.store.run import Metric, Role, Row, Run, Status
from allocbench.verdict import defaults, outcomes, shifts
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.shifts import Shift

SUSPECT_P = 0.10
"""The p-value under which a metric is measured again: twice the level at which one fails."""
GROSS_MARGIN, GROSS_SYSTEM_MARGIN = 0.5, 1.0
"""The slowdowns, as shares, that fail with one run a side. Real runs drifted by up to 0.31."""
BYTES_GRAIN = 4 * MiB  # memory is read in pages of 2 MiB, before and after


@dataclass(frozen=True)
class Rule:
    margin: float = defaults.MARGIN
    limit: float = defaults.LIMIT
    system_limit: float = defaults.SYSTEM_LIMIT
    """For work that enters the operating system, whose cpu_exponent is 0.5."""
    alpha: float = 0.05

    def __post_init__(self) -> None:
        for name, share in vars(self).items():
            if not 0 <= share < math.inf:
                raise Refusal(f"{name} is {share}, and must be a share such as 0.05")


class Design(StrEnum):
    INTERLEAVED = "interleaved"
    SEVERAL_RUNS = "several runs"
    ONE_RUN_A_SIDE = "one run a side"


@dataclass
class _Timing:
    """A time's levels in each run: from the planned rounds, from further ones, and from all."""

    change: Change
    cpu_exponent: float
    first: tuple[list[Level], list[Level]]
    fresh: tuple[list[Level], list[Level]] | None
    pooled: tuple[list[Level], list[Level]]
    p_value: float = 1.0


class _Stages:
    """One side's levels for one row. Only a side of one run has rounds of its own to tell apart."""

    def __init__(self, runs: Sequence[Run], rows: list[Row]) -> None:
        self.pooled = self.first = [found for row in rows if (found := good_levels(row))]
        self.fresh: list[dict[str, Level]] = []
        # A failure cuts a set of rounds short, and the rest may be too few to judge on their own.
        if len(runs) == 1 and rows and rows[0].status is Status.OK:
            samples, planned = rows[0].samples, runs[0].facts.rounds
            if later := [sample for sample in samples if sample.round >= planned]:
                self.first = [levels([sample for sample in samples if sample.round < planned])]
                self.fresh = [levels(later)]


def _pick(runs: list[dict[str, Level]], metric: str) -> list[Level]:
    return [run[metric] for run in runs if metric in run]


_Rows = dict[tuple[str, str], list[Row]]
"""By allocator and workload: the row from each run that has it."""


def _by_workload(runs: Sequence[Run]) -> _Rows:
    found: _Rows = {}
    for run in runs:
        for row in run.rows:
            found.setdefault((row.allocator, row.workload_hash), []).append(row)
    return found


def _add_refused(before: _Rows, after: _Rows, run: Run) -> None:
    """Adds a skipped row for each old case of an allocator that a new run refused outright."""
    planned = {(row.suite, row.allocator) for row in run.rows if row.memory}
    refused = {r.key[:2]: r for r in run.rows if r.skipped and r.key[:2] not in planned}
    for key, (old, *_) in before.items():
        if row := refused.get((old.suite, old.allocator)):
            after.setdefault(key, []).append(replace(row, params=old.params))


class Changes:
    """Finds all changes. `found` is worst first, and `unpaired` has the rows of one side only."""

    def __init__(self, old: Sequence[Run], new: Sequence[Run], design: Design, rule: Rule) -> None:
        self._old, self._new, self._design, self._rule = old, new, design, rule
        self._timings: list[_Timing] = []
        self._suites = {name: info for run in new for name, info in run.suites.items()}
        before, after = _by_workload(old), _by_workload(new)
        for run in new:
            _add_refused(before, after, run)
        self.found = [c for key in after for c in self._row(before.get(key, []), after[key])]
        self.unpaired = [
            rows[-1]
            for key, rows in (before | after).items()
            if (key not in before or key not in after) and rows[-1].status is Status.OK
        ]
        self._judge_timings()
        self.found += outcomes.of_probes(old, new)
        self.found.sort(key=lambda change: (change.finding.rank, -(change.change or 0)))

    def _row(self, old: list[Row], new: list[Row]) -> Iterator[Change]:
        row, before, after = new[-1], _Stages(self._old, old), _Stages(self._new, new)
        if whole := outcomes.of_row(old, new, bool(before.pooled and after.pooled)):
            if self._design is not Design.INTERLEAVED and not whole.finding.is_loss:
                whole.suspect = False  # more rounds would be the new side's alone
            yield whole
            if whole.finding.fails:
                return
        for name, metric in self._suites[row.suite].metrics.items():
            pooled = _pick(before.pooled, name), _pick(after.pooled, name)
            if metric.role is not Role.CONTEXT and all(pooled):
                yield from filter(None, [self._metric(row, name, metric, before, after, pooled)])

    def _metric(
        self,
        row: Row,
        name: str,
        metric: Metric,
        before: _Stages,
        after: _Stages,
        pooled: tuple[list[Level], list[Level]],
    ) -> Change | None:
        old, new = (fmean(level.typical.value for level in side) for side in pooled)
        change = Change(*row.key[:2], row.params, metric=name, unit=metric.unit, old=old, new=new)
        cpu_exponent = pooled[1][0].typical.cpu_exponent
        kinds = {(x.typical.reference == 1, x.typical.cpu_exponent) for s in pooled for x in s}
        if metric.unit != "bytes" and kinds != {(False, cpu_exponent)}:
            return None  # a zero, or figures that releases have adjusted differently
        if row.headline and metric.role is Role.HEADLINE:
            change.limit = self._rule.system_limit if cpu_exponent == 0.5 else self._rule.limit
        if metric.unit == "bytes":
            _judge_bytes(change, *pooled, self._rule.margin)
        else:
            first = _pick(before.first, name), _pick(after.first, name)
            own = before.fresh if self._design is Design.INTERLEAVED else before.pooled
            fresh = _pick(own, name), _pick(after.fresh, name)
            stages = first if all(first) else pooled, fresh if all(fresh) else None
            self._timings.append(_Timing(change, cpu_exponent, *stages, pooled))
        return change

    def _drift(self, cpu_exponent: float) -> float:
        """The variance between runs that the noise within them doesn't explain, over the metrics
        with this cpu_exponent. The wildest twentieth is left out; those keep their own spread."""
        excess = sorted(
            between - shifts.spread_within([*timing.pooled[0], *timing.pooled[1]])
            for timing in self._timings
            if timing.cpu_exponent == cpu_exponent
            and (between := shifts.spread_between(*map(shifts.scores, timing.pooled))) is not None
        )
        kept = excess[: len(excess) - len(excess) // 20]
        return max(shifts.LEAST_DRIFT**2, fmean(kept) if kept else 0)

    def _judge_timings(self) -> None:
        interleaved = self._design is Design.INTERLEAVED
        drifts = {each: self._drift(each) for each in {t.cpu_exponent for t in self._timings}}

        def shift(timing: _Timing, sides: tuple[list[Level], list[Level]]) -> Shift:
            if interleaved:
                return shifts.side_by_side(sides[0][0], sides[1][0])
            return shifts.run_against_run(*sides, drifts[timing.cpu_exponent])

        for timing in self._timings:
            margin, change = self._rule.margin, timing.change
            if self._design is Design.ONE_RUN_A_SIDE:
                system = timing.cpu_exponent == 0.5
                margin = max(margin, GROSS_SYSTEM_MARGIN if system else GROSS_MARGIN)
            pooled = shift(timing, timing.pooled)
            first = pooled if not timing.fresh else shift(timing, timing.first)
            deciding = shift(timing, timing.fresh) if timing.fresh else first
            timing.p_value = deciding.p_value(margin)
            over = change.limit is not None and first.size + first.reach > math.log1p(change.limit)
            change.suspect = first.p_value(margin) < SUSPECT_P or over
            _bound(change, pooled, margin)

        # Fresh rounds share no noise with those that chose the suspects, so the suspects alone are
        # the family. They do share a night's drift, so between runs every metric counts.
        suspects = [timing for timing in self._timings if timing.change.suspect]
        for again in (True, False):
            group = [timing for timing in suspects if bool(timing.fresh) == again]
            family = 0 if again and interleaved else len(self._timings)
            rejected = shifts.holm([t.p_value for t in group], self._rule.alpha, family)
            for timing, worse in zip(group, rejected, strict=True):
                if worse:
                    timing.change.finding = Finding.WORSE


def _bound(change: Change, shift: Shift, margin: float) -> None:
    change.change, reach = math.expm1(shift.size), shift.reach
    if reach < 100:
        change.low, change.high = math.expm1(shift.size - reach), math.expm1(shift.size + reach)
    if change.limit is not None and (change.high is None or change.high > change.limit):
        change.finding = Finding.UNBOUNDED
    elif change.high is not None and change.high < -margin / (1 + margin):
        change.finding = Finding.BETTER


def _judge_bytes(change: Change, old: list[Level], new: list[Level], margin: float) -> None:
    """Compares bytes directly: a change counts if it is clear of both sides' ranges."""
    old_low, new_low = (min(x.typical.value - x.error for x in side) for side in (old, new))
    old_high, new_high = (max(x.typical.value + x.error for x in side) for side in (old, new))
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
