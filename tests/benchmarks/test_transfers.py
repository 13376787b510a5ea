from unittest import mock

import pytest
from commands import value
from remote import standin_site

from allocators.sizes import GiB, MiB
from allocbench.host import system
from allocbench.measure import worker
from allocbench.measure.meter import resident_bytes
from allocbench.runner.plan import Planner
from allocbench.runner.request import Request


def test_transfers_cover_every_kind_of_memory(cli, any_driver):
    results = cli.measure(
        *any_driver,
        "-s",
        "transfers:max_bytes=3MiB",
        "--with",
        "host-caching:upstream=pinned",
        "--with",
        "async-pool",
    )
    assert {result["status"] for result in results} == {"ok"}
    works = {(result["allocator"], result["params"]["work"]) for result in results}
    assert works >= {
        ("pageable", "both"),
        ("registered", "pin"),
        ("zero-copy", "reuse"),
        ("cuda-malloc", "d2d"),
    }
    copy = next(result for result in results if result["params"]["work"] == "h2d")
    assert value(copy, "seconds_per_gib") == pytest.approx(
        value(copy, "latency") * GiB / 4096, rel=1e-4
    )


@pytest.mark.parametrize("kind", ["h2d", "d2h", "d2d"])
def test_a_copy_that_writes_nothing_is_wrong_data(cli, kind):
    allocator = "cuda-malloc" if kind == "d2d" else "pinned"
    options = ["-s", "transfers:max_bytes=4KiB", "-a", allocator]
    results = cli.measure(*cli.driver(drop_copies=kind), *options, expect=1)
    assert {(result["status"], len(result["metrics"])) for result in results} == {("wrong-data", 0)}


def test_a_pinned_cache_rounds_up_just_above_a_power_of_two(cli):
    rows = cli.measure(*cli.driver(), "-stransfers", "-ahost-caching:upstream=pinned")
    held = {row["params"]["bytes"] / MiB: value(row, "host_bytes") / MiB for row in rows}
    assert held == pytest.approx({33: 36, 129: 144}, abs=1)


@pytest.mark.parametrize(
    ("allocator", "limit", "lost"),
    [
        ("pinned", {"pin_limit": 60 * 10**6}, "out-of-memory"),
        ("registered", {"pin_limit": 60 * 10**6}, "out-of-memory"),
        ("cuda-malloc", {"memory": 100 * MiB}, "skipped"),
    ],
)
def test_a_size_that_does_not_fit_costs_only_its_own_cases(cli, allocator, limit, lost):
    driver = cli.driver(devices=1, **limit)
    rows = cli.measure(*driver, "-stransfers:max_bytes=64MiB", "-a", allocator)
    assert {(row["params"]["bytes"] < 64 * MiB, row["status"]) for row in rows} == {
        (True, "ok"),
        (False, lost),
    }


def on_a_small_host(allocator):
    host = mock.Mock(devices=(0,), free_bytes={0: GiB}, why_not_built=lambda spec: None)
    with mock.patch.object(system, "memory_bytes", return_value=10 * MiB):
        plan = Planner(Request(suites=["transfers"], allocators=[allocator]), host).plan()
    before = resident_bytes()
    _, *samples = worker.measure(plan.jobs[0], standin_site(0))
    fitting = [row.params["bytes"] for row in plan.rows if not row.skipped]
    return fitting, {sample.status for sample in samples}, resident_bytes() - before


@pytest.mark.parametrize("allocator", ["pinned", "pageable"])
def test_a_host_that_cannot_hold_the_largest_size_measures_the_others(on_standin, allocator):
    fitting, found, taken = on_standin(on_a_small_host, allocator)
    assert (fitting, found) == ([4096, 65536, MiB] * 3, {"ok"})
    assert taken < 100 * MiB
