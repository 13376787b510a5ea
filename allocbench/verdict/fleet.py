"""A fleet's verdict: each host against itself, and then the hosts of each GPU model together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance

from scipy.special import bdtrc

from allocbench.store.run import Role
from allocbench.verdict.comparison import Absence, Comparison, Verdict, of_fleet, worst
from allocbench.verdict.findings import Change, Finding, worst_first
from allocbench.verdict.rule import Rule
from allocbench.verdict.shifts import LEAST_DRIFT, Shift, holm

NO_GPU = "no GPU"
_FEWEST_TO_FAIL, _FEWEST_TO_CLEAR = 3, 5
"""How many hosts it takes to fail a metric together, and to speak for one that is too noisy."""
_BOUND_P = 0.025


def model_of(comparison: Comparison) -> str:
    return comparison.new[-1].gpu or NO_GPU


@dataclass(frozen=True)
class FleetVerdict:
    comparisons: Sequence[Comparison]
    not_compared: dict[str, Absence]
    required_share: float = 0
    """The share of the hosts that a pass must have compared."""

    @property
    def host_count(self) -> int:
        return len(self.comparisons) + len(self.not_compared)

    @property
    def is_short_of_hosts(self) -> bool:
        return len(self.comparisons) / self.host_count < self.required_share - 1e-9

    @property
    def uncovered_models(self) -> list[str]:
        models = {why.gpu for why in self.not_compared.values() if why.gpu}
        return sorted(models - {*map(model_of, self.comparisons)})

    @property
    def verdict(self) -> Verdict:
        gaps = [Verdict.INCONCLUSIVE] * bool(self.is_short_of_hosts or self.uncovered_models)
        return worst([of_fleet(self.comparisons, self.not_compared), *gaps])

    def by_gpu_model(self) -> dict[str, Verdict]:
        pairs = [(model_of(each), each.verdict) for each in self.comparisons]
        pairs += [(why.gpu, why.verdict) for why in self.not_compared.values() if why.gpu]
        pairs += [(model, Verdict.INCONCLUSIVE) for model in self.uncovered_models]
        return {model: worst(v for m, v in pairs if m == model) for model, _ in sorted(pairs)}


def may_be_chance(failed: int, hosts: int, alpha: float) -> bool:
    """Whether that many of a fleet's hosts could fail with nothing wrong."""
    return bool(bdtrc(failed - 1, hosts, alpha) > alpha)


def _together(shifts: Sequence[Shift]) -> Shift:
    """Returns the hosts' mean shift, with the host as the unit.

    Hosts that agree more closely than their own errors allow must share those errors, and count
    as fewer. No number of hosts averages out the least drift, as they share their nights.
    """
    count, spread = len(shifts), variance(shift.size for shift in shifts)
    own = fmean(shift.error**2 for shift in shifts)
    worth = 1 + (count - 1) * min(1, spread / own if own else 1) ** 2
    error = math.sqrt(max(spread / count, own / worth) + LEAST_DRIFT**2)
    freedom = count - 1 + (fmean(shift.freedom for shift in shifts) if spread <= own else 0)
    size, _, _, below, above, unseen, _ = map(fmean, zip(*shifts, strict=True))
    return Shift(size, error, freedom, below, above, unseen / math.sqrt(worth))


class _Metric:
    """One metric on the hosts of one GPU model."""

    def __init__(self, changes: list[Change], rule: Rule) -> None:
        self._hosts = [(change, change.shift) for change in changes if change.shift]
        self._limit = changes[0].limit or 0
        self._margin = max(rule.margin, self._limit if changes[0].role is Role.CONTEXT else 0)
        self._shift = _together([shift for _, shift in self._hosts])
        self._past = [
            change
            for change, shift in self._hosts
            if (change.change or 0) > self._limit and shift.p_value(self._margin) < _BOUND_P
        ]
        self.p_values = (
            self._shift.p_value(self._margin),
            float(bdtrc(len(self._past) - 1, len(changes), _BOUND_P))
            if len(self._past) >= _FEWEST_TO_FAIL
            else 1,
        )
        """For a slowdown of the hosts as a whole, and for a large one on some of them."""

    def revised(self, on_all: bool, on_some: bool) -> Iterator[tuple[Change, Change]]:
        """Yields each host's change that the others overrule, with what it becomes."""
        mean, count = math.expm1(self._shift.size), len(self._hosts)
        together = f"{mean:+.0%} over {count} hosts with this GPU"
        if on_all or on_some:
            slower = [change for change, _ in self._hosts if (change.change or 0) > self._margin]
            reason = together if on_all else f"past its limit on {len(self._past)} hosts"
            for change in slower if on_all else self._past:
                if not change.finding.fails:
                    yield change, replace(change, finding=Finding.WORSE, reason=reason)
        elif count >= _FEWEST_TO_CLEAR and self._shift.bounds[1] < math.log1p(self._limit):
            for change, shift in self._hosts:
                # A host that is really past its limit may well measure a little under it.
                clear = (
                    change.high is not None
                    and shift.size + shift.above < math.log1p(self._limit) / 2
                )
                if change.is_noisy and clear:
                    yield change, replace(change, finding=Finding.SAME, reason=together)


def pooled(comparisons: Sequence[Comparison], rule: Rule) -> list[Comparison]:
    """Returns the hosts' comparisons as they stand in the light of the others with their GPU."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for comparison in (each for each in comparisons if not each.void):
        for change in comparison.changes:
            if change.shift and not change.control:
                groups.setdefault((model_of(comparison), change.subject), []).append(change)
    metrics = [_Metric(each, rule) for each in groups.values() if len(each) >= _FEWEST_TO_FAIL]
    rejected = holm([p for metric in metrics for p in metric.p_values], rule.alpha)
    revised = {
        id(change): after
        for metric, on_all, on_some in zip(metrics, rejected[::2], rejected[1::2], strict=True)
        for change, after in metric.revised(on_all, on_some)
    }

    def updated(comparison: Comparison) -> Comparison:
        own = [revised[id(change)] for change in comparison.changes if id(change) in revised]
        failed_alone = any(change.finding.fails for change in comparison.changes)
        if not own or (failed_alone and not any(change.finding.fails for change in own)):
            return comparison
        changes = sorted((revised.get(id(c), c) for c in comparison.changes), key=worst_first)
        return replace(comparison, changes=changes).concluded()

    return [*map(updated, comparisons)]
