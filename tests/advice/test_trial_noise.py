"""`trial`'s rule on resampled timings of the programs in examples/, from an H100."""

import csv
import random
from pathlib import Path

import pytest

from allocbench.advice.choosing import Goal
from allocbench.advice.recommendation import Provenance
from allocbench.advice.trial.answer import answer_from
from allocbench.advice.trial.contest import Contest
from allocbench.launch.candidates import tried
from allocbench.launch.deployment import PLAIN
from allocbench.launch.program import Program
from allocbench.launch.sampling import Outcome

DATA = Path(__file__).with_name("data")
TRIALS = 200
CASES = [("thrust_batches", "seconds"), ("thrust_batches", "batches"), ("swap_server", "p99")]


def choices(name, column, budget_runs, factors):
    """Each candidate's figure is a real one times its factor, and each run takes a second."""
    with (DATA / f"{name}.csv").open() as file:
        rows = [*csv.DictReader(file)]
    random.seed(1)
    now = [0]

    def take(candidate, most_seconds, watched):
        row, now[0] = random.choice(rows), now[0] + 1
        figure = float(row[column]) * factors.get(candidate.allocator, 1)
        return Outcome(1, 1, int(row.get("peak_bytes", 1)), {"figure": figure})

    program = Program.parse(["it"], ["figure=."])
    for _ in range(TRIALS):
        now[0] = 0
        contest = Contest(
            program, Goal.LATENCY, None, budget_runs, None, take, clock=lambda: now[0]
        )
        contest.open()
        contest.run([tried(f"{each}: A=1") for each in factors])
        assert now[0] <= budget_runs
        yield answer_from(
            contest, PLAIN, Provenance("", "", "", None, ""), True, ""
        ).choice.allocator


@pytest.mark.parametrize("budget_runs", [15, 300])
@pytest.mark.parametrize(("name", "column"), CASES)
def test_among_equals_the_default_stays_19_times_in_20(name, column, budget_runs):
    kept = [*choices(name, column, budget_runs, dict.fromkeys("abcde", 1))].count("default")
    print(f"kept in {kept} of {TRIALS}")
    assert kept >= TRIALS * 0.95


@pytest.mark.parametrize(("name", "column"), CASES)
def test_one_that_is_a_third_better_is_found(name, column):
    found = [*choices(name, column, 300, dict.fromkeys("abcd", 1) | {"e": 2 / 3})].count("e")
    print(f"found in {found} of {TRIALS}")
    assert found >= TRIALS * 0.8
