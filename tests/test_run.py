"""`allocbench run`, end to end."""

import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import wait_for

from allocators import cuda
from allocators.sizes import GiB, MiB
from allocbench.measure import system
from allocbench.store.history import History

SIZES = [3, 1000, 4096, 70_001, 3 * MiB]


def hot_load(cli, *allocators, sizes=SIZES):
    return ["-s", "hot_load", "--workload", cli.model(sizes), *(f"-a{name}" for name in allocators)]


def statuses(results):
    return {result["allocator"]: result["status"] for result in results}


def value(result, metric):
    return result["metrics"][metric]["value"]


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
    ("devices", "elements"), [(1, 144_000), (2, 144_000), (3, 100_003), (8, 144_000), (8, 5)]
)
def test_the_pipeline_gives_right_data_on_any_split(cli, devices, elements):
    suite = f"pipeline:elements={elements},chunk_bytes=20000"
    specs = ("cuda-malloc", "async-pool", "host-caching", "zero-copy")
    results = cli.measure(*cli.driver(devices=devices), "-s", suite, *(f"-a{s}" for s in specs))
    assert [(r["allocator"], r["status"]) for r in results] == [
        (s, "ok") for s in specs for _ in "ab"
    ]
    assert value(results[0], "peak_bytes") == min(devices, elements) * 2 * MiB


def test_two_lanes_on_one_gpu_say_so(cli, any_driver):
    results = cli.measure(
        *any_driver, "--devices", "0,0", "-s", "pipeline:elements=999983", "-aasync-pool"
    )
    assert {(r["status"], r["params"]["lanes"]) for r in results} == {("ok", "same device")}
    assert "lanes=same device" in cli("show").stdout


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


def test_a_pool_is_not_opened_to_gpus_that_the_suite_does_not_use(cli):
    results = cli.measure(*cli.driver(devices=3, most_peers=1), *hot_load(cli, "async-pool"))
    assert statuses(results) == {"async-pool": "ok"}


@pytest.mark.parametrize(
    ("config", "extra"),
    [({}, "cu13"), ({"cuda_version": 12080}, "cu12"), ({"architecture": 70}, "cu12")],
)
def test_the_extra_is_chosen_from_the_driver_and_the_gpu(cli, config, extra):
    script = Path(__file__).parents[1] / "scripts" / "choose_extra.py"
    environment = {"LD_LIBRARY_PATH": cli.driver(**config)[1]}
    assert (
        subprocess.check_output([sys.executable, script], env=environment, text=True)
        == extra + "\n"
    )
    if extra == "cu12" and cuda.bindings().CUDA_VERSION >= 13000:
        assert "with its cu12 extra" in cli.refusal("run", *cli.driver(**config))


def test_a_workload_that_does_not_fit_is_refused_with_both_figures(cli):
    line = cli.refusal("run", *cli.driver(memory=GiB), *hot_load(cli, sizes=[3 * GiB]))
    assert "needs 3 GiB of device memory, and 1 GiB is free" in line
    options = hot_load(cli, "zero-copy", "cupy-pinned", sizes=[system.memory_bytes() * 3 // 5])
    assert "more than half of the host's" in cli.refusal("run", *cli.driver(), *options)
    options = hot_load(cli, "cupy-pinned", sizes=[system.memory_bytes() // 3])  # it rounds up
    assert "of host memory, more than half of the host's" in cli.refusal(
        "run", *cli.driver(), *options
    )


def test_an_unusable_driver_is_refused_and_never_replaced_by_another(cli):
    assert "is not a folder" in cli.refusal("run", "--driver", "absent")
    assert "holds no libcuda.so.1" in cli.refusal("run", "--driver", cli.folder)
    (cli.folder / "libcuda.so.1").write_text("not a library")
    usable = cli.driver("usable")[1]
    assert "no usable libcuda.so.1" in cli.refusal(
        "run", "--driver", cli.folder, LD_LIBRARY_PATH=usable
    )
    assert "SYSTEM_DRIVER_MISMATCH" in cli.refusal("run", *cli.driver(fail="cuInit:803"))
    assert "SIGSEGV" in cli.refusal("run", *cli.driver(crash="cuInit"))
    assert "needs 12 or later" in cli.refusal("run", *cli.driver(cuda_version=11020))
    assert "NO_DEVICE" in cli.refusal("run", LD_LIBRARY_PATH=cli.driver(devices=0)[1])


def test_a_gpu_host_without_the_extra_is_told_which_to_install(cli):
    (cli.folder / "sitecustomize.py").write_text("import sys; sys.modules['cuda'] = None")
    line = cli.refusal("run", *cli.driver(cuda_version=12080), PYTHONPATH=str(cli.folder))
    assert "install allocbench with its cu12 extra" in line


def test_a_run_is_labelled_with_the_library_that_was_loaded(cli):
    folder = Path(cli.driver(version="111.1")[1])
    with (folder / "libcuda.so.1").open("ab") as library:
        library.write(b"/etc/nvidia/nvidia-application-profiles-590.48.01-rc")
    done = cli("run", "--driver", folder, "--rounds", 1, *hot_load(cli, "slab"))
    assert "Only the user-mode driver is 590.48.01; the kernel driver is 580.0.1." in done.stdout


def test_a_busy_gpu_is_refused_or_marks_the_run(cli):
    (busy := cli.folder / "busy").write_text("4242\n")
    options = [*cli.driver(), "--rounds", 1, *hot_load(cli, "slab")]
    assert "computing on GPU 0 (pid 4242)" in cli.refusal(
        "run", *options, STANDIN_BUSY_FILE=str(busy)
    )
    assert "Disturbed: " in cli("run", *options, "--allow-busy", STANDIN_BUSY_FILE=str(busy)).stdout
    assert (
        "Disturbed"
        not in cli("run", *options, STANDIN_BUSY_FILE=str(busy), STANDIN_NVML_DENY="1").stdout
    )


def samples_on_disk(cli):
    return sum(path.read_bytes().count(b'"samples"') for path in cli.results.glob("*/*.jsonl"))


@pytest.mark.parametrize("seen_by", ["nvml", "memory"])
def test_a_process_that_arrives_later_marks_the_run(cli, seen_by):
    busy, driver = cli.folder / "busy", cli.driver(devices=1, slow="cuMemPoolDestroy:100000")
    run = cli.start(
        "run", *driver, "--rounds", 8, *hot_load(cli, "async-pool"), STANDIN_BUSY_FILE=str(busy)
    )
    wait_for(lambda: samples_on_disk(cli))
    if seen_by == "nvml":
        busy.write_text("4242\n")
    else:
        (cli.folder / "conf").write_text(f"devices=1\nmemory={3 * GiB}\n")
        (cli.folder / "conf").replace(Path(driver[1], "standin.conf"))
    run.communicate()
    expected = "pid 4242" if seen_by == "nvml" else "moved the free memory of GPU 0 by 1 GiB"
    assert expected in History(cli.results).find(None).facts.disturbed


def processes_with(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent.name] * (text.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def test_a_killed_run_keeps_its_samples_frees_the_gpu_and_resumes(cli):
    driver = cli.driver(devices=1)
    options = [*driver, "--rounds", 4, *hot_load(cli, "cuda-malloc", "async-pool")]
    run = cli.start("run", *options, STANDIN_HANG="cuMemPoolTrimTo")
    wait_for(lambda: list(cli.results.glob("*/*.jsonl")))
    assert "another allocbench is measuring on GPU 0" in cli.refusal("run", *options)
    run.kill()
    run.communicate()
    wait_for(lambda: not processes_with(driver[1]))

    run = cli.start("run", "--resume", STANDIN_SLOW="cuMemPoolDestroy:200000")
    wait_for(lambda: samples_on_disk(cli) >= 3)
    run.send_signal(signal.SIGINT)
    assert "Traceback" not in run.communicate()[1]
    (path,) = cli.results.glob("*/*.jsonl")
    kept = path.read_bytes()
    path.write_bytes(kept + b'{"round":3,"samples":[{"ro')
    assert cli.json("show")["run"]["complete"] is False

    assert "it was started with rounds 4, not 5" in cli.refusal("run", "--resume", "--rounds", 5)
    cli.driver(devices=1, version="590.1")
    assert "the driver has changed from 580.0.1" in cli.refusal("run", "--resume")
    cli.driver(devices=1)
    code = system.code_digest().encode()
    path.write_bytes(kept.replace(code, b"0" * len(code)))
    assert "code has changed" in cli.refusal("run", "--resume")
    path.write_bytes(kept + b'{"round":3,"samples":[{"ro')

    cli("run", "--resume", *options)
    shown = cli.json("show")
    assert (shown["run"]["complete"], shown["warnings"]) == (True, [])
    assert [len(result["metrics"]["unload"]["samples"]) for result in shown["results"]] == [4, 4]
    assert path.read_bytes().startswith(kept)


def test_a_full_disk_is_named_and_the_run_resumes(cli):
    options = [*cli.driver(devices=1, slow="cuMemPoolDestroy:100000"), "--rounds", 6]
    run = cli.start("run", *options, *hot_load(cli, "async-pool"))
    wait_for(lambda: samples_on_disk(cli))
    (path,) = cli.results.glob("*/*.jsonl")
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 900,) * 2)
    assert f"can't write {path.relative_to(cli.folder)}" in run.communicate()[1]
    assert run.returncode == 2
    cli("run", "--resume")
    assert len(cli.json("show")["results"][0]["metrics"]["unload"]["samples"]) == 6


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


def test_memory_is_not_reported_where_the_gpu_shares_it(cli):
    (result,) = cli.measure(*cli.driver(integrated=True), *hot_load(cli, "cuda-malloc"))
    assert (result["status"], "peak_bytes" in result["metrics"]) == ("ok", False)
    assert "shares its memory" in result["notes"]["memory"]


def test_inspect_prints_a_files_counts(cli):
    model = cli.model([1000, 3000])
    assert cli.json("inspect", model)["peak_bytes"] == 4000
    assert "2 allocations, 0 frees" in cli("inspect", model).stdout


def test_doctor_says_what_cannot_run_and_why(cli):
    found = cli.json("doctor", *cli.driver(devices=1, no_pools=True))
    assert found["host"]["gpu"] == "Stand-in GPU"
    assert found["allocators"]["cuda-malloc"] == {"available": True, "reason": None}
    assert "not supported" in found["allocators"]["async-pool"]["reason"]
    assert "needs 2 GPUs" in found["suites"]["peer"]["reason"]
    assert found["probes"]["pools"]["result"] == "no"


def test_doctor_names_the_pool_copy_fault(cli):
    text = cli("doctor", *cli.driver(pool_copy_fault=1)).stdout
    assert "CUDA 11.2" in text
    assert "cudaMemcpyPeerAsync" in text
