from unittest import mock

import numpy as np
import pytest
from commands import SIZES, hot_load, statuses, value
from made_up import make_run
from remote import standin_site

from allocators.sizes import MiB
from allocbench.measure.batch import BatchBuilder
from allocbench.measure.bench import Setup
from allocbench.measure.verify import WrongData
from allocbench.measure.worker import open_bench
from allocbench.results import conclusions
from allocbench.store.run import Row, Sample, Value
from allocbench.workloads import loaders


def test_hot_load_reports_time_and_memory(cli, any_driver):
    specs = ("cuda-malloc", "async-pool", "async-pool:release=max", "zero-copy")
    sizes = [*SIZES, 20 * MiB + 8]  # longer than one staged piece
    results = cli.measure(*any_driver, *hot_load(cli, *specs, sizes=sizes))
    assert statuses(results) == dict.fromkeys(specs, "ok")
    for result in results:
        assert all(value(result, name) > 0 for name in ("cold_load", "warm_load", "unload", "read"))
        assert value(result, "requested_bytes") == sum(sizes)
        assert sum(sizes) - MiB < value(result, "peak_bytes") < 2 * sum(sizes)
        assert result["notes"]["call_path"] == "native"
    assert [value(result, "held_bytes") for result in results[:3]] == [0, 0, 32 * MiB]
    assert ["host_bytes" in result["metrics"] for result in results] == [False] * 3 + [True]


def test_a_pool_is_not_opened_to_gpus_that_the_suite_does_not_use(cli):
    results = cli.measure(*cli.driver(devices=3, most_peers=1), *hot_load(cli, "async-pool"))
    assert statuses(results) == {"async-pool": "ok"}


def test_memory_is_not_reported_where_the_gpu_shares_it(cli):
    (result,) = cli.measure(*cli.driver(integrated=True), *hot_load(cli, "cuda-malloc"))
    assert (result["status"], "peak_bytes" in result["metrics"]) == ("ok", False)
    assert "shares its memory" in result["notes"]["memory"]


def test_a_plugin_has_one_cold_load(cli, any_driver, caches):
    (row,) = cli.measure(*any_driver, *hot_load(cli, caches["sound"]))
    assert [name for name in row["metrics"] if name.startswith("cold")] == ["cold_load"]


@pytest.mark.parametrize(("code", "reason"), [(800, "not permitted"), (801, "not supported")])
def test_a_call_that_is_refused_here_skips_its_allocators(cli, code, reason):
    driver = cli.driver(devices=1, fail=f"cuMemCreate:{code}")
    for result in cli.measure(*driver, *hot_load(cli, "vmm", "best-fit:backing=mapped")):
        assert (result["status"], reason in result["reason"]) == ("skipped", True)


def test_weights_arrive_by_every_way(cli, any_driver):
    sizes = [*SIZES, 8 * MiB - 300, 21 * MiB + 8, 5, 4 * MiB]  # more than the ring holds
    options = ["--workload", cli.model(sizes), "-aasync-pool", "-azero-copy"]
    *rows, on_host = cli.measure(*any_driver, "-s", "hot_load:weights=all", *options)
    assert [row["params"]["weights"] for row in rows] == list(loaders.WAYS)
    assert all(value(row, "load_with_weights") > 0 for row in rows)
    assert on_host["status"] == "skipped"
    text = " ".join(cli("show").stdout.split())
    assert "straight from pageable memory" in text
    assert "Use pinned on async-pool" not in text


def load_by(way, sizes, without=None):
    """Returns the load's seconds, with the calls of that name left out."""
    bench, _ = open_bench(Setup("cuda-malloc"), standin_site(0))
    weights, plain = loaders.MappedWeights(bench, np.array(sizes)), BatchBuilder.driver_at

    def driver_at(self, places, function, *operands):
        return function == without or plain(self, places, function, *operands)

    with mock.patch.object(BatchBuilder, "driver_at", driver_at):
        seconds = weights.loader(way, blocks := bench.blocks(bench.start(), sizes))()
    weights.check(blocks)
    weights.loader(way, blocks)  # which never runs
    with pytest.raises(WrongData):
        weights.check(blocks)
    return seconds


def test_the_check_finds_a_ring_that_does_not_wait_for_its_buffers(on_standin):
    with pytest.raises(WrongData, match="the copied weights"):
        on_standin(load_by, "ring", [33 * MiB], "cuEventSynchronize")


@pytest.mark.parametrize("call", ["cuMemHostRegister", "cuMemHostUnregister"])
def test_registering_counts_as_part_of_the_load(on_standin, call):
    assert on_standin(load_by, "registered", SIZES, slow=f"{call}:50000") > 0.05


@pytest.mark.parametrize(
    ("registered_ms", "pool_ms", "answer"),
    [
        (198, 48, "The copy matters more than the allocator: copying so saves 208 ms, and the "
         "fastest allocator saves 34 ms."),
        (400, 48, "The allocator matters more than the copy"),
        (372, 48, "Neither"),
        (500, 48, "copying so saves nothing"),
        (198, None, "406 ms straight from pageable memory, and 198 ms registered first."),
    ],
)  # fmt: skip
def test_the_answer_says_whether_the_copy_matters_more(registered_ms, pool_ms, answer):
    run = make_run([])
    times = {("cuda-malloc", "pageable"): 406, ("cuda-malloc", "registered"): registered_ms}
    times |= {("cuda-malloc", "pinned"): 82, ("pool", "pinned"): pool_ms}
    for (allocator, way), ms in times.items():
        values = [Value((ms + step) / 1e3) for step in (-1, 0, 1) if ms]
        samples = [Sample(0, metrics={"load_with_weights": each}) for each in values]
        run.rows.append(Row("hot_load", allocator, {"weights": way}, "", samples=samples))
    (text,) = conclusions.copy_or_allocator(run)
    assert answer in text
