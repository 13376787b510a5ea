"""Puts the allocators of each case in order, and says which gaps are real."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import geometric_mean, median

from allocators import Memory
from allocbench.results import call_paths, figures
from allocbench.results.statistics import ratio_interval
from allocbench.store.run import PROGRAM, Row, Run, Status, case_label

BASELINE = "cuda-malloc"
TIE_MARGIN = 0.05
_FLOOR = 1e-12  # so that a figure of zero has a logarithm


class Gap(StrEnum):
    """To the first allocator of the place above, or of the same place."""

    CLEAR = ""
    TIE = "tie"
    UNRESOLVED = "unresolved"


@dataclass(frozen=True)
class Standing:
    row: Row
    place: int
    gap: Gap
    score: float
    """The ranked metric's figure."""


@dataclass(frozen=True)
class Ranking:
    suite: str
    case: str
    metric: str
    headline: bool
    host_only: bool
    """Memory that kernels can't use does another job, and is ranked apart."""
    standings: list[Standing]
    speed: float
    """The CPU reference's seconds, to which its times are adjusted."""
    baseline: Row | None
    """What a program has if nothing is changed; its first case, where it has several here."""

    @property
    def shown(self) -> str:
        """The metric to show. A user's own that is better when higher is ranked as `1/NAME`."""
        return self.metric.removeprefix("1/")

    def by(self, metric: str) -> "Ranking | None":
        """Ranks the same rows by another metric, if all have it."""
        rows = [each.row for each in self.standings]
        if not all(metric in row.values() for row in rows):
            return None
        return replace(self, metric=metric, standings=rank(rows, metric, self.speed))

    def ratio(self, standing: Standing) -> float | None:
        """A figure over the baseline's, as they are shown."""
        power = 1 if self.shown == self.metric else -1
        scores = (each.score for each in self.standings if each.row is self.baseline)
        return next(((standing.score / score) ** power for score in scores), None)


def usual_reference(rows: Iterable[Row]) -> float:
    references = [
        value.reference
        for row in rows
        for sample in row.samples
        for value in sample.metrics.values()
        if value.reference != 1
    ]
    return median(references) if references else 1.0


def rankings(run: Run, suite: str | None = None) -> list[Ranking]:
    groups: dict[tuple[str, str, str, bool], list[Row]] = {}
    for row in run.rows:
        if suite in (None, row.suite) and row.status is Status.OK:
            found = row.values()
            metric = next((name for name in run.suites[row.suite].ranked_by if name in found), None)
            if metric:
                host_only = row.memory in (Memory.PINNED, Memory.PAGEABLE)
                across = run.suites[row.suite].ranked_across
                case = case_label({k: v for k, v in row.params.items() if k not in across})
                groups.setdefault((row.suite, case, metric, host_only), []).append(row)
    speed, made = figures.usual_speed(run), []
    for (name, case, metric, host_only), rows in groups.items():
        usual = "default" if name == PROGRAM else BASELINE
        baseline = next((row for row in rows if row.allocator == usual), None)
        standings, headline = rank(rows, metric, speed), any(row.headline for row in rows)
        made.append(Ranking(name, case, metric, headline, host_only, standings, speed, baseline))
    return made


def rank(rows: list[Row], metric: str, reference: float) -> list[Standing]:
    """Orders rows by their figures. Whether a gap is real is judged on every process."""

    def score(row: Row) -> float:
        found = figures.estimate(row, metric, reference)
        return max(found.value if found else 0, _FLOOR)

    scored = [(row, each_process(row, metric, reference)) for row in sorted(rows, key=score)]
    standings: list[Standing] = []
    leader = 0
    for position, (row, scores) in enumerate(scored):
        gap = _gap(*scored[leader], row, scores) if position else Gap.CLEAR
        if gap is Gap.CLEAR:
            leader = position
        standings.append(Standing(row, leader + 1, gap, score(row)))
    return standings


def each_process(row: Row, metric: str, reference: float) -> list[float]:
    return [max(value.at(reference), _FLOOR) for value in row.values()[metric]]


def _gap(leader: Row, leading: list[float], row: Row, scores: list[float]) -> Gap:
    allowance = max(call_paths.allowance(each, [leader, row]) for each in (leader, row))
    if allowance and geometric_mean(scores) - geometric_mean(leading) < allowance:
        return Gap.TIE
    ratio = ratio_interval(scores, leading)
    if ratio.high < 1 + TIE_MARGIN:
        return Gap.TIE
    return Gap.CLEAR if ratio.low > 1 else Gap.UNRESOLVED
