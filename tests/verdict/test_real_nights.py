"""Regressions that are put into copies of four real nights, and none of which may pass."""

import shlex
from dataclasses import replace
from itertools import permutations

import pytest
from campaign import campaign
from real_nights import H100, H200, NEW, copy, edit, real, rows_of, write
from typer.main import get_command

from allocbench.cli import app
from allocbench.store.files import read_run, write_summary
from allocbench.store.history import History
from allocbench.store.levels import summarise
from allocbench.store.run import Metric, Role, Sample, Status, Value
from allocbench.text.document import markdown
from allocbench.verdict import documents, remedies
from allocbench.verdict.comparing import compare_stored
from allocbench.verdict.comparison import Verdict, compare
from allocbench.verdict.findings import Finding
from allocbench.verdict.rule import Rule

PASS, INCONCLUSIVE, FAIL = Verdict
POOL = "hot_load async-pool:release=max"
GiB = 1 << 30


class Sides:
    """The same real nights on two drivers."""

    def __init__(self, results, ids=H100, driver=NEW):
        self.results = results
        self.old = [copy(real(each), day) for day, each in enumerate(ids)]
        self.new = [copy(real(each), day, driver=driver) for day, each in enumerate(ids, 10)]

    def scale(self, label, metric, factor, nights=None, rounds=None):
        edit(rows_of(self.new[-(nights or 9) :], label), metric, lambda x: x * factor, rounds)

    def compared(self, **rule):
        return compare(self.old, self.new, Rule(**rule))

    def store(self):
        return [write(self.results, run) for run in self.old + self.new]

    def stored(self):
        if not self.results.exists():
            self.store()
        return compare_stored("gpu@580", "gpu@590", self.results).comparisons[0]


@pytest.fixture
def sides(here):
    return Sides(here.results)


def says(comparison, verdict, *words):
    """Checks the verdict, and that its first lines give the cause."""
    first = "\n".join(documents.opening(comparison)[:3])
    assert comparison.verdict is verdict, first
    assert [each for each in words if each not in first] == [], first


def test_unedited_nights_pass(sides):
    says(sides.stored(), PASS, "142 metrics of 2 suites")
    says(Sides(None, ["a688a4a4"] * 2).compared(), PASS)


@pytest.mark.parametrize(
    ("metric", "more", "nights", "rounds"),
    [
        ("held_bytes", 2 * GiB, 3, None),
        ("held_bytes", 8 * GiB, 4, range(6)),
        ("peak_bytes", GiB, 4, range(3)),
    ],
)
def test_memory_that_grows_in_some_processes(sides, metric, more, nights, rounds):
    edit(rows_of(sides.new[-nights:], POOL), metric, lambda x: x + more, rounds)
    says(sides.stored(), FAIL, f"{POOL} {metric}", "of 32 processes")


def test_memory_that_grows_in_one_process(sides):
    sides.scale(POOL, "peak_bytes", 2, nights=1, rounds=[4])
    says(sides.compared(), INCONCLUSIVE, f"{POOL} peak_bytes", "1 of 32 processes")


@pytest.mark.parametrize(("nights", "verdict"), [(4, FAIL), (1, INCONCLUSIVE)])
def test_one_process_a_night_is_far_slower(sides, nights, verdict):
    sides.scale(POOL, "warm_load", 100, nights, rounds=[3])
    says(sides.stored(), verdict, f"{POOL} warm_load", f"{nights} of 32 processes")


def test_a_stall_that_the_confirming_rounds_do_not_repeat_is_remarked_on(sides):
    (row,) = rows_of(sides.new[-1:], POOL)
    row.samples += [
        replace(s, round=8 + n, metrics=dict(s.metrics)) for n, s in enumerate(row.samples * 2)
    ]
    sides.scale(POOL, "warm_load", 100, nights=1, rounds=[3])
    made = sides.compared()
    assert made.verdict is PASS
    assert f"Slow once, and not when measured again: {POOL}" in "".join(documents.remarks(made))


@pytest.mark.parametrize(
    ("label", "metric", "factor", "verdict"),
    [
        ("hot_swap cuda-malloc service=light", "request_max", 50, FAIL),
        ("transfers pinned work=both bytes=1GiB", "duplex_seconds_per_gib", 5, FAIL),
        ("pipeline rmm-pool host=pinned chunk_bytes=4MiB", "ceiling_share", 0.2, INCONCLUSIVE),
    ],
)
def test_context_has_a_limit_too(label, metric, factor, verdict):
    sides = Sides(None, ["a688a4a4"] * 2)
    sides.scale(label, metric, factor)
    says(sides.compared(), verdict, f"{label} {metric}")


@pytest.mark.parametrize(("nights", "rounds", "count"), [(1, None, 8), (4, range(3), 12)])
@pytest.mark.parametrize("factor", [5, 0.2])
def test_context_that_is_no_time_hides_in_no_average(sides, factor, nights, rounds, count):
    sides.scale("churn rmm-pool", "peak_over_requested", factor, nights, rounds)
    says(sides.compared(), INCONCLUSIVE, "peak_over_requested", f"in {count} of 32 processes")


@pytest.mark.parametrize(("gain", "verdict"), [(0.2, PASS), (0.8, INCONCLUSIVE)])
def test_only_a_gain_of_its_size_explains_context(sides, gain, verdict):
    sides.scale("churn rmm-pool pattern=large", "peak_over_requested", 0.2)
    sides.scale("churn rmm-pool pattern=large", "peak_bytes", gain)
    says(sides.compared(), verdict)


@pytest.mark.parametrize(
    ("metric", "factor", "nights", "cause"),
    [("startup", 5, 2, "16 of 32 processes"), ("warm_load", 1.4, 1, "in 1 of 4 runs")],
)
def test_the_latest_nights_do_not_hide_in_the_mean(sides, metric, factor, nights, cause):
    sides.scale(POOL, metric, factor, nights)
    says(sides.compared(), INCONCLUSIVE, f"{POOL} {metric}", cause)


def test_a_slower_reference_excuses_no_more_than_the_old_side_has_shown(sides):
    for sample in (s for run in sides.new for row in run.rows for s in row.samples):
        for name, (value, reference, power) in sample.metrics.items():
            if reference != 1:
                sample.metrics[name] = Value(value * 1.5**power, reference * 1.5, power)
    made = sides.stored()
    says(made, INCONCLUSIVE, "The CPU reference ran slower")
    assert "The CPU reference changed by +50%" in "".join(documents.remarks(made))


def drop_rows(run):
    del run.rows[1:]


def change_workloads(run):
    for row in run.rows[1:]:
        row.workload_hash = "another"


def drop_metric(run):
    for sample in (s for row in rows_of([run], POOL) for s in row.samples):
        del sample.metrics["startup"]


def drop_declaration(run):
    for sample in (s for row in rows_of([run], "hot_load") for s in row.samples):
        del sample.metrics["unload"]
    info = run.suites["hot_load"]
    run.suites["hot_load"] = replace(
        info, metrics={k: m for k, m in info.metrics.items() if k != "unload"}
    )


@pytest.mark.parametrize("nights", [4, 1])
@pytest.mark.parametrize(
    ("lose", "words"),
    [
        (drop_rows, ["no such row", "26 more"]),
        (change_workloads, ["another workload", "26 more"]),
        (drop_metric, [f"{POOL} startup"]),
        (drop_declaration, ["unload"]),
        (lambda run: run.probes.clear(), ["probe pools"]),
        (lambda run: edit(rows_of([run], POOL), "unload", lambda x: 0), [f"{POOL} unload"]),
        (lambda run: run.rows[5].samples[2].metrics.pop("per_call"), ["some processes"]),
        (lambda run: run.rows[5].samples.pop(), ["samples are missing"]),
    ],
)
def test_things_that_vanish(sides, lose, words, nights):
    for run in sides.new[-nights:]:
        lose(run)
    says(sides.compared(), INCONCLUSIVE, *words)


@pytest.mark.parametrize(
    "lose", [drop_metric, lambda run: edit(rows_of([run], POOL), "startup", lambda x: 0)]
)
def test_a_gap_in_one_old_night_excuses_none_in_the_new(sides, lose):
    lose(sides.old[0])
    says(sides.compared(), PASS)
    lose(sides.new[-1])
    says(sides.compared(), INCONCLUSIVE, f"{POOL} startup")


@pytest.mark.parametrize("status", [Status.CRASHED, Status.OUT_OF_MEMORY])
@pytest.mark.parametrize(
    ("count", "verdict", "words"),
    [(2, PASS, "Failing on both sides: 2 rows"), (27, INCONCLUSIVE, "Most rows fail")],
)
def test_rows_that_fail_on_both_sides(sides, status, count, verdict, words):
    for row in (row for run in sides.old + sides.new for row in run.rows[-count:]):
        row.samples[:] = [Sample(0, status, "it went wrong")]
    says(sides.compared(), verdict, words)


def test_a_zero_hides_no_slowdown(sides):
    sides.scale(POOL, "warm_load", 10)
    sides.scale(POOL, "warm_load", 0, rounds=[0])
    says(sides.stored(), FAIL, f"{POOL} warm_load: +898%")


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"left_out": ["rmm-pool"]}, "rmm-pool"),
        ({"suites": ["hot_load"]}, "churn"),
        ({"allocators": ["cuda-malloc", "async-pool:release=max", "host-caching"]}, "rmm-pool"),
    ],
)
def test_what_the_options_leave_out_is_said_and_passes(sides, options, label):
    for run in sides.new:
        run.rows[:] = [row for row in run.rows if label not in row.key]
        run.request |= options
    made = sides.compared()
    assert made.verdict is PASS
    assert "options leave them out" in markdown(documents.document(made))


def test_without_leaves_out_only_what_it_names(sides, here):
    sides.scale(POOL, "startup", 9)
    sides.store()
    names = "gpu@580", "gpu@590"
    assert (
        "Left out by --without hot_load.startup: 4"
        in here("compare", *names, "--without=hot_load.startup").stdout
    )
    here("compare", *names, "--without=rmm-pool", expect=1)
    assert "'rmm-poll' names no suite" in here.refusal("compare", *names, "--without=rmm-poll")


def crash(run, status=Status.CRASHED):
    (row,) = rows_of([run], POOL)
    row.samples[1:] = [Sample(0, status, "it went wrong", round=1)]


def slow_down(run):
    edit(rows_of([run], POOL), None, lambda x: 3 * x)


def refuse(run):
    (row,) = rows_of([run], POOL)
    row.samples, row.skipped = [], "the driver has no pools"


def cut_short(run):
    run.facts.complete = False
    for row in run.rows:
        del row.samples[3:]


def disturb(run):
    run.facts.disturbed = "pid 7"


@pytest.mark.parametrize(("flaw", "word"), [(cut_short, "cut short"), (disturb, "disturbed")])
@pytest.mark.parametrize("fault", [crash, slow_down, refuse, None])
def test_bad_nights_that_are_left_out(sides, flaw, word, fault):
    for run in sides.new[2:]:
        if fault:
            fault(run)
        flaw(run)
    if fault:
        says(sides.stored(), INCONCLUSIVE, word, POOL)
    else:
        assert (made := sides.stored()).verdict is PASS
        assert "is newer than those used" in documents.remarks(made)[-1]


def test_rows_that_a_stopped_night_never_reached_are_no_loss(sides):
    cut_short(sides.new[-1])
    for row in sides.new[-1].rows:
        row.samples.clear()
    says(sides.stored(), PASS)


def rewrite(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "verdict", "word"),
    [
        (rewrite(b'"status"', bytes(8)), INCONCLUSIVE, "damaged"),
        (rewrite(b'"cold_load":[0.', b'"cold_load":[9.'), FAIL, "cold_load"),
        (rewrite(b"H100", b"H200"), INCONCLUSIVE, "hardware"),
        (lambda path: path.unlink(), INCONCLUSIVE, "No such file"),
    ],
)
def test_a_summary_hides_no_change_to_its_run(sides, spoil, verdict, word):
    for path in sides.store():
        write_summary(path, read_run(path))
    spoil(path)
    says(sides.stored(), verdict, word)


@pytest.mark.parametrize("lost", [b'{"format"', b'"request"', b'"wrong-data"', b'"ended"'])
@pytest.mark.parametrize("place", [0, 3])
def test_a_file_that_has_lost_a_byte(sides, lost, place):
    crash(sides.new[place], Status.WRONG_DATA)
    path = sides.store()[4 + place]
    content = path.read_bytes().replace(b'"wrong-data"', b'"wrong-dat"')
    path.write_bytes(content.replace(lost, lost[:-1]))
    says(sides.stored(), INCONCLUSIVE, "damaged", path.name)


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (crash, INCONCLUSIVE),
        (slow_down, INCONCLUSIVE),
        (lambda run: crash(run, Status.WRONG_DATA), FAIL),
    ],
)
def test_an_upgrade_does_not_drop_the_failing_nights_before_it(sides, fault, verdict):
    for run in sides.new[:3]:
        fault(run)
    for run in (*sides.old, sides.new[3]):
        run.environment["libraries"]["torch"] = "2.12.0"
    says(sides.stored(), verdict, POOL)


def test_an_interval_that_is_wholly_over_its_limit_fails():
    for factor, verdict in ((1.25, INCONCLUSIVE), (1.41, FAIL)):
        old, new = copy(real(H100[0]), 0), copy(real(H100[1]), 1, driver=NEW)
        edit(rows_of([new], "hot_load rmm-pool"), "unload", lambda x, factor=factor: x * factor)
        made = compare([old], [new], Rule())
        assert (made.verdict, made.changes[0].low > 0.2) == (verdict, verdict is FAIL)


def test_one_noisy_tail_puts_no_headline_in_doubt(sides):
    edit(rows_of(sides.new[::2], "churn rmm-pool"), "call_p99", lambda x: 5 * x)
    opened = [c for c in sides.compared().changes if c.finding.blocks_a_pass]
    assert {(c.allocator, c.metric) for c in opened} == {("rmm-pool", "call_p99")}


def test_a_metric_is_adjusted_by_its_own_slope():
    """The CPU switched speeds in both runs, and `host-caching` follows it by about 0.6."""
    made = compare([real("d55433ab")], [real("a688a4a4")], Rule())
    (warm,) = (c for c in made.changes if c.subject == "hot_load host-caching warm_load")
    assert (made.verdict, abs(warm.change) < 0.1) == (PASS, True)


@pytest.mark.parametrize(
    ("driver", "environment", "factor", "verdict"),
    [
        (NEW, {}, 1.5, PASS),
        (NEW, {}, 3, INCONCLUSIVE),
        (NEW, {"code": "ours has changed"}, 1.5, FAIL),
        (NEW, {"libc": "glibc 3"}, 1.5, FAIL),
        ("580.178.04", {}, 1.5, FAIL),
    ],
)
def test_a_cache_hit_is_a_control_only_while_the_driver_is_all_that_changed(
    driver, environment, factor, verdict
):
    sides = Sides(None, driver=driver)
    sides.scale("hot_load host-caching", "warm_load", factor)
    for run in sides.new:
        run.environment |= environment
    assert sides.compared().verdict is verdict


def test_controls_that_slow_down_too_show_in_the_interval(sides):
    for label in ("churn async-pool:release=max", "churn host-caching", "hot_load host-caching"):
        sides.scale(label, None, 1.3)
    (change,) = (
        c for c in sides.compared().changes if c.subject.endswith("max pattern=rmm per_call")
    )
    assert (change.finding, change.low < 0) == (Finding.UNBOUNDED, True)


@pytest.mark.parametrize(
    ("driver", "label", "verdict"),
    [
        ("580.178.04", None, PASS),
        ("580.178.04", "churn rmm-pool", FAIL),
        ("580.178.04", "churn cuda-malloc", PASS),
        ("580.178.04", "churn async-pool:release=max", INCONCLUSIVE),
        (NEW, "churn rmm-pool", INCONCLUSIVE),
        (NEW, "churn async-pool:release=max", FAIL),
    ],
)
def test_a_new_library_is_judged_and_named(driver, label, verdict):
    sides = Sides(None, driver=driver)
    sides.scale(label, "per_call", 1.4)
    for run in sides.new:
        run.environment["libraries"]["rmm-cu13"] = "27.2.0"
    says(made := sides.compared(), verdict)
    assert "rmm-cu13" in "".join(documents.opening(made)[:4])


@pytest.mark.parametrize(("factor", "verdict"), [(1, PASS), (1.4, FAIL)])
def test_a_library_that_no_row_runs_makes_no_controls(factor, verdict):
    sides = Sides(None, driver="580.178.04")
    sides.scale(POOL, "warm_load", factor)
    for run in sides.new:
        run.environment["libraries"]["torch"] = "2.12.0"
    says(sides.compared(), verdict, "torch 2.11.0 → 2.12.0")


def test_a_new_build_of_a_plugin_is_judged_and_named():
    sides, spec = Sides(None, driver="580.178.04"), "plugin:path=mine.so"
    sides.scale("churn rmm-pool", "per_call", 1.4)
    for run in sides.old + sides.new:
        run.environment["plugins"] = {spec: "bbb" if run.facts.started > "2026-01-09" else "aaa"}
        for row in (row for row in run.rows if row.allocator == "rmm-pool"):
            row.allocator = spec
    says(sides.compared(), FAIL, f"{spec} aaa → bbb")


@pytest.mark.parametrize("library", [{}, {"rmm-cu13": "27.2.0"}])
@pytest.mark.parametrize("reference", [1, 30e-6])
@pytest.mark.parametrize(("old", "new"), [(0.01, 0.015), (0, 7), (0, 0), (7, 0)])
def test_a_metric_that_the_rule_does_not_know_is_gated(library, reference, old, new):
    sides = Sides(None, driver="580.178.04" if library else NEW)
    for runs, figure in ((sides.old, old), (sides.new, new)):
        for run in runs:
            (row,) = rows_of([run], "hot_load host-caching")
            info = run.suites[row.suite]
            run.suites["mine"] = replace(
                info, metrics={**info.metrics, "own": Metric("1/tokens", Role.HEADLINE)}
            )
            row.suite = "mine"
            for sample in row.samples:
                sample.metrics["own"] = Value(figure, reference)
            run.environment["libraries"] |= library if runs is sides.new else {}
    made = compare([*map(summarise, sides.old)], sides.new, Rule())
    says(made, *((FAIL, "mine host-caching own") if new > old else (PASS,)))
    assert not any(change.control for change in made.changes if change.suite == "mine")


def test_different_cards_are_remarked_on(sides):
    for run, uuid in zip(sides.old + sides.new, "-abaaaaa", strict=True):
        run.environment["gpus"] = [{"uuid": uuid * 8}] if uuid != "-" else [{}]
    made = sides.compared()
    assert made.verdict is PASS
    assert "2 different cards" in (text := "".join(documents.remarks(made)))
    assert "aaaaaaaa, bbbbbbbb" in text
    assert "different cards" not in "".join(
        documents.remarks(compare(sides.old[:2], sides.new, Rule()))
    )


def test_the_command_that_is_given_settles_it(sides, here):
    sides.scale(POOL, "warm_load", 100, nights=1, rounds=[3])
    sides.store()
    words = shlex.split(here.json("compare", "gpu@580", "gpu@590", expect=3)["settle"])
    assert " ".join(words) == (
        "allocbench run -s hot_load -a async-pool:release=max --rounds 32 "
        "--driver DIR_OF_580.178.04 --driver system --host gpu"
    )
    get_command(app).commands["run"].make_context("run", words[2:])
    pair = {"group": "pair", "profile": "quick"}
    for own in ({"user_mode_only": True}, {"driver": NEW}):
        run = copy(real(H100[0]), 20, **pair, **own)
        run.rows[:] = rows_of([run], POOL)
        run.request |= {"suites": ["hot_load"], "allocators": [POOL.split()[1]]}
        write(here.results, run)
    says(sides.stored(), PASS, "142 metrics")


def test_the_command_for_a_program_repeats_its_options():
    options = {"command": "./serve 'a b'", "tries": ["big: N=2"], "higher": ["rate"], "same": None}
    old, new = (copy(real(H100[0]), 0, group="pair") for _ in range(2))
    for run in (old, new):
        run.rows[:] = [replace(run.rows[0], suite="program", allocator="default")]
        run.suites["program"] = run.suites["hot_load"]
        run.request = {"program": options, "pythons": ["old", "new"]}
    edit(new.rows, "startup", lambda x: 100 * x, [0])
    words = shlex.split(documents.as_json(compare([old], [new], Rule()))["settle"])
    given = get_command(app).commands["run"].make_context("run", words[2:]).params
    assert (given["program"], given["tries"]) == ("./serve 'a b'", ["big: N=2"])
    assert list(given["pythons"]) == ["old", "new"]
    assert not given["allocators"]


def test_a_narrow_run_hides_nothing_that_is_open_elsewhere(sides):
    sides.scale(POOL, "warm_load", 100, nights=1, rounds=[3])
    for runs, driver in ((sides.old, "580.178.04"), (sides.new, NEW)):
        runs.append(run := copy(real(H100[0]), 20, group="pair", driver=driver))
        run.rows[:] = rows_of([run], "churn")
        run.request["suites"] = ["churn"]
    says(sides.stored(), INCONCLUSIVE, f"{POOL} warm_load")


def test_summaries_give_the_runs_verdict_and_older_ones_are_read_past(sides):
    sides.scale(POOL, "warm_load", 100, rounds=[3])
    paths = sides.store()
    whole = sides.stored()
    for path in paths:
        write_summary(path, read_run(path))
    assert all(entry.summarised for entry in History(sides.results).entries)
    short = {change.subject: change.high for change in sides.stored().changes}
    assert short == pytest.approx({c.subject: c.high for c in whole.changes}, abs=1e-3)
    for summary in sides.results.glob("*/*.summary"):
        summary.write_bytes(summary.read_bytes().replace(b'"processes"', b'"unheard of"'))
    says(sides.stored(), FAIL, "4 of 32 processes")


@pytest.mark.slow
@pytest.mark.parametrize("group", [H100, H200])
def test_no_pair_of_real_runs_fails(group):
    verdicts = [compare([real(a)], [real(b)], Rule()).verdict for a, b in permutations(group, 2)]
    assert FAIL not in verdicts


@pytest.mark.parametrize("nights", [1, 3])
def test_nor_do_the_nights_of_one_machine_against_those_of_the_other(nights):
    """The second machine's copies take 15% longer. With many nights, only its UUID says why."""
    old, new = ([copy(real(each), 0) for each in ids * nights] for ids in (H100[2:], H100[:2]))
    for run in (old + new) * (nights > 1):
        run.environment["gpus"] = [{"uuid": str(any(run is each for each in old))}]
    assert compare(old, new, Rule()).verdict is not FAIL


@pytest.mark.slow
def test_a_small_campaign():
    found = [(kind, verdict is PASS) for kind, _, verdict in campaign("held-out", 2, seed=1)]
    assert len(found) == 6 + 12
    assert [kind for kind, passed in found if passed] == ["unedited"] * 6


def test_the_two_reference_runs_do_not_fail_each_other():
    for old, new in permutations(("cc8a55bb", "49db9e97")):
        assert compare([real(old)], [real(new)], Rule()).verdict is Verdict.INCONCLUSIVE


def test_the_command_that_would_settle_it_measures_the_open_ways_of_loading():
    made = compare([real("cc8a55bb")], [copy(real("49db9e97"), 0, driver=NEW)], Rule())
    assert any("weights" in c.params and c.finding.blocks_a_pass for c in made.changes)
    assert " -s hot_load:weights=all " in remedies.command(made)


@pytest.mark.parametrize(("mib", "verdict"), [(32, INCONCLUSIVE), (64, FAIL)])
def test_three_processes_do_not_fail_on_one_step_of_a_pool(mib, verdict):
    old, new = (copy(real("49db9e97"), day) for day in (0, 1))
    label = "hot_swap async-pool:release=max service=large"
    for run in (old, new):
        run.rows[:] = rows_of([run], label)
    edit(new.rows, "growth_bytes", lambda value: value + (mib << 20))
    made = compare([old], [new], Rule())
    (change,) = (each for each in made.changes if each.metric == "growth_bytes")
    assert (made.verdict, change.finding.blocks_a_pass) == (verdict, True)


@pytest.mark.parametrize(("mib", "fails"), [(32, False), (64, True)])
def test_a_large_pools_one_step_in_some_processes_is_no_failure(mib, fails):
    """In real runs of one driver, this pool grows by one more step in some processes."""
    old, new = (copy(real("49db9e97"), day) for day in (0, 1))
    for run in (old, new):
        run.rows[:] = rows_of([run], "replay async-pool:release=max")
        edit(run.rows, "growth_bytes", lambda value: 32 << 20)
    edit(new.rows, "growth_bytes", lambda value: value + (mib << 20), range(6))
    assert (compare([old], [new], Rule()).verdict is FAIL) is fails
