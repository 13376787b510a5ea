"""Rows that vary little get fewer rounds, and lose nothing of the verdict."""

import pytest
from commands import wait_for

from allocbench.errors import Refusal
from allocbench.runner.request import Request
from allocbench.store.history import History
from allocbench.verdict.comparison import compare
from allocbench.verdict.rule import Rule

WORK = ["-stransfers:max_bytes=4KiB", "-acuda-malloc", "--rounds=4", "--steady-rounds=2"]


def rounds_of(entry):
    rows = entry.load().rows
    return {row.suite: sorted(sample.round for sample in row.samples) for row in rows}


def test_they_are_spread_over_the_run_and_are_no_damage(cli, here):
    cli("run", *WORK, "-schurn:pattern=small", *cli.driver(devices=1))
    entry = History(cli.results).find(None)
    assert rounds_of(entry) == {"transfers": [0, 2], "churn": [0, 1, 2, 3]}
    for run in (entry.load(), entry.load_summary()):
        assert not compare([run], [run], Rule()).doubts
    assert "2 rounds" in here("show").stdout
    run = entry.load()
    del run.rows[0].samples[0]
    assert "samples are missing" in compare([run], [run], Rule()).doubts[0]


def test_a_suspect_gets_every_round(cli):
    slow = cli.driver("b", "590.1", devices=1, slow="cuEventRecord:500")
    cli("run", *WORK, *cli.driver("a", devices=1), *slow, expect=1)
    for entry in History(cli.results).entries:
        assert rounds_of(entry) == {"transfers": list(range(16))}


@pytest.mark.parametrize(
    "sides", [{"drivers": ["a", "b"]}, {"pythons": ["a", "b"]}, {"old": "slab", "new": "vmm"}]
)
def test_a_verdict_between_sides_spares_no_row_unasked(sides):
    assert Request("standard").fewer_rounds == 3
    assert Request("standard", **sides).fewer_rounds is None


def test_the_number_is_checked():
    assert Request("standard", steady_rounds=4).fewer_rounds == 4
    assert Request("standard", steady_rounds=9).fewer_rounds is None
    with pytest.raises(Refusal, match="steady_rounds must be a whole number from 2 to 1000"):
        Request(steady_rounds=1).check()


def planned(cli, *options):
    """Each row of a profile's plan, which is on disk before its first sample."""
    process = cli.start("run", *options, *cli.driver(devices=1, memory=64 << 30))
    try:
        wait_for(lambda: list(cli.results.glob("*/*.jsonl")) or process.poll() is not None)
    finally:
        process.terminate()
        process.communicate()
    return {row.label: row.rounds for row in History(cli.results).find(None).load().rows}


def test_the_standard_profile_has_every_question_and_spends_its_rounds_on_the_noisy_ones(cli):
    rounds = planned(cli, "--profile=standard")
    noisy = ["hot_load best-fit", "hot_load rmm-async", "replay best-fit"]
    noisy += ["churn rmm-async pattern=rmm", "overheads cuda-malloc work=start"]
    steady = ["hot_load torch-pinned", "hot_load host-pool", "hot_load cuda-malloc weights=ring"]
    steady += ["hot_swap best-fit service=large", "links pinned device=0", "replay cuda-malloc"]
    assert [rounds[label] for label in noisy + steady] == [None] * len(noisy) + [3] * len(steady)
    assert "replay rmm-pool:build=cpp" in rounds


def test_named_allocators_get_the_same_cases_and_named_rounds_hold_for_all(cli):
    options = ["--profile=standard", "-shot_load", "-acuda-malloc", "-apinned", "--rounds=8"]
    assert planned(cli, *options) == {"hot_load cuda-malloc": None, "hot_load pinned": None}
