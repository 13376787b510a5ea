"""The programs use the packages in fakes/, under an interpreter that has no allocbench."""

import os
import pty
import signal
import subprocess
import sys
import venv
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from allocbench.traces import read
from allocbench.traces.pairing import PACED_CALL
from allocbench.workflows import recorder

FAKES = Path(__file__).with_name("fakes")
TAKES = {"torch": "torch.Tensor", "cupy": "cupy.cuda.alloc", "rmm": "rmm.DeviceBuffer"}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    return folder / "bin" / "python"


@pytest.fixture
def command(cli, python):
    """The arguments that record a program with this text."""
    cli.env["PYTHONPATH"] = str(FAKES)

    def write(text):
        (cli.folder / "service.py").write_text(dedent(text))
        return ["record", "-o", "out.trace", "--", python, "service.py"]

    return write


def calls(cli):
    """The recorded sizes, with frees negative."""
    trace = read(cli.folder / "out.trace")
    return (trace.sizes[trace.events["block"]] * np.where(trace.events["frees"], -1, 1)).tolist()


def test_the_recorder_writes_calls_as_the_reader_has_them():
    call = (True, 1 << 63, 2, 3, 4, 5, True)
    assert recorder.CALL.pack(*call) == np.array([call], PACED_CALL).tobytes()


def test_output_arguments_and_exit_code_are_kept(cli, command):
    program = """
        import sys, torch
        torch.Tensor(100).free(), torch.Tensor(30)
        print(__name__, sys.argv[1:]), print("a complaint", file=sys.stderr)
        sys.exit(7)
    """
    done = cli(*command(program), "-o", "--json", expect=7)
    assert done.stdout == "__main__ ['-o', '--json']\n"
    assert done.stderr.splitlines() == [
        "a complaint",
        "Recorded 2 allocations, with a peak of 100 B, in out.trace.",
    ]
    assert calls(cli) == [100, -100, 30]


@pytest.mark.parametrize(
    ("library", "stop"), [("torch", signal.SIGINT), *((name, signal.SIGTERM) for name in TAKES)]
)
def test_a_program_that_is_stopped_leaves_its_trace(cli, command, library, stop):
    program = f"import time, {library}; a = {TAKES[library]}(64); print(flush=True); time.sleep(60)"
    process = cli.start(*command(program))
    process.stdout.readline()
    process.send_signal(stop)
    process.communicate(timeout=30)
    assert process.returncode == 128 + stop
    assert calls(cli) == [64]


def test_ctrl_c_in_a_terminal_reaches_the_program_once(cli, command):
    program = """
        import signal, sys, time, torch
        seen = []
        signal.signal(signal.SIGINT, lambda *_: seen.append(torch.Tensor(8)))
        print(flush=True)
        while not seen:
            time.sleep(0.01)
        time.sleep(0.2)
    """
    keyboard, terminal = pty.openpty()
    line = ["setsid", "--ctty", sys.executable, "-m", "allocbench", *command(program)]
    options = {"cwd": cli.folder, "env": cli.env, "stdin": terminal, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, **options) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(30) == 0
    os.close(keyboard), os.close(terminal)
    assert calls(cli) == [8]


@pytest.mark.parametrize(("ending", "code"), [("1 / 0", 1), ("os._exit(3)", 3)])
def test_a_program_that_fails_leaves_its_trace(cli, command, ending, code):
    process = cli.start(*command(f"import os, torch; torch.Tensor(5); {ending}"))
    process.communicate(timeout=30)
    assert (process.returncode, calls(cli)) == (code, [5])


def test_cupy_is_asked_whether_its_stream_is_idle_but_not_during_a_capture(cli, command):
    program = """
        import cupy
        for cupy.thread.busy, cupy.thread.capturing in (0, 0), (1, 0), (0, 1), (0, 0):
            cupy.cuda.alloc(10)
    """
    cli(*command(program))
    trace = read(cli.folder / "out.trace")
    assert (trace.idle.tolist(), trace.default_streams) == ([True, False, False, True], (0,))


def test_cupy_is_recorded_on_every_thread_and_under_any_allocator(cli, command):
    program = """
        import cupy, os, threading
        blocks = [cupy.cuda.alloc(10), cupy.cuda.alloc(0)]
        def work():
            cupy.thread.stream = 99
            blocks[0] = cupy.cuda.alloc(20)
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        for allocator in (None, cupy.cuda.get_allocator()):
            cupy.cuda.set_allocator(allocator)
            cupy.cuda.alloc(30)
        assert len(cupy.in_use) == 2
        os.kill(os.getpid(), 9)
    """
    cli(*command(program), expect=137)
    assert calls(cli) == [10, 20, -10, 30, -30, 30, -30]
    trace = read(cli.folder / "out.trace")
    assert trace.events["thread"][:3].tolist() == [0, 1, 1]
    assert trace.events["stream"][:3].tolist() == [0, 1, 0]
    assert trace.warnings == ()


def test_rmm_is_recorded_through_changes_of_resource_without_the_pools_slabs(cli, command):
    program = """
        import rmm
        first = rmm.DeviceBuffer(10)
        pool = rmm.mr.PoolMemoryResource(rmm.mr.get_current_device_resource())
        rmm.mr.set_current_device_resource(pool)
        assert rmm.mr.get_current_device_resource() is pool
        second = rmm.DeviceBuffer(20)
        first.free()
        rmm.reinitialize(pool_allocator=True)
        rmm.DeviceBuffer(30)
        rmm._compiled.device = 1
        rmm.DeviceBuffer(40)
    """
    cli(*command(program))
    assert calls(cli) == [10, 20, -10, 30, 40]
    assert read(cli.folder / "out.trace").peaks == {0: 50, 1: 40}


def test_the_program_sees_its_own_memory_and_logs(cli, command):
    program = """
        import cupy, rmm
        cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
        assert cupy.cuda.alloc(10).mem.prefetch("stream") == "stream"
        assert rmm.get_log_filenames()[0] is None
        rmm.enable_logging("mine.csv")
        assert rmm.get_log_filenames()[0] == "mine.dev0.csv"
        rmm.DeviceBuffer(20)
    """
    cli(*command(program))
    assert calls(cli) == [20]


def test_modules_and_entry_points_keep_their_own_sitecustomize(cli, command, python):
    (cli.folder / "site").mkdir()
    (cli.folder / "site" / "sitecustomize.py").write_text("SIZE = 12")
    program = "import sitecustomize, torch; torch.Tensor(sitecustomize.SIZE)"
    *head, _, _ = command(f"#!{python}\n{program}")
    (cli.folder / "service.py").chmod(0o755)
    for start in ([python, "-m", "service"], ["./service.py"]):
        cli(*head, *start, PYTHONPATH=f"{FAKES}:{cli.folder / 'site'}")
        assert calls(cli) == [12]
        (cli.folder / "out.trace").unlink()


def test_the_largest_of_several_processes_is_kept(cli, command):
    program = """
        import multiprocessing, cupy, torch
        child = multiprocessing.get_context("fork").Process(target=torch.Tensor, args=[500])
        child.start(), child.join()
        cupy.cuda.alloc(9)
    """
    assert "left out cupy in process" in cli(*command(program)).stderr
    assert calls(cli) == [500]


def test_what_cannot_be_recorded_is_refused(cli, command):
    assert "no GPU allocation" in cli.refusal(*command("import torch"))
    assert "no trace was written" in cli(*command("exit(5)"), expect=5).stderr
    arguments = command("import torch; torch.Tensor(1)")
    line = cli.refusal(*arguments, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert "does not yet support recordHistory" in line
    assert "-- python service.py" in cli.refusal(*arguments[:4], "service.py")
    assert "no folder" in cli.refusal("record", "-o", "absent/out.trace", *arguments[3:])
    assert not (cli.folder / "out.trace").exists()
