"""`allocbench run`: what it measures, what a failure costs, and what it refuses."""

import json

import pytest
from commands import SIZES, hot_load, statuses

from allocators.sizes import GiB
from allocbench.host import system


@pytest.mark.no_driver
def test_with_no_driver_host_memory_is_measured_and_the_rest_skipped(cli):
    done = cli("run", "--rounds", 2, "--workload", cli.model(SIZES))
    assert "No NVIDIA driver is installed" in done.stderr
    assert "skipped: pipeline with cuda-malloc, " in done.stdout
    shown = cli.json("show")
    assert (shown["run"]["gpu"], shown["run"]["complete"]) == (None, True)
    measured = [result for result in shown["results"] if result["status"] != "skipped"]
    assert statuses(measured) == {"pageable": "ok", "host-caching:upstream=pageable": "ok"}
    assert len(measured[0]["metrics"]["cold_load"]["samples"]) == 2
    assert "needs a GPU" in cli.refusal("nightly")
    assert "no NVIDIA driver" in cli.refusal("run", "--driver", "system")


@pytest.mark.parametrize(
    ("fault", "status", "reason", "code"),
    [
        ({"no_pools": True}, "skipped", "not supported", 0),
        ({"fail": "cuMemAllocFromPoolAsync:2@3"}, "out-of-memory", "4096 bytes (call 2)", 0),
        ({"crash": "cuMemAllocFromPoolAsync"}, "crashed", "SIGSEGV", 1),
        ({"hang": "cuMemPoolTrimTo"}, "timed-out", "after 3 s", 1),
    ],
)
def test_a_failing_backend_costs_its_own_row(cli, fault, status, reason, code):
    options = [*hot_load(cli, "async-pool", "cuda-malloc"), "--timeout", 3, "--rounds", 2]
    results = cli.measure(*cli.driver(devices=1, **fault), *options, expect=code)
    assert statuses(results) == {"async-pool": status, "cuda-malloc": "ok"}
    assert reason in results[0]["reason"]
    assert len(results[1]["metrics"]["unload"]["samples"]) == 2


@pytest.mark.parametrize("fault", [{"crash": "cuMemFreeHost"}, {"fail": "cuMemFreeHost:700"}])
def test_the_cases_after_a_crash_get_a_new_process(cli, fault):
    options = ["-s", "transfers:max_bytes=4KiB", "-a", "pinned"]
    results = cli.measure(*cli.driver(devices=1, **fault), *options, expect=1)
    assert [result["status"] for result in results] == ["crashed", "ok", "ok", "ok"]


def test_a_job_that_hangs_twice_is_given_up(cli):
    options = ["-s", "pipeline:elements=9", "-a", "async-pool", "--timeout", 2]
    results = cli.measure(*cli.driver(devices=1, hang="cuMemPoolTrimTo"), *options, expect=1)
    assert {result["status"] for result in results} == {"timed-out"}
    assert ["not reached" in result["reason"] for result in results] == [False] * 2 + [True] * 4


def test_a_missing_or_broken_library_costs_its_own_row(cli, plugin):
    (cli.folder / "rmm.py").write_text("raise ImportError('not here')")
    (cli.folder / "cupy.py").write_text("import os; os.abort()")
    specs = ("rmm-pool", "cupy-pool", f"{plugin},alloc=throwing", f"{plugin},free=absent", plugin)
    results = cli.measure(
        *cli.driver(), *hot_load(cli, *specs), expect=1, PYTHONPATH=str(cli.folder)
    )
    assert [result["status"] for result in results] == [
        "skipped",
        "crashed",
        "crashed",
        "skipped",
        "ok",
    ]
    assert "not here" in results[0]["reason"]
    assert "the pool is cursed" in results[2]["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-a", "rmm_pool"], "unknown allocator 'rmm_pool'; did you mean 'rmm-pool'?"),
        (
            ["--with", "async-pool:relase=1"],
            "unknown setting 'relase' of async-pool; did you mean 'release'?",
        ),
        (["-a", "async-pool:release=lots"], "'lots' is not a size"),
        (["-s", "hotload"], "unknown suite 'hotload'; did you mean 'hot_load'?"),
        (["-s", "pipeline:elements=0"], "not a whole number of at least 1"),
        (["--profile", "standrd"], "did you mean 'standard'?"),
        (["--profile", "full"], "unknown profile 'full'; choose from quick, standard"),
        (["--devices", "0,2"], "unknown device 2; did you mean 1?"),
        (["--devices", "gpu0"], "unknown device 'gpu0'"),
        (["--workload", "absent.safetensors"], "absent.safetensors"),
        (["-s", "pipeline", "--workload", "x"], "none of the chosen suites takes --workload"),
        (["--host", "../up"], "host name '../up'"),
        (["--results", "/dev/null/x"], "/dev/null is not a folder"),
        (["--resume"], "no unfinished run"),
        (["--rounds", "0"], "--rounds"),
        (["--rouds", "2"], "--rounds"),
        (["--without", "zerocopy"], "did you mean 'zero-copy'"),
        (["-a", "slab", "--without", "slab"], "leaves no allocator"),
    ],
)
def test_bad_input_is_refused_in_one_line_before_anything_is_measured(cli, arguments, message):
    assert message in cli.refusal("run", *cli.driver(), *arguments)
    assert not cli.results.exists()


def test_an_allocator_can_be_left_out_of_a_profile(cli):
    options = ["-shot_load", "--workload", cli.model(SIZES), "--without", "async-pool"]
    measured = statuses(cli.measure(*cli.driver(), *options, "--without", "rmm-pool"))
    assert list(measured) == ["cuda-malloc", "host-caching", "zero-copy"]


def test_a_workload_that_does_not_fit_is_refused_with_both_figures(cli):
    line = cli.refusal("run", *cli.driver(memory=GiB), *hot_load(cli, sizes=[3 * GiB]))
    assert "needs 3 GiB of device memory, and 1 GiB is free" in line
    options = hot_load(cli, "zero-copy", "cupy-pinned", sizes=[system.memory_bytes() * 3 // 5])
    assert "more than half of the host's" in cli.refusal("run", *cli.driver(), *options)
    options = hot_load(cli, "cupy-pinned", sizes=[system.memory_bytes() // 3])  # it rounds up
    assert "of host memory, more than half of the host's" in cli.refusal(
        "run", *cli.driver(), *options
    )


def test_each_round_has_every_job_in_a_new_order(cli):
    specs = [f"slab:size={size}MiB" for size in range(4, 10)]
    cli("run", *cli.driver(devices=1), "--rounds", 4, *hot_load(cli, *specs, sizes=[8]))
    (path,) = cli.results.glob("*/*.jsonl")
    taken = [json.loads(line) for line in path.read_text().splitlines()[2:-1]]
    assert [line["round"] for line in taken] == sorted([0, 1, 2, 3] * 6)
    orders = {
        tuple(line["samples"][0]["row"] for line in taken if line["round"] == n) for n in range(4)
    }
    assert len(orders) > 1
    assert all(sorted(order) == list(range(6)) for order in orders)
