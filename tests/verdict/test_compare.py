"""`compare` and `accept`, on stored runs with figures that the tests choose."""

import pytest
from made_up import make_run, store

from allocbench.nightly import baselines, upkeep
from allocbench.store.history import History
from allocbench.verdict.comparing import compare_stored

SLOW = {("pool", "warm_load"): 1.4}


def upgrade(results, host, factors=None, **facts):
    for days_ago in (9, 8, 7, 6):
        store(results, make_run(host=host, driver="570.86", days_ago=days_ago, **facts))
    for days_ago in (2, 1):
        store(results, make_run(host=host, factors=factors, days_ago=days_ago, **facts))


def test_a_host_is_compared_with_itself_before_an_upgrade(here):
    upgrade(here.results, "alpha", SLOW)
    store(here.results, make_run(disturbed="pid 7"))
    store(here.results, make_run(profile="quick"))
    store(here.results, make_run(user_mode_only=True))
    result = here.json("compare", "alpha@570", "alpha@580", expect=1)
    assert (result["verdict"], len(result["old"]), len(result["new"])) == ("fail", 4, 2)
    worst = result["changes"][0]
    assert (worst["allocator"], worst["metric"], worst["finding"]) == ("pool", "warm_load", "worse")
    assert worst["low"] < 0.4 < worst["high"]
    assert here.json("compare", "alpha@580", "alpha@570")["verdict"] == "pass"


@pytest.mark.parametrize("form", ["--all", "--json"])
def test_a_reader_who_leaves_does_not_change_the_verdict(cli, form):
    upgrade(cli.results, "alpha", SLOW)
    for sides, code in (("alpha@580", "alpha@570"), 0), (("alpha@570", "alpha@580"), 1):
        with cli.start("compare", *sides, form) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == ("", code)


def test_a_verdict_that_cannot_be_written_is_not_a_pass(cli):
    upgrade(cli.results, "alpha")
    with (
        open("/dev/full", "w") as full,
        cli.start("compare", "alpha@570", "alpha@580", stdout=full) as process,
    ):
        assert process.wait() == 2
        assert "can't write the output: No space left" in process.stderr.read()


def test_a_fleet_gets_a_verdict_for_each_gpu_model(here):
    upgrade(here.results, "a1", gpu="Made-up A")
    upgrade(here.results, "a2", gpu="Made-up A")
    upgrade(here.results, "b1", SLOW, gpu="Made-up B")
    store(here.results, make_run(host="late", driver="570.86", gpu="Made-up A"))
    result = here.json("compare", "570", "580", expect=1)
    assert result["gpu_models"] == {"Made-up A": "pass", "Made-up B": "fail"}
    assert result["not_compared"] == {"late": "it has no run on 580"}
    assert result["changes"][0]["host"] == "b1"
    assert compare_stored("570", "580", here.results).to_dict() == result
    assert "PASS: 2 hosts" in here("compare", "570", "580", "--hosts", "a*").stdout


def test_two_runs_on_other_hardware_are_inconclusive(here):
    old, new = make_run(), make_run(gpu="Another GPU")
    paths = [store(here.results, run) for run in (old, new)]
    result = here.json("compare", old.facts.id[:8], paths[1], expect=3)
    assert [(each["what"], each["new"]) for each in result["differences"]] == [
        ("GPU", "Another GPU")
    ]
    assert "drift between runs is unknown" in result["remarks"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["alpha", "alpha"], "name the same runs"),
        (["alpha@580", "alpha@999"], "unknown driver '999' on alpha"),
        (["550", "580"], "the drivers in results are: 580.1"),
        (["a", "b", "--margin", "0.05"], "not a percentage"),
        (["a", "b", "--json", "--markdown"], "can't be given together"),
    ],
)
def test_bad_usage(here, arguments, message):
    store(here.results, make_run())
    assert message in here.refusal("compare", *arguments)


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"profile": "quick"}, "quick run"),
        ({"disturbed": "pid 7"}, "pid 7"),
        ({"complete": False}, "incomplete"),
    ],
)
def test_an_unsound_run_cannot_be_accepted(here, facts, message):
    store(here.results, make_run(**facts))
    assert message in here.refusal("accept", "alpha")
    assert baselines.current(History(here.results), "alpha") == []


def test_pruning_spares_baselines_the_latest_run_and_other_hosts(tmp_path):
    runs = [make_run(days_ago=days) for days in (90, 80, 70, 60, 5)] + [
        make_run(host="beta", days_ago=99)
    ]
    paths = [store(tmp_path, run) for run in runs]
    history = History(tmp_path)
    for run in (runs[0], runs[2]):
        upkeep.accept(history.find(run.facts.id))
    assert [entry.path for entry in baselines.current(history, "alpha")] == [paths[2]]
    assert upkeep.prune(history, "alpha", 30) == 2
    assert upkeep.prune(History(tmp_path), "alpha", 0) == 0
    assert [path.exists() for path in paths] == [True, False, True, False, True, True]
    assert len(list(tmp_path.glob("*/*.summary"))) == 4
