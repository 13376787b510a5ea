import os

import numpy as np
import pytest
from allocbench.benchmarks import hot_swap
from commands import value

from allocators.sizes import KiB, MiB
from allocbench.measure.suite import Case, Setup, suites
from allocbench.runner import plan
from allocbench.store.history import History
from allocbench.workloads.serving import Served, Swaps

SHORT = "hot_swap:requests=10"


@pytest.fixture
def workload(cli):
    return ["--workload", cli.model([3, 4 * KiB, 2 * MiB + 1])]


def test_every_service_is_measured(cli, any_driver, workload):
    results = cli.measure("-s", SHORT, "-aasync-pool", "-aslab", *workload, *any_driver)
    assert [row["status"] for row in results] == ["ok"] * 5 + ["skipped"], results
    for row in results[:5]:
        figures = {name: metric["value"] for name, metric in row["metrics"].items()}
        assert figures["request_p50"] <= figures["request_p99"] <= figures["request_max"]
        assert {"control_p50", "control_p99", "bare_kernel", "swap", "load"} < figures.keys()
    slab = History(cli.results).find(None).load().rows[3]
    assert slab.values()["peak_bytes"][0].value == 4 * MiB
    assert slab.values()["growth_bytes"][0].value == 0
    assert slab.notes["calls"] == 6
    seconds, _, phases = slab.curves["latency"]
    assert seconds == sorted(seconds)
    assert phases[0] == 0


def test_a_backend_that_never_frees_grows(cli, caches):
    leaky = caches["sound"].replace("free=keep", "free=overlapping_keep")
    model = cli.model([MiB + 1])
    suite = f"{SHORT},service=saturated"
    (row,) = cli.measure("-s", suite, "-a", leaky, "--workload", model, *cli.driver())
    growth, peak = (row["metrics"][name]["value"] for name in ("growth_bytes", "peak_bytes"))
    assert growth == peak - 2 * MiB > 0


def test_the_default_models_take_turns(cli):
    suite = f"{SHORT},service=light"
    (row,) = cli.measure("-s", suite, "-a", "host-caching", *cli.driver())
    assert row["status"] == "ok"
    assert row["metrics"]["growth_bytes"]["value"] > 20 * MiB  # the second model misses the bins


def test_overlapping_tensors_end_as_wrong_data(cli, caches, workload):
    options = ["-a", caches["overlapping"], *workload, *cli.driver()]
    (row,) = cli.measure("-s", f"{SHORT},service=light", *options, expect=1)
    assert row["status"] == "wrong-data"


def test_a_schedule_that_cannot_be_kept_is_skipped(cli, workload):
    results = cli.measure("-s", f"{SHORT},rate=5000", "-avmm", *workload, *cli.driver())
    assert [row["status"] for row in results] == ["skipped", "ok", "skipped"]
    assert "fill a second" in results[0]["reason"]


def test_one_bad_load_among_many_ends_as_wrong_data(cli, caches):
    options = ["-a", caches["once"], "--workload", cli.model([KiB, KiB]), *cli.driver()]
    (row,) = cli.measure("-s", "hot_swap:service=light,requests=300", *options, expect=1)
    assert row["status"] == "wrong-data"


def test_a_plugins_cache_is_counted_in_every_case(cli, caches, workload):
    rows = cli.measure("-s", SHORT, "-a", caches["sound"], *workload, *cli.driver())
    assert [value(row, "peak_bytes") > 2 * MiB for row in rows] == [True] * 3


def test_a_service_that_cannot_keep_its_rate_says_so(cli, workload):
    driver = cli.driver(slow="cuLaunchKernel:2000")
    (row,) = cli.measure("-s", f"{SHORT},service=light", "-aslab", *workload, *driver)
    assert "overloaded" in row["notes"]["remark"]


def test_a_single_core_is_remarked_on(cli, workload):
    cores, options = os.sched_getaffinity(0), ["-aslab", *workload, *cli.driver()]
    os.sched_setaffinity(0, {min(cores)})
    try:
        (row,) = cli.measure("-s", f"{SHORT},service=saturated", *options)
    finally:
        os.sched_setaffinity(0, cores)
    assert row["notes"]["remark"] == "2 threads shared 1 core"


@pytest.mark.parametrize(("settings", "seconds"), [({"rate": 3}, 80), ({"requests": 100_000}, 150)])
def test_the_deadline_allows_for_the_requests(settings, seconds):
    setup, case = Setup("slab", settings), Case({"service": "light"})
    assert plan._deadline(suites()["hot_swap"], setup, [case]) > 60 + seconds


class Step:
    """Stands for a model and for both of its programs, which take the times given."""

    def __init__(self, *spans):
        self.unload = self.load_with_weights = self.blocks = self
        self.pointers = self.sizes = np.ones(1)
        self.play, self.run = iter(spans).__next__, lambda: None


def test_swaps_are_averaged_over_the_models_and_marked_on_the_curve():
    swaps = Swaps([Step((1000, 1100), (5300, 5700)), Step((1100, 1300), (5000, 5300))])
    swaps.advance(-1)
    swaps.advance(-1)
    assert swaps.seconds() == pytest.approx((200e-9, 300e-9, 500e-9))

    due, latency = np.arange(0, 10_000, 10), np.ones(1000, int)
    latency[[105, 535]] = 70, 90
    seconds, slowest, phases = swaps.curve(Served(due, due + latency))
    assert len(seconds) == 100
    assert slowest[[10, 53]] == pytest.approx([70e-9, 90e-9])
    assert np.flatnonzero(phases == 1).tolist() == [10, 50, 51, 52]
    assert np.flatnonzero(phases == 2).tolist() == [11, 12, 53, 54, 55, 56]


def test_the_large_service_allocates_beside_its_swaps(cli, any_driver, workload):
    suite = f"{SHORT},service=large"
    rows = cli.measure("-s", suite, "-acuda-malloc", "-aslab", *workload, *any_driver)
    assert [row["status"] for row in rows] == ["ok", "ok"], rows
    assert "its requests use cudaMalloc" in rows[1]["notes"]["remark"]


@pytest.mark.parametrize(("spec", "is_bounded"), [("best-fit", True), ("cuda-malloc", False)])
def test_the_large_service_has_3000_tensors_and_runs_unasked(spec, is_bounded):
    setup = Setup(spec)
    (case,) = (each for each in suites()["hot_swap"].cases(setup) if each["service"] == "large")
    assert (case.headline, [*map(len, hot_swap.shapes(setup, case))]) == (is_bounded, [3000])
    assert "3,000 tensors" in suites()["hot_swap"].workload_of(case.params)


@pytest.mark.gpu
def test_a_large_model_makes_cuda_malloc_stutter(cli):
    plain, cached = cli.measure("-s", "hot_swap:service=large", "-acuda-malloc", "-abest-fit")
    assert value(plain, "request_p99") > 3 * max(
        value(plain, "control_p50"), value(cached, "request_p50")
    )


def test_a_pause_follows_each_swap():
    pauses = []
    swaps = Swaps([Step((0, 1), (1, 2), (2, 3), (3, 4))], lambda: pauses.append(len(swaps._log)))
    swaps.advance(-1)
    swaps.advance(-1)
    assert pauses == [1, 2]
