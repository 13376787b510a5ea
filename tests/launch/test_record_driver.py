"""Recording a program that has no Python in it."""

import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from native_builds import NATIVE, built
from trace_samples import changes

from allocators.sizes import MiB
from allocbench.traces import limits, read, recordings
from allocbench.traces.driver_calls import Kind

RECORD = ["record", "-o", "out.trace"]


@pytest.fixture
def record(cli):
    def call(*command, driver=None, **options):
        cli(*RECORD, *(cli.driver() if driver is None else driver), "--", *command, **options)
        return read(cli.folder / "out.trace")

    return call


def test_every_kind_of_call_is_recorded_exactly(record, any_driver, program):
    trace = record(program, "every_kind", driver=any_driver)
    assert changes(trace) == [100, 3072, -3072, 500, -500, 600, -600, 2 * MiB, -100, -2 * MiB, 7]
    assert trace.events["stream"].tolist() == [0, 0, 0, 1, 1, 2, 2, 0, 0, 0, 0]
    assert trace.events["thread"].tolist() == [0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0]
    assert (trace.warnings, trace.default_streams) == ((), (0,))
    pinned = trace.driver_calls[trace.driver_calls["kind"] == Kind.PINNED]
    assert pinned[["frees", "size"]].tolist() == [(0, 8192), (1, 8192)]


def test_inspect_gives_the_share_of_the_run(cli, record, program):
    driver = cli.driver(slow="cuMemAlloc_v2:100000")
    record("sh", "-c", f"{program} one one second_device one; sleep 0.3", driver=driver)
    found = cli.json("inspect", "out.trace")
    assert [each["allocations"] for each in found["devices"]] == [2, 1]
    time = found["driver_time"]
    assert 0.3 <= time["seconds"] <= time["run_seconds"] - 0.3
    assert time["share"] == time["seconds"] / time["run_seconds"]
    assert f"{time['share']:.1%} of the run" in cli("inspect", "out.trace").stdout


def test_a_reset_frees_what_the_context_held(record, program):
    assert record(program, "reset").peak_bytes == 200 * MiB + 4096


def test_a_killed_process_keeps_every_call_and_is_reported(record, program):
    trace = record(program, "many", "die", expect=137)
    assert changes(trace) == [sign * size for size in range(1, 10001) for sign in (1, -1)]
    assert "no end mark" in trace.warnings[0]


def test_all_ranks_are_kept(record, program):
    trace = record("sh", "-c", f"{program} one one & env -i {program} one; wait")
    assert trace.peaks == {0: 24690, 1: 12345}
    assert "1 is device 0 of the driver in process" in trace.warnings[0]


@pytest.mark.parametrize("how", ["execl", "execle", "execlp", "fexecve", "system", "popen"])
def test_a_program_is_followed_however_it_starts_the_next(record, program, how):
    trace = record("env", f"HOW={how}", program, "one", "goes_on")
    assert trace.peaks == {0: 12345, 1: 12345}
    assert not any("no end mark" in warning for warning in trace.warnings)


def test_a_fork_with_the_pid_of_an_earlier_one_has_a_log_of_its_own(record):
    code = """if True:
        import ctypes, glob, os
        def work():
            cuda, it = ctypes.CDLL("libcuda.so.1"), ctypes.byref(context := ctypes.c_void_p())
            cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(it, 0), cuda.cuCtxSetCurrent(context)
            os._exit(cuda.cuMemAlloc_v2(it, 64))
        if not (first := os.fork()):
            work()
        os.wait()
        (log,) = glob.glob(f"{os.environ['ALLOCBENCH_FOLDER']}/*.driver")
        os.rename(log, log.replace(f"/{first}-", f"/{os.getpid()}-"))
        work()
    """
    assert record(sys.executable, "-c", code).peaks == {0: 64, 1: 64}


def test_a_program_under_exec_is_recorded_too(record, program):
    inner = [sys.executable, "-m", "allocbench", "exec", "-a", "best-fit", "--", program, "one"]
    trace = record(*inner)
    assert (changes(trace), trace.allocator, trace.warnings) == ([12345], None, ())


@pytest.mark.parametrize("script", ["$0 many_streams many_streams", "$0 many_streams; " * 2])
def test_more_streams_than_a_trace_has_numbers_for_cost_no_call(record, program, script):
    trace = record("sh", "-c", script, program)
    assert trace.allocations == 80000
    assert "streams, so some share a number" in trace.warnings[0]


def test_calls_of_an_unknown_version_are_reported_as_missing(cli):
    source = "int cuGetProcAddress(char* name, void** found) { return !(*found = name); }"
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", cli.folder / "libcuda.so.1"]
    subprocess.run(["cc", "-xc", "-", *options], input=source, text=True, check=True)
    call = "c.CDLL('libcuda.so.1').cuGetProcAddress(b'cuMemAlloc', c.byref(c.c_void_p()), 0, 0)"
    command = [sys.executable, "-c", f"import ctypes as c; {call}"]
    done = cli(*RECORD, "--driver", ".", "--", *command, expect=2)
    assert "may have missed calls" in done.stderr.splitlines()[-1]


def test_a_background_job_is_waited_for_or_reported(cli, record, program):
    trace = record("sh", "-c", f"{program} one; (sleep 0.5; setsid {program} one) &")
    assert (trace.allocations, len(trace.warnings)) == (2, 1)
    script = f"{program} one; sleep 2 >&- 2>&- &"
    trace = record("sh", "-c", script, driver=[*cli.driver(), "--wait", "0"])
    assert "is still running, so whatever it allocates from now on is missing" in trace.warnings[0]


def test_a_program_that_closes_all_its_files_gets_no_log_in_its_own(cli, record, program):
    assert record(program, "one", "close_all", "many").allocations == 10001
    assert (cli.folder / "own.txt").read_bytes() == b""


@pytest.mark.parametrize(("blocks", "message"), [(1500, "File too large"), (1, "is missing")])
def test_a_log_that_cannot_grow_is_reported_and_harms_nothing(record, program, blocks, message):
    trace = record("sh", "-c", f"{program} one; ulimit -f {blocks}; {program} many")
    assert trace.allocations == 1 + 4096 * (blocks > 1)
    assert any(message in warning for warning in trace.warnings)


def test_pinned_memory_alone_is_a_trace_too(record, program):
    trace = record(program, "only_pinned")
    assert (trace.peak_bytes, "only pinned" in trace.warnings[0]) == (8192, True)


def test_a_pool_that_hides_its_requests_is_named(cli, record, program):
    pool = cli.folder / "libtensorflow_framework.so"
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", pool], check=True)
    (warning,) = record(program, "one", LD_PRELOAD=str(pool)).warnings
    assert "TensorFlow was loaded" in warning
    assert "only the pool growing" in warning


def test_a_failed_write_keeps_the_last_trace_and_the_logs(cli, record, program, monkeypatch):
    before = record(program, "one").digest

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))

    command = ["sh", "-c", f"ulimit -f unlimited; {program} many"]
    variables = {"TMPDIR": str(cli.folder), "PYTHONDONTWRITEBYTECODE": "1"}  # it would cut them
    line = [sys.executable, "-m", "allocbench", *RECORD, *cli.driver(), "--", *command]
    options = {"cwd": cli.folder, "env": cli.env | variables, "preexec_fn": limit}
    done = subprocess.run(line, capture_output=True, text=True, **options)
    assert (done.returncode, read(cli.folder / "out.trace").digest) == (2, before)
    assert "can't write" in done.stderr
    again = shlex.split(done.stderr.split("`")[1])
    cli(*again[1:])
    assert read(cli.folder / "FILE").allocations == 10000

    monkeypatch.setattr(limits, "CALLS", 1000)
    folder = Path(again[-1])
    cut = recordings.gather(folder, recordings.Session.kept_in(folder), lambda libraries: None)
    assert 0 < len(cut.events) <= 1000
    assert "of the driver's 20,000 calls fit" in cut.warnings[0]


def test_a_folder_of_other_files_is_not_taken_for_logs(cli):
    (cli.folder / "20260101T120000-1a2b.jsonl").touch()
    assert "holds no logs" in cli.refusal(*RECORD, "--from-logs", ".")


def test_a_failed_request_is_kept(record, program):
    trace = record(program, "one", "too_much")
    assert (changes(trace), trace.failures["size"].tolist()) == ([12345], [1 << 40])
    assert (trace.driver_calls["size"].tolist(), trace.allocator) == ([12345, 0], "cuda-malloc")


def test_libtorchs_blocks_are_recorded_without_a_hook_and_its_profiler_still_hears(cli):
    source = NATIVE / "c10.cpp"
    profiler = built(
        "libc10.so", [source], "-shared", "-fPIC", "-DPROFILER", "-Wl,-soname,libc10.so"
    )
    allocator = built(
        "libc10_cuda.so", [source], "-shared", "-fPIC", profiler, f"-Wl,-rpath,{profiler.parent}"
    )
    calls = "f(1, 512, 1), f(2, 64, 0), f(1, -512, 1)"
    code = f"import ctypes; f = ctypes.CDLL('{allocator}').report; {calls}"
    done = cli(*RECORD, "--", sys.executable, "-I", "-c", code)
    assert (done.stdout, changes(read(cli.folder / "out.trace"))) == (
        "512\n64\n-512\n",
        [512, -512],
    )
    assert "rounded sizes and no streams" in done.stderr

    code = f"import torch; torch.Tensor(8); {code}; [f(3, 512, 1) for _ in range(99)]"
    fakes = str(NATIVE.with_name("fakes"))
    done = cli(*RECORD, "--", sys.executable, "-c", code, PYTHONPATH=fakes)
    assert "PyTorch's history has only 1 of its 100 allocations" in done.stderr
