import numpy as np
import pytest

from allocbench.measure.suite import suites
from allocbench.results.ranking import rankings
from allocbench.store.history import History
from allocbench.workloads.growth.steps import GrowthSteps
from allocbench.workloads.growth.strategies import STRATEGIES

GROWTH = ("-s", "growth:arrays=500,large_bytes=700001")


def statuses(rows):
    return {row["params"]["strategy"]: row["status"] for row in rows}


@pytest.mark.parametrize("arrays", [1, 5000])
def test_the_schedule_is_seeded_and_keeps_within_its_limits(arrays):
    schedule = GrowthSteps(arrays, 1001)
    assert np.array_equal(schedule.sizes, GrowthSteps(arrays, 1001).sizes)
    assert (np.diff(schedule.sizes, axis=0) >= 0).all()
    assert (schedule.final <= schedule.limits).all()
    assert not (schedule.sizes % 8).any()
    assert len(schedule.growing(1)[0]) == arrays + 1


def test_every_strategy_ends_with_the_same_contents_in_one_ranking(cli, any_driver):
    allocators = ("-a", "cuda-malloc", "-a", "async-pool", "-a", "vmm", "-a", "zero-copy")
    rows = cli.measure(*any_driver, *GROWTH, *allocators)
    assert {row["status"] for row in rows} == {"ok"}, rows
    assert statuses(rows).keys() == STRATEGIES.keys() - {"on-demand"}
    final = GrowthSteps(500, 700001).final.sum()
    assert {row["metrics"]["requested_bytes"]["value"] for row in rows} == {final}
    assert all(row["metrics"]["peak_bytes"]["value"] >= final for row in rows)
    (ranking,) = rankings(History(cli.results).find(None).load())
    assert len(ranking.standings) == len(rows)
    assert rows[0]["rank"]["ratio_to_baseline"] == 1
    assert "cuda-malloc, chunk-table" in cli("show", COLUMNS="200").stdout


def test_managed_memory_and_a_single_small_array(cli):
    tiny = (
        "-s",
        "growth:arrays=1,large_bytes=1",
        "-a",
        "managed",
        "-a",
        "cuda-malloc",
        "-a",
        "vmm",
    )
    assert statuses(cli.measure(*cli.driver(), *tiny)) == dict.fromkeys(STRATEGIES, "ok")


def test_a_large_array_that_stops_growing_early(cli):
    assert 0 not in GrowthSteps(29, 1).growing(5)[0]
    rows = cli.measure(*cli.driver(), "-sgrowth:arrays=29,large_bytes=1", "-acuda-malloc", "-avmm")
    assert set(statuses(rows).values()) == {"ok"}


def test_no_profile_names_managed_memory():
    assert not any("managed" in suite.standard + suite.quick for suite in suites().values())


def test_a_copy_that_writes_nothing_is_wrong_data(cli):
    rows = cli.measure(*cli.driver(drop_copies="d2d"), *GROWTH, "-a", "async-pool", expect=1)
    assert statuses(rows) == {"reallocate": "wrong-data", "repack": "ok"}


def test_a_heap_that_does_not_fit_costs_only_its_rows(cli):
    rows = cli.measure(*cli.driver(fail="cuCtxSetLimit:2"), *GROWTH, "-a", "cuda-malloc")
    for strategy, status in statuses(rows).items():
        assert status == ("out-of-memory" if strategy.startswith("heap") else "ok")


def test_a_heap_that_refuses_blocks_costs_only_its_rows(cli):
    rows = cli.measure(*cli.driver(largest_heap_block=512), *GROWTH, "-a", "cuda-malloc")
    failed = {row["params"]["strategy"]: row["reason"] for row in rows if row["status"] != "ok"}
    assert failed.keys() == {"heap-zero-copy", "heap-staged"}
    assert all("malloc in a kernel failed" in reason for reason in failed.values())
