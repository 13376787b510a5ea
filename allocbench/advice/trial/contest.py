"""Spends a budget of time: each candidate once, the best few again, and the winner afresh.

The samples that made a winner would flatter it, so only the last stage decides. Its number of
rounds is fixed before it starts, as stopping at a good moment would flatter it too.
"""

import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from allocators.sizes import format_size
from allocbench.advice.choosing import Candidate, Goal, in_order
from allocbench.errors import Refusal
from allocbench.launch.candidates import DEFAULT, NO_GPU, check_default, other_output, other_unit
from allocbench.launch.deployment import Deployment
from allocbench.launch.program import Program
from allocbench.launch.sampling import Outcome
from allocbench.runner.schedule import Step
from allocbench.store.run import Status
from allocbench.text.units import figure

FINALISTS, NARROWING_ROUNDS = 3, 3
FEWEST_PAIRS, STEADY_PAIRS, MOST_PAIRS = 3, 6, 12
_STEADY_RANGE = 1.05  # repeated figures that lie this close need few pairs
_HOPELESS = 1.5  # times the best candidate's cost
_FEWEST_RUNS = 2 + 1 + 2 * FEWEST_PAIRS
_ALLOWANCE = 1.1  # a run may take this much longer than the earlier ones
_UNSEEN_PEAK = 1.02  # past this, the polls have missed a peak that our library saw

Take = Callable[[Deployment, float, bool], Outcome]
"""Runs a candidate for at most that many seconds, watched or not."""


class _OutOfTime(Exception):
    pass


@dataclass
class Contest:
    program: Program
    goal: Goal
    memory_limit_bytes: int | None
    budget_seconds: float
    timeout_seconds: float | None
    take: Take
    watch: Callable[[Step], None] = lambda step: None
    clock: Callable[[], float] = time.monotonic
    began: float = 0
    """When the budget began, by the clock."""
    candidates: list[Deployment] = field(default_factory=list)
    outcomes: dict[str, list[Outcome]] = field(default_factory=dict)
    challenger: str | None = None
    fresh: dict[str, list[Outcome]] = field(default_factory=dict)
    """The last stage's samples of the challenger and the default."""
    _round: int = 0

    def open(self) -> Outcome:
        """Runs the program as it is, and returns the run in which our library watched it."""
        for runs_to_come in (4, _FEWEST_RUNS - 2):  # the first may be slow from cold caches
            watched, left = not self.outcomes, max(self._left, 0)
            self._show(DEFAULT, left)
            outcome = self._take(DEFAULT, most := min(left, self.timeout_seconds or left), watched)
            if outcome.status is Status.TIMED_OUT and most == left:
                raise Refusal(f"the --budget ran out in one run of the program: {outcome.reason}")
            check_default(self.program, outcome)
            self.outcomes.setdefault(DEFAULT.allocator, []).append(outcome)
            if self._left < runs_to_come * (one := self._seconds(DEFAULT)):
                enough = math.ceil(one * _FEWEST_RUNS * 1.25 + 2)
                raise Refusal(
                    f"one run takes {figure(one, 'seconds')} and a comparison needs "
                    f"{_FEWEST_RUNS}, so give a --budget of at least {enough}s"
                )
        return self.outcomes[DEFAULT.allocator][0]

    def run(self, candidates: Sequence[Deployment]) -> None:
        """The first candidates are kept if there is no time for all."""
        self.candidates, one = list(candidates), self._seconds(DEFAULT)
        reserve = 2 * FEWEST_PAIRS * one * _ALLOWANCE
        try:
            self._take_round(candidates[: max(1, int((self._left - reserve) / one))], reserve, True)
            reserve = max(reserve, min(self._left * 0.6, 2 * MOST_PAIRS * one * _ALLOWANCE))
            for _ in range(NARROWING_ROUNDS):
                if len(finalists := self._finalists()) > 1 or self._round < 2:
                    self._take_round(finalists if self._fits(finalists, reserve) else (), reserve)
            while finalists := self._finalists():
                self._confirm(finalists[0])
                if not self.why_ruled_out(finalists[0].allocator):
                    break
        except _OutOfTime:
            pass

    @property
    def agrees_with_itself(self) -> bool:
        return len({each.captured for each in self._good(self.outcomes[DEFAULT.allocator])}) == 1

    def why_ruled_out(self, name: str) -> tuple[str, str] | None:
        """Returns a status and its reason. They can change, as when the default disagrees later."""
        outcomes, default = self.outcomes.get(name), self.outcomes[DEFAULT.allocator][0]
        if not outcomes:
            return "not-tried", "there was no time left for it"
        for each in outcomes if name != DEFAULT.allocator else ():
            if each.status is not Status.OK:
                return each.status.value, str(each.reason)
            if each.inside and each.inside.not_on:
                return "not-in-effect", f"it did not take effect: {each.inside.not_on}"
            if each.used_no_gpu:
                return "not-in-effect", NO_GPU
            if self.agrees_with_itself and (change := other_output(each, default)):
                return Status.WRONG_DATA.value, f"it changed the output: {change}"
        peak, limit = self.figures(name).peak_bytes, self.memory_limit_bytes
        if limit and peak > limit:
            return (
                "over-limit",
                f"it took {format_size(peak)}, over the limit of {format_size(limit)}",
            )
        return None

    def counted(self, name: str) -> list[Outcome]:
        """The samples that stand for a candidate: fresh ones, or else those with no library in."""
        good = self._good(self.fresh.get(name, ())) or self._good(self.outcomes[name])
        return [each for each in good if not each.inside] or good

    def figures(self, name: str, outcomes: Sequence[Outcome] = ()) -> Candidate:
        """Its `times` are the deciding figure, turned so that lower is better."""
        first, outcomes = self.outcomes[name][0], outcomes or self._good(self.outcomes[name])
        peaks: list[float] = [
            max(each.peak_bytes, _unseen_peak(each if each.inside else first), 1)
            for each in outcomes
        ]
        return Candidate(name, [*map(self._deciding, outcomes)], peaks, time_weight=1)

    @property
    def pairs(self) -> int:
        """How many fresh samples the challenger and the default both have."""
        return min((len(self._good(each)) for each in self.fresh.values()), default=0)

    @property
    def polls_miss_a_peak(self) -> bool:
        """Only a watched run then shows the peak of the challenger, or of the default."""
        return any(_unseen_peak(self.outcomes[name][0]) for name in self.fresh)

    def _take(self, candidate: Deployment, most_seconds: float, watched: bool) -> Outcome:
        outcome = self.take(candidate, most_seconds, watched)
        if cause := other_unit(outcome, self.outcomes.get(DEFAULT.allocator, [outcome])[0]):
            raise Refusal(cause)
        return outcome

    def _deciding(self, outcome: Outcome) -> float:
        if not self.program.metrics:
            return outcome.seconds
        value = outcome.metrics[(metric := self.program.metrics[0]).name]
        return 1 / value if metric.higher_is_better else value

    @staticmethod
    def _good(outcomes: Iterable[Outcome]) -> list[Outcome]:
        return [each for each in outcomes if each.status is Status.OK]

    @property
    def _left(self) -> float:
        return self.began + self.budget_seconds - self.clock()

    def _seconds(self, candidate: Deployment) -> float:
        runs = self._good(
            self.outcomes.get(candidate.allocator) or self.outcomes[DEFAULT.allocator]
        )
        return median([each.elapsed for each in runs[1:] or runs])

    def _fits(self, candidates: Iterable[Deployment], reserve: float) -> bool:
        return sum(map(self._seconds, candidates)) * _ALLOWANCE + reserve <= self._left

    def _finalists(self) -> list[Deployment]:
        left = {c.allocator: c for c in self.candidates if not self.why_ruled_out(c.allocator)}
        ordered = in_order([self.figures(name, self.counted(name)) for name in left], self.goal)
        costs = [geometric_mean(each.costs(self.goal)) for each in ordered]
        hopeful = (
            c for c, cost in zip(ordered, costs, strict=True) if cost <= costs[0] * _HOPELESS
        )
        return [left[each.allocator] for each in hopeful][:FINALISTS]

    def _confirm(self, challenger: Deployment) -> None:
        pair = (challenger, DEFAULT)
        earlier = [self.figures(each.allocator) for each in pair]
        lists = [values for each in earlier for values in (each.times, each.peaks)]
        is_steady = all(len(each) > 1 and max(each) < min(each) * _STEADY_RANGE for each in lists)
        affordable = int(self._left / sum(map(self._seconds, pair)) / _ALLOWANCE)
        rounds = min(max(affordable, FEWEST_PAIRS), STEADY_PAIRS if is_steady else MOST_PAIRS)
        self.challenger, self.fresh = challenger.allocator, {each.allocator: [] for each in pair}
        watched = self.polls_miss_a_peak and self.goal is not Goal.LATENCY
        for to_come in range(rounds, 0, -1):
            if not self.why_ruled_out(challenger.allocator):
                self._take_round(pair, 0, watched, to_come)
        if self.why_ruled_out(challenger.allocator):
            self.challenger, self.fresh = None, {}

    def _take_round(
        self,
        candidates: Sequence[Deployment],
        reserve: float,
        watched: bool = False,
        pairs_to_come: int = 0,
    ) -> None:
        self._round += 1
        for turn, each in enumerate(order := random.sample(list(candidates), len(candidates)), 1):
            usual = max(self._seconds(each), self._seconds(DEFAULT))
            if self._left < self._seconds(each):
                raise _OutOfTime
            hang = self.timeout_seconds or max(5 * usual, usual + 10)
            spare = self._left - reserve - sum(map(self._seconds, order[turn:])) * _ALLOWANCE
            allowed = min(hang, max(spare / 2, 2 * usual + 1), self._left)  # others may hang too
            pairs = pairs_to_come or MOST_PAIRS + len(candidates) + NARROWING_ROUNDS
            self._show(each, min(self._left, 2 * pairs * usual))
            outcome = self._take(each, allowed, watched)
            if outcome.status is Status.TIMED_OUT and allowed < min(hang, 2 * usual):
                raise _OutOfTime  # which says nothing of the candidate
            self.outcomes.setdefault(each.allocator, []).append(outcome)
            if pairs_to_come:
                self.fresh[each.allocator].append(outcome)

    def _show(self, candidate: Deployment, seconds_left: float) -> None:
        done = sum(map(len, self.outcomes.values()))
        to_come = math.ceil(seconds_left / self._seconds(DEFAULT)) if done else _FEWEST_RUNS
        self.watch(Step(self._round, candidate.allocator, done, done + to_come, seconds_left))


def _unseen_peak(outcome: Outcome) -> int:
    """Returns the peak that our library saw if the polls missed it, and otherwise 0."""
    inside = outcome.inside.peak_bytes if outcome.inside else 0
    return inside if inside > outcome.peak_bytes * _UNSEEN_PEAK else 0
