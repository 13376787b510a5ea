"""The rule, on figures that the tests choose and on real noise."""

import csv
import gzip
import math
import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from made_up import make_run

from allocbench.store.levels import summarise
from allocbench.store.run import Status, Value
from allocbench.verdict.changes import Design, Rule
from allocbench.verdict.comparison import Verdict, compare
from allocbench.verdict.findings import Finding

SLOW = ("pool", "warm_load")


def interleaved(new=None, rule=None, **both):
    old = make_run(group="g", seed=1, **both)
    return compare([old], [make_run(group="g", seed=2, **both | (new or {}))], rule or Rule())


def found(comparison):
    changes = (change for change in comparison.changes if change.finding is not Finding.SAME)
    return [(change.finding, change.allocator, change.metric) for change in changes]


def test_equal_sides_pass_and_say_what_is_ruled_out():
    comparison = interleaved()
    assert (comparison.verdict, comparison.design) == (Verdict.PASS, Design.INTERLEAVED)
    assert found(comparison) == []
    assert comparison.ruled_out().keys() == {0.2, 0.5}
    assert all(0 < bound < 0.06 for bound in comparison.ruled_out().values())


def test_a_slowdown_fails_with_its_size():
    comparison = interleaved({"factors": {SLOW: 1.2}}, more_rounds=12)
    assert comparison.verdict is Verdict.FAIL
    assert found(comparison) == [(Finding.WORSE, *SLOW)]
    worst = comparison.changes[0]
    assert 0.17 < worst.low < worst.change < worst.high < 0.24


def test_a_sure_change_within_the_margin_passes_until_the_margin_is_tightened():
    new = {"factors": {SLOW: 1.04}}
    assert interleaved(new, noise=0.002).verdict is Verdict.PASS
    assert interleaved(new, Rule(margin=0.02), noise=0.002).verdict is Verdict.FAIL


def test_a_speed_up_passes():
    comparison = interleaved({"factors": {SLOW: 0.5}})
    assert (comparison.verdict, found(comparison)) == (Verdict.PASS, [(Finding.BETTER, *SLOW)])


def test_a_suspect_that_fresh_rounds_clear_does_not_fail():
    old, new = (make_run(group="g", more_rounds=12, seed=seed) for seed in (1, 2))
    for sample in new.rows[1].samples[:8]:
        sample.metrics["startup"] = Value(2e-3, *sample.metrics["startup"][1:])
    comparison = compare([old], [new], Rule())
    assert comparison.suspect_rows(new) == {1}
    assert comparison.verdict is Verdict.PASS


@pytest.mark.parametrize("both", [{"noise": 0.5}, {"rounds": 1}])
def test_too_little_evidence_is_inconclusive(both):
    comparison = interleaved(**both)
    assert comparison.verdict is Verdict.INCONCLUSIVE
    assert "more --rounds" in comparison.open_points[0]


def test_a_slower_cpu_is_excused_as_far_as_the_old_side_has_shown_it():
    old = [make_run(noise=0.001, cpu=cpu) for cpu in (1, 1, 1, 1.5)]
    comparison = compare(old, [make_run(noise=0.001, cpu=1.5)], Rule())
    assert comparison.verdict is Verdict.PASS
    warm = next(change for change in comparison.changes if change.metric == "warm_load")
    assert warm.new / warm.old == pytest.approx(1.5**0.75, rel=0.01)
    assert warm.change == pytest.approx(0, abs=0.005)
    assert interleaved({"cpu": 1.5}, noise=0.001).verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(("factor", "verdict"), [(1.04, Verdict.PASS), (1.06, Verdict.FAIL)])
def test_bytes_are_compared_directly(factor, verdict):
    assert interleaved({"factors": {("pool", "peak_bytes"): factor}}).verdict is verdict


def test_one_odd_process_does_not_hide_more_bytes():
    old, new = make_run(group="g"), make_run(group="g", factors={("pool", "peak_bytes"): 1.15})
    new.rows[1].samples[3].metrics["peak_bytes"] = Value(2 << 30)
    assert found(compare([old], [new], Rule())) == [(Finding.WORSE, "pool", "peak_bytes")]


@pytest.mark.parametrize(
    ("status", "rounds", "finding", "verdict"),
    [
        (Status.SKIPPED, range(20), Finding.BROKEN, Verdict.FAIL),
        (Status.CRASHED, [2, 9], Finding.BROKEN, Verdict.FAIL),
        (Status.CRASHED, [2], Finding.FLAKY, Verdict.INCONCLUSIVE),
        (Status.WRONG_DATA, [2], Finding.BROKEN, Verdict.FAIL),
    ],
)
def test_a_measurement_that_stops_working(status, rounds, finding, verdict):
    comparison = interleaved({"failures": {"pool": (status, rounds)}}, more_rounds=12)
    assert (comparison.verdict, found(comparison)) == (verdict, [(finding, "pool", None)])


def test_what_works_on_neither_side_is_no_change():
    assert interleaved(failures={"pool": (Status.SKIPPED, range(8))}).verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("result", "verdict"), [("no", Verdict.FAIL), ("n/a", Verdict.INCONCLUSIVE)]
)
def test_a_probe_that_gets_worse_fails(result, verdict):
    before, after = ({"pools": {"result": each, "detail": ""}} for each in ("yes", result))
    assert interleaved({"probes": after}, probes=before).verdict is verdict


@pytest.mark.parametrize(
    ("new", "word"),
    [
        ({"gpu": "Another GPU"}, "(GPU)"),
        ({"driver": "590.1", "environment": {"libraries": {"rmm-cu13": "27.2"}}}, "(rmm-cu13)"),
        ({"disturbed": "pid 7"}, "pid 7"),
    ],
)
def test_no_verdict_stands_if_more_than_the_driver_differs(new, word):
    comparison = interleaved(new | {"factors": {SLOW: 3}})
    assert comparison.verdict is Verdict.INCONCLUSIVE
    assert word in comparison.open_points[0]


def test_another_cpu_reference_is_named():
    comparison = interleaved({"environment": {"reference": 99}})
    assert comparison.verdict is Verdict.INCONCLUSIVE
    assert "different CPU references" in comparison.open_points[-1]


def test_a_new_linux_is_listed_and_an_unfinished_run_cannot_pass():
    comparison = interleaved({"environment": {"kernel": "7.0"}})
    assert comparison.verdict is Verdict.PASS
    assert [(each.what, each.new) for each in comparison.differences] == [("Linux", "7.0")]
    assert interleaved({"complete": False}).verdict is Verdict.INCONCLUSIVE


def test_times_with_another_exponent_are_still_compared():
    old, new = make_run(group="g"), make_run(group="g", factors={("pool", "startup"): 2})
    for sample in old.rows[1].samples:
        sample.metrics["startup"] = sample.metrics["startup"]._replace(cpu_exponent=0)
    comparison = compare([old], [new], Rule())
    assert found(comparison) == [(Finding.WORSE, "pool", "startup")]


def test_only_equal_workloads_are_compared():
    old, new = make_run(group="g"), make_run(group="g", factors={SLOW: 9})
    new.rows[1].workload_hash = "other"
    assert found(compare([old], [new], Rule())) == [(Finding.MISSING, "pool", None)]
    assert compare([old], [new], Rule(without=("pool",))).verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.1, Verdict.PASS), (1.3, Verdict.INCONCLUSIVE), (2, Verdict.FAIL)]
)
def test_one_run_a_side_fails_on_gross_changes_only(factor, verdict):
    comparison = compare(
        [make_run(noise=0.01)], [make_run(factors={SLOW: factor}, noise=0.01)], Rule()
    )
    assert (comparison.design, comparison.verdict) == (Design.ONE_RUN_A_SIDE, verdict)


@pytest.mark.parametrize("drift", [0.02, 0.06])
def test_nights_that_drift_seldom_fail_and_a_real_slowdown_does(drift):
    rng, allocators = random.Random(0), [f"a{number}" for number in range(20)]

    def night(slowdown=1):
        factors = {
            (name, metric): math.exp(rng.gauss(0, drift))
            for name in allocators
            for metric in ("warm_load", "cold_load")
        }
        factors["a0", "warm_load"] *= slowdown
        return summarise(make_run(allocators, factors, noise=0.04, seed=rng.random()))

    same, slowed = Counter(), Counter()
    for _ in range(40):
        baseline = [night() for _ in range(5)]
        same[compare(baseline, [night()], Rule()).verdict] += 1
        slowed[compare(baseline, [night(1.2 + 8 * drift)], Rule()).verdict] += 1
    assert same[Verdict.FAIL] <= 2
    assert slowed[Verdict.FAIL] >= 36


def recorded_processes():
    """Each process's middle batch, from timings on an H200."""
    batches = defaultdict(list)
    with gzip.open(Path(__file__).parent / "data" / "batches.csv.gz", "rt") as file:
        for line in csv.DictReader(file):
            name, metric = line["allocator"], line["metric"].removesuffix("_ms")
            cpu_exponent = 0.5 if metric == "cold_load" or name == "cuda-malloc" else 1
            reference = math.sqrt(
                float(line["reference_before_ns"]) * float(line["reference_after_ns"])
            )
            value = Value(float(line["value"]), reference, cpu_exponent)
            batches[name, line["round"], line["placement"], metric].append(value)
    processes = defaultdict(lambda: defaultdict(dict))
    for (name, *process, metric), values in batches.items():
        if metric in ("cold_load", "warm_load"):
            values.sort(key=lambda value: value.at(1))
            processes[name][tuple(process)][metric] = values[(len(values) - 1) // 2]
    return {name: list(found.values()) for name, found in processes.items()}


@pytest.mark.parametrize(
    ("metric", "factor", "verdict"),
    [
        ("warm_load", 1, Verdict.PASS),
        ("warm_load", 1.2, Verdict.FAIL),
        ("cold_load", 1.5, Verdict.FAIL),
    ],
)
def test_real_noise_is_told_from_a_slowdown(metric, factor, verdict):
    processes, rng, verdicts = recorded_processes(), random.Random(0), Counter()
    for _ in range(100):
        old, new = (make_run(list(processes), group="g", more_rounds=12) for _ in range(2))
        for before, after in zip(old.rows, new.rows, strict=True):
            dealt = rng.sample(processes[before.allocator], 40)
            for sample, metrics in zip(before.samples + after.samples, dealt, strict=True):
                sample.metrics = dict(metrics)
            for sample in after.samples if after.allocator == "rmm-pool" else ():
                value = sample.metrics[metric]
                sample.metrics[metric] = value._replace(value=value.value * factor)
        verdicts[compare([old], [new], Rule()).verdict] += 1
    assert verdicts[verdict] >= 90
