"""`trial`'s choice, on made-up runs and a made-up clock."""

import random
from dataclasses import replace

import pytest

from allocators.sizes import GiB
from allocbench.advice.choosing import Goal
from allocbench.advice.recommendation import Provenance
from allocbench.advice.trial.answer import answer_from
from allocbench.advice.trial.contest import Contest
from allocbench.errors import Refusal
from allocbench.launch.candidates import tried
from allocbench.launch.deployment import PLAIN
from allocbench.launch.program import Program
from allocbench.launch.sampling import Inside, Outcome
from allocbench.store.run import Status


def answer(run, names, goal=Goal.LATENCY, budget=300):
    """`run(name)` gives an outcome, and the peak that only our library would see."""
    now = [0.0]

    def take(candidate, most_seconds, watched):
        outcome, peak = run(candidate.allocator)
        if outcome.elapsed > most_seconds:
            outcome = Outcome(most_seconds, status=Status.TIMED_OUT, reason="it hung")
        now[0] += outcome.elapsed
        inside = Inside(1, 0, 0, peak, frozenset(), None, None)
        return replace(outcome, inside=inside if watched else None)

    contest = Contest(Program(("true",)), goal, None, budget, None, take, clock=lambda: now[0])
    contest.open()
    contest.run([tried(f"{name}: A=1") for name in names])
    assert now[0] <= budget
    return answer_from(contest, PLAIN, Provenance(*[None] * 5), True, "")


@pytest.fixture(autouse=True)
def seeded():
    state = random.getstate()
    random.seed(0)
    yield
    random.setstate(state)


def test_candidates_that_hang_leave_time_to_confirm_the_winner():
    def run(name):
        seconds = {"hangs": 1e9, "too": 1e9, "fast": 0.9}.get(name, 1)
        return Outcome(seconds, seconds, GiB), GiB

    for _ in range(20):
        assert answer(run, ["hangs", "too", "fast", "a", "b"], budget=22).choice.allocator == "fast"


@pytest.mark.parametrize("goal", Goal)
def test_a_noisy_peak_that_the_polls_miss_does_not_unseat_the_default(goal):
    def run(name):
        return Outcome(1, 1, GiB), int(GiB * random.uniform(2, 3))

    choices = [answer(run, "abc", goal).choice.allocator for _ in range(60)]
    assert choices.count("default") >= 57


def test_a_smaller_peak_that_the_polls_miss_still_wins():
    def run(name):
        return Outcome(1, 1, GiB), int(GiB * random.uniform(2, 2.1) * (1 if name == "b" else 2))

    assert answer(run, "abc", Goal.MEMORY).choice.allocator == "b"


def test_figures_in_different_units_are_not_compared():
    def run(name):
        return Outcome(1, 1, GiB, units={"p99": "us" if name == "a" else "ms"}), GiB

    with pytest.raises(Refusal, match="p99 has the unit 'ms' in one run and 'us' in another"):
        answer(run, "a")


def test_a_default_that_fails_in_the_last_stage_gives_no_gain():
    runs = iter(range(100))

    def run(name):
        status = Status.CRASHED if name == "default" and next(runs) > 3 else Status.OK
        return Outcome(1, 1 if name == "default" else 0.5, GiB, status=status), GiB

    found = answer(run, "a")
    assert (found.gain, found.default_is_as_good) == (None, False)
    assert "too few fresh runs" in found.notes[0]
    assert any("The default itself failed" in note for note in found.notes)
