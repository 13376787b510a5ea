"""Puts the allocators of each case in order, and says which gaps are real."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from statistics import geometric_mean, median

from allocators import Memory
from allocbench.results import call_paths
from allocbench.results.statistics import ratio_interval
from allocbench.store.run import Row, Run, Status, case_label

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
    """The ranked metric, as it would be at the run's usual CPU speed."""
    ratio: float | None
    """To the baseline's score; to that of its first case, where it has several in the ranking."""


@dataclass(frozen=True)
class Ranking:
    suite: str
    case: str
    metric: str
    headline: bool
    host_only: bool
    """Memory that kernels can't use does another job, and is ranked apart."""
    standings: list[Standing]


def usual_reference(rows: Iterable[Row]) -> float:
    references = [
        value.reference
        for row in rows
        for sample in row.samples
        for value in sample.metrics.values()
        if value.reference != 1
    ]
    return median(references) if references else 1.0


def rankings(run: Run) -> list[Ranking]:
    groups: dict[tuple[str, str, str, bool], list[Row]] = {}
    for row in run.rows:
        if row.status is Status.OK:
            found = row.values()
            metric = next((name for name in run.suites[row.suite].ranked_by if name in found), None)
            if metric:
                host_only = row.memory in (Memory.PINNED, Memory.PAGEABLE)
                across = run.suites[row.suite].ranked_across
                case = case_label({k: v for k, v in row.params.items() if k not in across})
                groups.setdefault((row.suite, case, metric, host_only), []).append(row)
    reference = usual_reference(run.rows)
    return [
        Ranking(suite, case, metric, rows[0].headline, host_only, rank(rows, metric, reference))
        for (suite, case, metric, host_only), rows in groups.items()
    ]


def rank(rows: list[Row], metric: str, reference: float) -> list[Standing]:
    scored = [
        (row, [max(value.at(reference), _FLOOR) for value in row.values()[metric]]) for row in rows
    ]
    baseline = next((geometric_mean(s) for row, s in scored if row.allocator == BASELINE), None)
    scored.sort(key=lambda entry: geometric_mean(entry[1]))
    standings: list[Standing] = []
    leader = 0
    for position, (row, scores) in enumerate(scored):
        gap = _gap(*scored[leader], row, scores) if position else Gap.CLEAR
        if gap is Gap.CLEAR:
            leader = position
        score = geometric_mean(scores)
        standings.append(Standing(row, leader + 1, gap, score, baseline and score / baseline))
    return standings


def _gap(leader: Row, leading: list[float], row: Row, scores: list[float]) -> Gap:
    allowance = max(call_paths.allowance(each, [leader, row]) for each in (leader, row))
    if allowance and geometric_mean(scores) - geometric_mean(leading) < allowance:
        return Gap.TIE
    ratio = ratio_interval(scores, leading)
    if ratio.high < 1 + TIE_MARGIN:
        return Gap.TIE
    return Gap.CLEAR if ratio.low > 1 else Gap.UNRESOLVED
