"""Which stored runs a verdict on HOST@DRIVER or on a fleet rests on."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
from made_up import make_run, store

from allocbench.errors import Refusal
from allocbench.report.suite_results import run_marks
from allocbench.store.history import History
from allocbench.store.nights import Night
from allocbench.store.run import Status
from allocbench.text.document import markdown
from allocbench.verdict import documents
from allocbench.verdict.changes import Design, Rule
from allocbench.verdict.comparing import Judgement, compare_fleet, compare_named
from allocbench.verdict.comparison import Verdict, of_fleet

SLOW = {("pool", "warm_load"): 10}
WRONG = {"pool": (Status.WRONG_DATA, [0])}


def pair(results, days_ago, factors=None, **both):
    both |= {"group": f"pair {days_ago}", "days_ago": days_ago}
    old = store(results, make_run(driver="570.1", **both))
    return old, store(results, make_run(factors=factors, **both))


def nights(results, *days, **options):
    return [store(results, make_run(days_ago=each, **options)) for each in days]


def judged(results):
    return compare_named(History(results), "alpha@570", "alpha@580", Rule())


def day(days_ago):
    return f"{datetime.now(UTC) - timedelta(days=days_ago):%Y-%m-%d}"


@pytest.mark.parametrize(("rounds", "verdict"), [(8, Verdict.FAIL), (3, Verdict.INCONCLUSIVE)])
def test_the_latest_pair_with_enough_rounds_is_used_whatever_its_profile(tmp_path, rounds, verdict):
    pair(tmp_path, 100)
    pair(tmp_path, 1, SLOW, profile="quick", rounds=rounds)
    comparison = judged(tmp_path)
    assert (comparison.verdict, comparison.design) == (verdict, Design.INTERLEAVED)
    assert ("is newer than those used" in documents.remarks(comparison)[-1]) == (rounds == 3)


@pytest.mark.parametrize("days", [[5], [9, 8, 7, 6, 5]])
def test_later_nights_go_before_a_pair(tmp_path, days):
    pair(tmp_path, 100)
    nights(tmp_path, *days, factors=SLOW)
    comparison = judged(tmp_path)
    assert (comparison.verdict, len(comparison.new)) == (Verdict.FAIL, len(days))
    text = markdown(documents.document(comparison))
    assert f"{day(100)}) → " in text
    assert f"{day(5)})\n" in text
    assert f"Left out: 1 other run on 580.1 ({day(100)})." in text
    assert documents.as_json(comparison)["left_out"] == {"old": 0, "new": 1}
    assert "1 left out" in markdown(Judgement([comparison], {}, is_fleet=True).document())


def test_later_nights_on_the_old_driver_do_not(tmp_path):
    pair(tmp_path, 10)
    nights(tmp_path, 3, 2, driver="570.1")
    assert judged(tmp_path).design is Design.INTERLEAVED


def test_one_later_run_is_too_weak_to_clear_a_pair_that_failed(tmp_path):
    pair(tmp_path, 10, {("pool", "startup"): 1.4})
    nights(tmp_path, 9, factors={("pool", "startup"): 1.4})
    assert judged(tmp_path).verdict is Verdict.FAIL
    nights(tmp_path, 5, 4, 3, 2, 1)
    assert judged(tmp_path).verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("odd", "verdict"),
    [
        ({"days_ago": 9}, Verdict.FAIL),
        ({"profile": "quick", "rounds": 3}, Verdict.FAIL),
        ({"complete": False}, Verdict.FAIL),
        ({"days_ago": 9, "environment": {"libraries": {"rmm-cu13": "1"}}}, Verdict.PASS),
        (
            {"days_ago": 9, "allocators": ["mine"], "failures": {"mine": WRONG["pool"]}},
            Verdict.PASS,
        ),
    ],
)
def test_wrong_data_fails_in_a_run_that_is_left_out(tmp_path, odd, verdict):
    nights(tmp_path, 21, 20, driver="570.1")
    nights(tmp_path, 6, 5, 4, 3, 2)
    store(tmp_path, make_run(**{"failures": WRONG} | odd))
    assert judged(tmp_path).verdict is verdict


def test_the_recorded_drivers_are_judged_on_their_interleaved_runs():
    history = History(Path(__file__).parents[2] / "results")
    comparison = compare_named(history, "reference-h200@580", "reference-h200@590", Rule())
    assert (comparison.verdict, comparison.design) == (Verdict.PASS, Design.INTERLEAVED)
    assert run_marks(comparison.old[0]) == []


def damage(path):
    """Past the first line, and keeping the size, so that its summary is trusted."""
    head, _, rest = path.read_bytes().partition(b"\n")
    path.write_bytes(head + b"\n" + b"\0" * len(rest))


def test_a_damaged_file_costs_only_its_own_host(cli):
    pair(cli.results, 3, SLOW, host="slow")
    pair(cli.results, 9, host="twice")
    pair(cli.results, 9, host="well")  # with four hosts, the work is shared among processes
    damaged = [pair(cli.results, 2, host=host)[1] for host in ("alpha", "twice")]
    for path in damaged:
        damage(path)
    done = cli("compare", "570", "580", expect=1)
    assert all(f"{path.name} is damaged" in done.stderr for path in damaged)
    made, left_out = compare_fleet(History(cli.results), "570", "580", "*", Rule())
    verdicts = [(each.new[0].host, each.verdict) for each in made]
    assert verdicts == [("slow", "fail"), ("twice", "inconclusive"), ("well", "pass")]
    assert damaged[0].name in left_out["alpha"]
    assert cli.json("show")["run"]["driver"] == "570.1"
    with pytest.raises(Refusal, match="is damaged"):
        compare_named(History(cli.results), "slow", damaged[0].stem[-8:], Rule())


NARROW = {"allocators": ["cuda-malloc"], "request": {"allocators": ["cuda-malloc"]}}
CRASHES = {"pool": (Status.CRASHED, [0, 1])}


@pytest.mark.parametrize("later", [pair, partial(nights, driver="580.1")])
def test_a_failure_stands_until_its_own_row_is_measured_again(tmp_path, later):
    nights(tmp_path, 30, driver="570.1")
    pair(tmp_path, 20, SLOW)
    for days_ago in range(16, 10, -1):
        later(tmp_path, days_ago, **NARROW)
    comparison = judged(tmp_path)
    assert comparison.verdict is Verdict.FAIL
    assert "No later run has cleared this" in comparison.open_points[-1]
    pair(tmp_path, 5)
    later(tmp_path, 2, **NARROW)
    assert judged(tmp_path).verdict is Verdict.PASS


def test_narrower_nights_do_not_push_a_failed_one_out(tmp_path):
    nights(tmp_path, 22, 21, 20, driver="570.1")
    nights(tmp_path, 10, failures=CRASHES)
    nights(tmp_path, 5, 4, 3, 2, 1, **NARROW)
    assert judged(tmp_path).verdict is Verdict.FAIL


def test_a_later_run_of_another_profile_counts(tmp_path):
    nights(tmp_path, 22, 21, driver="570.1")
    nights(tmp_path, 10, 9)
    nights(tmp_path, 5, profile="quick", failures=CRASHES)
    assert judged(tmp_path).verdict is Verdict.FAIL


def test_the_same_small_slowdown_does_not_overturn_its_own_failure(tmp_path):
    slower = {("pool", "warm_load"): 1.09}
    nights(tmp_path, 20, driver="570.1", noise=0.005)
    pair(tmp_path, 10, slower, noise=0.005)
    nights(tmp_path, 5, factors=slower, noise=0.005)
    comparison = judged(tmp_path)
    assert (comparison.verdict, comparison.design) == (Verdict.FAIL, Design.INTERLEAVED)


def test_a_failed_trial_stands_once_the_driver_is_installed(tmp_path):
    store(tmp_path, make_run(driver="570.1", group="trial", days_ago=20))
    store(tmp_path, make_run(factors=SLOW, group="trial", days_ago=20, user_mode_only=True))
    nights(tmp_path, 9)
    assert judged(tmp_path).verdict is Verdict.FAIL
    nights(tmp_path, 8, 7)
    assert judged(tmp_path).verdict is Verdict.PASS


def test_a_quick_run_on_the_installed_driver_does_not_displace_a_pair(tmp_path):
    pair(tmp_path, 9, user_mode_only=True)
    nights(tmp_path, 1, driver="570.1", profile="quick", rounds=3)
    assert judged(tmp_path).design is Design.INTERLEAVED


@pytest.mark.parametrize(("slow_hosts", "verdict"), [(1, "inconclusive"), (10, "fail")])
def test_a_host_that_fails_alone_never_passes_in_a_fleet(tmp_path, slow_hosts, verdict):
    for number in range(10):
        same = {"host": f"g{number}", "noise": 0}
        factors = {("pool", "warm_load"): 1.085 if number < slow_hosts else 1}
        nights(tmp_path, 15, 14, 13, 12, 11, driver="570.1", **same)
        nights(tmp_path, 5, 4, 3, 2, 1, factors=factors, **same)
    history = History(tmp_path)
    assert compare_named(history, "g0@570", "g0@580", Rule()).verdict == "fail"
    assert of_fleet(*compare_fleet(history, "570", "580", "*", Rule())) == verdict


def test_a_host_that_is_missing_for_a_bad_reason_keeps_a_fleet_from_passing(here):
    pair(here.results, 3, host="well")
    nights(here.results, 3, host="waiting", driver="570.1")
    assert here.json("compare", "570", "580")["not_compared"] == {"waiting": "it has no run on 580"}
    Night.not_run("waiting", "cuInit failed").save(here.results)
    assert "cuInit" in here.json("compare", "570", "580", expect=3)["not_compared"]["waiting"]
    damage(pair(here.results, 3, SLOW, host="worn")[1])
    assert here.json("compare", "570", "580", "--hosts", "w[eo]*", expect=3)["verdict"] != "pass"


def test_the_recorded_runs_do_not_answer_for_the_users_fleet(tmp_path):
    pair(tmp_path, 3, host="reference-h200")
    nights(tmp_path, 2, driver="570.1")
    with pytest.raises(Refusal, match="no host matching"):
        compare_fleet(History(tmp_path), "570", "580", "*", Rule())
    assert len(compare_fleet(History(tmp_path), "570", "580", "ref*", Rule())[0]) == 1


FORKING = """
import os, signal, threading
from allocbench.verdict.parallel import attempt_all

def work(name):
    return os.kill(os.getpid(), signal.SIGKILL) if name == "x" else name.upper()

os.sched_getaffinity = lambda _: {0, 1}
assert attempt_all(work, "abcd") == {"a": "A", "b": "B", "c": "C", "d": "D"}
assert attempt_all(work, "abxd").items() <= {"a": "A", "b": "B", "d": "D"}.items()
threading.Thread(target=signal.pause, daemon=True).start()
assert attempt_all(work, "abcd") == {}
"""


def test_work_is_left_to_the_caller_if_its_process_is_killed_or_there_are_threads():
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", FORKING], env=one_thread, check=True)
