"""Verdicts where processes or probes fail on either side."""

import pytest
from made_up import make_run, store

from allocbench.store.history import StoredRun
from allocbench.store.run import Row, Status
from allocbench.text.document import markdown
from allocbench.verdict import documents
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import Verdict, compare
from allocbench.verdict.findings import Finding

PASS, INCONCLUSIVE, FAIL = Verdict
CRASHED, WRONG = Status.CRASHED, Status.WRONG_DATA


def run(failure=None, **options):
    """As the schedule would leave it: a failure ends the row's tries in that set of rounds."""
    made = make_run(failures=failure and {"pool": failure}, **options)
    samples = made.rows[1].samples
    for turn in failure[1] if failure else ():
        samples[:] = [s for s in samples if s.round <= turn or (s.round < 8) != (turn < 8)]
    return made


def pair(old=None, new=None, factors=None, more_rounds=12):
    both = {"group": "g", "more_rounds": more_rounds}
    return [run(old, **both)], [run(new, factors=factors, **both)]


def judged(old, new):
    comparison = compare(old, new, Rule())
    return comparison.verdict, [c.finding for c in comparison.changes if c.metric is None]


@pytest.fixture
def nights(tmp_path):
    """Read back from their summaries, as several runs are."""
    return lambda failures, **options: [
        StoredRun.of(store(tmp_path, run(each, **options))).load_summary() for each in failures
    ]


@pytest.mark.parametrize(
    ("status", "on", "verdict", "finding"),
    [
        (WRONG, [0], FAIL, Finding.BROKEN),
        (WRONG, [0, 1, 2, 3], FAIL, Finding.BROKEN),
        (CRASHED, [1], INCONCLUSIVE, Finding.FLAKY),
        (CRASHED, [1, 3], FAIL, Finding.BROKEN),
        (CRASHED, [4], FAIL, Finding.BROKEN),
        (Status.OUT_OF_MEMORY, [2], INCONCLUSIVE, Finding.FLAKY),
    ],
)
def test_every_new_night_counts(nights, status, on, verdict, finding):
    new = nights([(status, [3]) if night in on else None for night in range(5)])
    assert judged(nights([None] * 5), new) == (verdict, [finding])


def test_a_summary_knows_that_a_failure_was_not_repeated(nights):
    new = nights([None, (CRASHED, [3])], more_rounds=12)
    assert judged(nights([None] * 2), new) == (INCONCLUSIVE, [Finding.FLAKY])


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("yyy", "yny", INCONCLUSIVE),
        ("yyy", "nny", FAIL),
        ("yyn", "nnn", FAIL),
        ("yny", "yny", INCONCLUSIVE),
        ("yy-", "nnn", FAIL),
        ("yyy", "y!y", INCONCLUSIVE),
        ("nnn", "nyn", PASS),
        ("yny", "yyy", PASS),
    ],
)
def test_every_nights_probes_count(old, new, verdict):
    answers = {
        "y": {"result": "yes"},
        "n": {"result": "no", "detail": "refused"},
        "-": {"result": "n/a", "detail": "needs 2 GPUs"},
        "!": {"result": "n/a", "detail": "not started: killed"},
    }
    sides = ([make_run(probes={"pools": answers[each]}) for each in side] for side in (old, new))
    assert judged(*sides)[0] is verdict


@pytest.mark.parametrize("metric", ["warm_load", "startup"])
@pytest.mark.parametrize(
    ("rounds", "more_rounds", "slowed", "same"),
    [
        ([7], 0, FAIL, PASS),
        ([0], 12, FAIL, PASS),
        ([1], 12, FAIL, PASS),
        ([6, 8], 12, FAIL, PASS),
        ([0], 0, INCONCLUSIVE, INCONCLUSIVE),
        ([1], 0, INCONCLUSIVE, INCONCLUSIVE),
        ([0, 9], 12, INCONCLUSIVE, INCONCLUSIVE),
        ([0, 8], 12, PASS, PASS),
    ],
)
def test_an_old_failure_hides_no_slowdown(metric, rounds, more_rounds, slowed, same):
    for factor, verdict in ((300, slowed), (1, same)):
        sides = pair((CRASHED, rounds), None, {("pool", metric): factor}, more_rounds)
        assert judged(*sides)[0] is verdict


def test_a_row_that_failed_on_the_old_side_is_measured_again():
    old, new = pair((CRASHED, [0]), more_rounds=0)
    assert compare(old, new, Rule()).suspect_rows(old[0]) == {1}


@pytest.mark.parametrize(("turn", "verdict"), [(7, FAIL), (2, INCONCLUSIVE)])
def test_nor_does_a_failure_on_every_old_night(nights, turn, verdict):
    new = nights([None] * 3, factors={("pool", "startup"): 300})
    assert judged(nights([(CRASHED, [turn])] * 3), new)[0] is verdict


@pytest.mark.parametrize(
    ("old", "new", "verdict", "finding"),
    [
        ((Status.TIMED_OUT, [7]), (WRONG, [0, 8]), FAIL, Finding.WRONG),
        ((Status.SKIPPED, [0, 8]), (WRONG, [0, 8]), FAIL, Finding.WRONG),
        ((WRONG, [0, 8]), (WRONG, [0, 8]), FAIL, Finding.WRONG),
        ((CRASHED, [7]), (CRASHED, [0, 8]), FAIL, Finding.BROKEN),
        ((CRASHED, [7]), (CRASHED, [3]), INCONCLUSIVE, Finding.UNSTEADY),
        ((Status.SKIPPED, [0, 8]), (CRASHED, [0, 8]), INCONCLUSIVE, Finding.UNSTEADY),
        ((CRASHED, [0, 8]), (CRASHED, [0, 8]), PASS, Finding.STILL_BROKEN),
        ((Status.SKIPPED, [0, 8]), None, PASS, Finding.MENDED),
    ],
)
def test_failures_on_both_sides(old, new, verdict, finding):
    assert judged(*pair(old, new)) == (verdict, [finding])


def test_one_new_crash_does_not_soften_a_slowdown():
    assert judged(*pair(None, (CRASHED, [2]), {("pool", "warm_load"): 2}))[0] is FAIL


@pytest.mark.parametrize("new", [{"disturbed": "pid 7"}, {"gpu": "Another GPU"}, {}])
def test_wrong_data_fails_with_nothing_to_compare_it_with(new):
    old = make_run(["cuda-malloc"])
    assert judged([old], [run((WRONG, [0]), **new)]) == (FAIL, [Finding.WRONG])


def test_an_allocator_that_is_refused_before_its_cases_are_planned_is_missed():
    old, new = pair()
    new[0].rows[1] = Row("hot_load", "pool", {}, "no case", skipped="it can't be loaded")
    assert judged(old, new) == (INCONCLUSIVE, [Finding.MISSING])


def test_a_pass_says_why_the_exit_code_is_1():
    old, new = pair((CRASHED, [7]))
    text = markdown(documents.verdicts([compare(old, new, Rule())], old + new))
    assert text.startswith("## PASS")
    assert "hot_load pool on 580.1: crashed" in text.partition("the exit code is 1")[2]
