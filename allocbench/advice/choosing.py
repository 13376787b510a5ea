"""Which allocator serves a goal best, and whether it really beats the default."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import geometric_mean

from allocbench.results.ranking import TIE_MARGIN
from allocbench.results.statistics import Estimate, ratio_interval

BYTES_MARGIN = 0.02
FIRST_PASS_MARGIN = 0.25
"""Cold times differ by up to this much between processes."""
STUTTER_RATIO = 1.2
CALLS_WEIGHT = 0.1
"""Allocators' own times differ by factors of a hundred and their peaks by tens of percent, so for
those `balanced` trades half the time for 7% more memory."""


class Goal(StrEnum):
    LATENCY = "latency"
    MEMORY = "memory"
    BALANCED = "balanced"

    def cost(self, seconds: float, nbytes: float, time_weight: float = CALLS_WEIGHT) -> float:
        """Returns the figure to minimise."""
        if self is Goal.BALANCED:
            return float(nbytes * seconds**time_weight)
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
    flattered: bool = False
    """The suite leaves out what would make it slow."""
    time_weight: float = CALLS_WEIGHT
    """1 for a whole program's time, which `balanced` then weighs as it does memory."""

    @property
    def seconds(self) -> float:
        return geometric_mean(self.times)

    @property
    def peak_bytes(self) -> int:
        return int(max(self.peaks))

    def costs(self, goal: Goal) -> list[float]:
        pairs = zip(self.times, self.peaks, strict=True)
        return [goal.cost(*pair, self.time_weight) for pair in pairs]


def stutters(one: Candidate, among: Sequence[Candidate]) -> bool:
    """Whether requests beside its swaps are surely slower than beside another's."""
    return any(
        ratio_interval(one.request_p99s, other.request_p99s).low > STUTTER_RATIO
        for other in among
        if one.request_p99s and other.request_p99s
    )


def in_order(candidates: Sequence[Candidate], goal: Goal) -> list[Candidate]:
    """Orders candidates from best to worst. Those that the suite favours unfairly come last, and
    so do those that make requests stutter, unless the goal is memory."""
    late = [
        each
        for each in candidates
        if each.flattered or (goal is not Goal.MEMORY and stutters(each, candidates))
    ]
    ordered = []
    for left in ([t for t in candidates if t not in late], late):
        while left:
            ordered.append(_best(left, goal))
            left.remove(ordered[-1])
    return ordered


def _best(candidates: list[Candidate], goal: Goal) -> Candidate:
    """Picks the best for the goal. Time, memory, the first pass and then order settle ties."""
    criteria: list[tuple[Callable[[Candidate], float], float]] = [
        (lambda each: geometric_mean(each.costs(goal)), goal.margin),
        (lambda each: each.seconds, TIE_MARGIN),
        (lambda each: each.peak_bytes, BYTES_MARGIN),
        (lambda each: geometric_mean(each.first_passes or [1]), FIRST_PASS_MARGIN),
    ]
    for figure, margin in criteria:
        least = min(map(figure, candidates))
        candidates = [each for each in candidates if figure(each) <= least * (1 + margin)]
    return candidates[0]


def surely_less(ratio: Estimate, margin: float) -> bool:
    return ratio.high < 1 and ratio.value < 1 / (1 + margin)


def beats(challenger: Candidate, default: Candidate, goal: Goal) -> bool:
    """Whether it is surely better for the goal, or as good for that and surely better otherwise."""
    pair = (challenger, default)
    if goal is not Goal.MEMORY and any(stutters(each, pair) for each in pair):
        return stutters(default, pair)
    cost = ratio_interval(challenger.costs(goal), default.costs(goal))
    return surely_less(cost, goal.margin) or (
        cost.value <= 1 + goal.margin
        and (
            surely_less(ratio_interval(challenger.times, default.times), TIE_MARGIN)
            or challenger.peak_bytes * (1 + BYTES_MARGIN) < default.peak_bytes
        )
    )


def surely_beats(challenger: Candidate, default: Candidate, goal: Goal) -> bool:
    """As `beats`, for a program, whose peak is as noisy as its time. To win by the other figure,
    the challenger must also be surely within two margins for the goal."""
    cost = ratio_interval(challenger.costs(goal), default.costs(goal))
    return surely_less(cost, goal.margin) or (
        cost.value <= 1 + goal.margin
        and cost.high <= 1 + 2 * goal.margin
        and (
            surely_less(ratio_interval(challenger.times, default.times), TIE_MARGIN)
            or surely_less(ratio_interval(challenger.peaks, default.peaks), BYTES_MARGIN)
        )
    )


def is_unresolved(challenger: Candidate, default: Candidate, goal: Goal) -> bool:
    """Whether it looks better for the goal, on samples too few or too noisy to be sure."""
    cost = ratio_interval(challenger.costs(goal), default.costs(goal))
    return cost.value < 1 / (1 + goal.margin) and cost.high >= 1


def is_dominated(one: Candidate, among: Iterable[Candidate]) -> bool:
    """Whether another is both faster and no larger."""
    return any(c.seconds < one.seconds and c.peak_bytes <= one.peak_bytes for c in among)
