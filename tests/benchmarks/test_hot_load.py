import pytest
from commands import SIZES, hot_load, statuses, value

from allocators.sizes import MiB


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
