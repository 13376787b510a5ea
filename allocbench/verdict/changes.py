"""What changed between two sides, measurement by measurement."""

from collections.abc import Iterator, Sequence

from allocbench.results.figures import usual_speed
from allocbench.store.levels import Series, good_samples, process_count, series
from allocbench.store.run import Metric, Role, Row, Run, Status
from allocbench.verdict import amounts, outcomes
from allocbench.verdict.controls import Changed
from allocbench.verdict.differences import cards
from allocbench.verdict.findings import Change, Finding, worst_first
from allocbench.verdict.rule import Design as Design
from allocbench.verdict.rule import Rule as Rule
from allocbench.verdict.scope import Scope
from allocbench.verdict.timings import HostState, Timing, Timings

_RUNS_TO_SHOW_DRIFT = 5


class _Side:
    """One side's figures for one row, from each run in which enough of its processes worked."""

    def __init__(self, runs: Sequence[Run], rows: Sequence[Row]) -> None:
        usable = [good for row in rows if (good := good_samples(row))]
        self.runs, self._counts = [*map(series, usable)], [*map(process_count, usable)]
        self.planned: int | None = None
        # A failure cuts a set of rounds short, and the rest may be too few to judge on their own.
        if len(runs) == 1 and rows and rows[0].status is Status.OK:
            early = sum(sample.round < runs[0].facts.rounds for sample in rows[0].samples)
            self.planned = early if early < len(rows[0].samples) else None

    def of(self, metric: str) -> list[Series]:
        return [run[metric] for run in self.runs if metric in run]

    def shares(self, metric: str, is_timed: bool) -> list[float]:
        """In each run, the share of the processes that have a reading. A time of zero is none."""
        return [
            (len(each.values) - is_timed * each.values.count(0)) / count
            if (each := run.get(metric))
            else 0
            for run, count in zip(self.runs, self._counts, strict=True)
        ]


class Changes:
    """Finds all changes, in `found`, worst first."""

    def __init__(
        self, old: Sequence[Run], new: Sequence[Run], design: Design, rule: Rule, changed: Changed
    ) -> None:
        self._old, self._new, self._design, self._rule = old, new, design, rule
        self._changed = changed
        self._timings: list[Timing] = []
        self._contexts: list[Change] = []
        self._patchy: list[Change] = []
        self._metrics = _declared([*old, *new])
        self.scope = Scope(old, new)
        self.found = [change for pair in self.scope.pairs for change in self._row(*pair)]
        seen = design is Design.INTERLEAVED or _show_their_drift(old, new)
        self.host = HostState()
        if self._timings:
            self.host = Timings(self._timings, design, rule, seen, usual_speed(old[-1])).host
        for change in (each for each in self._contexts if each.finding.blocks_a_pass):
            if any(amounts.explains(each, change) for each in self.found):
                change.finding, change.reason = Finding.SAME, None
        for change in (each for each in self._patchy if not each.finding.blocks_a_pass):
            change.finding, change.reason = Finding.MISSING, "some processes have no figure for it"
        self.found += [*self.scope.changes, *outcomes.of_probes(old, new)]
        self.found.sort(key=worst_first)

    def _row(self, old: list[Row], new: list[Row]) -> Iterator[Change]:
        row, before, after = new[-1], _Side(self._old, old), _Side(self._new, new)
        comparable = bool(before.runs and after.runs)
        if whole := outcomes.of_row(old, new, comparable):
            if self._design is not Design.INTERLEAVED and not whole.finding.is_loss:
                whole.suspect = False  # more rounds would be the new side's alone
            yield whole
            if whole.finding.fails:
                return
        if not comparable:
            return
        is_headline = any(each.headline for each in (*old, *new))
        for name, metric in self._metrics[row.suite].items():
            role = Role.DETAIL if metric.role is Role.HEADLINE and not is_headline else metric.role
            if before.of(name) or after.of(name):
                change = Change(row.suite, row.allocator, row.params, metric=name, unit=metric.unit)
                self._metric(change, role, before, after)
                yield change

    def _metric(self, change: Change, role: Role, before: _Side, after: _Side) -> None:
        name, rule = str(change.metric), self._rule
        old, new = before.of(name), after.of(name)
        is_timed = change.unit == "seconds" and any(x.references[0] != 1 for x in (*old, *new))
        had, has = before.shares(name, is_timed), after.shares(name, is_timed)
        change.role = role
        is_due = is_timed or role is not Role.CONTEXT
        usual = 1 if is_due and max(had) == 1 else min(had)  # one old run's gap excuses none
        if min(has) < usual / 2 or not new:
            if usual > 0.5 or role is not Role.CONTEXT:
                change.finding = Finding.MISSING
                change.reason = "the new side has no figure for it in most processes of a run"
            return
        if is_due and min(has) < usual == 1:
            self._patchy.append(change)
        if not old or len({x.references[0] == 1 for x in (*old, *new) if all(x.values)}) > 1:
            if role is not Role.CONTEXT or change.unit == "seconds":
                change.finding = Finding.UNMATCHED
                change.reason = "the old side has no figure of its kind"
            return

        if is_timed and max(had) and max(has):
            old, new = ([each for each in side if any(each.values)] for side in (old, new))
        elif role is Role.CONTEXT and change.unit != "seconds":
            change.limit = rule.limit_for(role)
            amounts.judge_context(change, old, new)
            self._contexts.append(change)
            return
        elif change.unit == "bytes" or not all(all(each.values) for each in (*old, *new)):
            change.limit = rule.limit_for(Role.HEADLINE if change.unit == "bytes" else role)
            amounts.judge(change, old, new, rule.margin, before.of("peak_bytes"))
            return
        change.control = is_timed and self._changed.is_control(change)
        # A cache's hits follow only the CPU, and loosely. Other controls keep their limits.
        if change.control and role is Role.HEADLINE and self._changed.driver:
            change.role = Role.DETAIL
        change.limit = rule.limit_for(change.role, new[-1].cpu_exponent)
        self._timings.append(Timing(change, (old, new), (before.planned, after.planned)))


def _show_their_drift(old: Sequence[Run], new: Sequence[Run]) -> bool:
    """A few runs may all have met the host in one state, and none speaks for another card."""
    before, after = ({*filter(None, map(cards, side))} for side in (old, new))
    return len(old) + len(new) >= _RUNS_TO_SHOW_DRIFT and (not before or after <= before)


def _declared(runs: Sequence[Run]) -> dict[str, dict[str, Metric]]:
    """Each suite's metrics in any of the runs, with the strictest role that one gives them."""
    found: dict[str, dict[str, Metric]] = {}
    roles = list(Role)
    for run in runs:
        for suite, info in run.suites.items():
            own = found.setdefault(suite, {})
            for name, metric in info.metrics.items():
                own[name] = min(metric, own.get(name, metric), key=lambda m: roles.index(m.role))
    return found
