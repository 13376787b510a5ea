"""Rows that vary little get fewer rounds, and lose nothing of the verdict."""

import pytest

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


def test_the_number_is_checked():
    assert Request("standard", steady_rounds=4).fewer_rounds == 4
    assert Request("standard", steady_rounds=9).fewer_rounds is None
    with pytest.raises(Refusal, match="steady_rounds must be a whole number from 2 to 1000"):
        Request(steady_rounds=1).check()
