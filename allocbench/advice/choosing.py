"""Which allocator serves a goal best, and whether it really beats the default."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import geometric_mean

from allocbench.results import call_paths
from allocbench.results.ranking import TIE_MARGIN, usual_reference
from allocbench.results.statistics import Estimate, ratio_interval
from allocbench.store.run import Row, Status

BYTES_MARGIN = 0.02
FIRST_PASS_MARGIN = 0.25
"""Cold times differ by up to this much between processes."""
STUTTER_RATIO = 1.2


class Goal(StrEnum):
    LATENCY = "latency"
    MEMORY = "memory"
    BALANCED = "balanced"

    def cost(self, seconds: float, nbytes: float) -> float:
        """Allocators' times differ by factors of a hundred, and their peaks by tens of percent, so
        `balanced` trades half the time for 7% more memory."""
        if self is Goal.BALANCED:
            return float(nbytes * seconds**0.1)
        return seconds if self is Goal.LATENCY else nbytes

    @property
    def margin(self) -> float:
        return TIE_MARGIN if self is Goal.LATENCY else BYTES_MARGIN


@dataclass(frozen=True)
class Candidate:
    """One allocator's figures, with one value for each process."""

    allocator: str
    times: list[float]
    peaks: list[float]
    first_passes: list[float] = field(default_factory=list)
    request_p99s: list[float] = field(default_factory=list)
    calls: int = 0
    """The allocator's calls in each of the times."""
    flattered: bool = False
    """The suite leaves out what would make it slow."""

    @property
    def seconds(self) -> float:
        return geometric_mean(self.times)

    @property
    def peak_bytes(self) -> int:
        return int(max(self.peaks))

    def costs(self, goal: Goal) -> list[float]:
        return [goal.cost(*pair) for pair in zip(self.times, self.peaks, strict=True)]


def trials(rows: Sequence[Row], metric: str, rounds: range | None = None) -> list[Candidate]:
    """Of the rows that have never failed, from those rounds or from all.

    Beside an allocator that was called through Python, one that was called natively is charged what
    Python adds to a call, so that it can't win by how it was measured.
    """
    reference, found = usual_reference(rows), []
    for row in rows:
        samples = [each for each in row.samples if rounds is None or each.round in rounds]
        values = replace(row, samples=samples).values() if row.status is Status.OK else {}
        if not values.keys() >= {metric, "peak_bytes"}:
            continue
        figures = {name: [each.at(reference) for each in values[name]] for name in values}
        calls, charge = row.notes.get("calls", 0), call_paths.allowance(row, rows)
        times = [seconds + charge for seconds in figures[metric]]
        peaks = [max(1, nbytes) for nbytes in figures["peak_bytes"]]
        first_passes, request_p99s = figures.get("first_pass", []), figures.get("request_p99", [])
        found.append(Candidate(row.allocator, times, peaks, first_passes, request_p99s, calls))
    return found


def stutters(trial: Candidate, among: Sequence[Candidate]) -> bool:
    """Requests beside its swaps are surely slower than beside another's."""
    return any(
        ratio_interval(trial.request_p99s, other.request_p99s).low > STUTTER_RATIO
        for other in among
        if trial.request_p99s and other.request_p99s
    )


def in_order(candidates: Sequence[Candidate], goal: Goal) -> list[Candidate]:
    """Best first. The flattered come last; so do those that make requests stutter, unless the goal
    is memory."""
    late = [
        trial
        for trial in candidates
        if trial.flattered or (goal is not Goal.MEMORY and stutters(trial, candidates))
    ]
    ordered = []
    for left in ([t for t in candidates if t not in late], late):
        while left:
            ordered.append(_best(left, goal))
            left.remove(ordered[-1])
    return ordered


def _best(candidates: list[Candidate], goal: Goal) -> Candidate:
    """Ties on the goal are settled by time, by memory, by the first pass, and then by order."""
    criteria: list[tuple[Callable[[Candidate], float], float]] = [
        (lambda trial: geometric_mean(trial.costs(goal)), goal.margin),
        (lambda trial: trial.seconds, TIE_MARGIN),
        (lambda trial: trial.peak_bytes, BYTES_MARGIN),
        (lambda trial: geometric_mean(trial.first_passes or [1]), FIRST_PASS_MARGIN),
    ]
    for figure, margin in criteria:
        least = min(map(figure, candidates))
        candidates = [trial for trial in candidates if figure(trial) <= least * (1 + margin)]
    return candidates[0]


def beats(trial: Candidate, default: Candidate, goal: Goal) -> bool:
    """It is surely better for the goal; or as good for that, and surely better otherwise."""

    def surely_less(ratio: Estimate, margin: float) -> bool:
        return ratio.high < 1 and ratio.value < 1 / (1 + margin)

    pair = (trial, default)
    if goal is not Goal.MEMORY and any(stutters(each, pair) for each in pair):
        return stutters(default, pair)
    cost = ratio_interval(trial.costs(goal), default.costs(goal))
    return surely_less(cost, goal.margin) or (
        cost.value <= 1 + goal.margin
        and (
            surely_less(ratio_interval(trial.times, default.times), TIE_MARGIN)
            or trial.peak_bytes * (1 + BYTES_MARGIN) < default.peak_bytes
        )
    )


def is_unresolved(trial: Candidate, default: Candidate, goal: Goal) -> bool:
    """It looks better for the goal, but the samples are too few or too noisy to be sure."""
    cost = ratio_interval(trial.costs(goal), default.costs(goal))
    return cost.value < 1 / (1 + goal.margin) and cost.high >= 1


def is_dominated(trial: Candidate, among: Iterable[Candidate]) -> bool:
    """Another is both faster and no larger."""
    return any(t.seconds < trial.seconds and t.peak_bytes <= trial.peak_bytes for t in among)
