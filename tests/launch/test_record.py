"""The programs use the packages in fakes/, under an interpreter that has no allocbench."""

import os
import pty
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from commands import wait_for
from trace_samples import changes

from allocbench.launch.hooks import cupy_hook
from allocbench.traces import read
from allocbench.traces.pairing import EMPTIED, FAILED, PACED_CALL

FAKES = Path(__file__).parents[1] / "fakes"
TAKES = {"torch": "torch.Tensor", "cupy": "cupy.cuda.alloc", "rmm": "rmm.DeviceBuffer"}
LAUNCHER = '"$@"; exit'
LONG_CALL = "system(b'echo; exec cat >/dev/null')"
"""A C call that prints a line once it has begun, and goes on until its input is closed."""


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
        return ["record", "-o", "out.trace", "--wait", "1", "--", python, "service.py"]

    return write


@pytest.fixture
def started(cli, command):
    """Records a program in a process group of its own, and returns once it has printed a line."""
    processes = []

    def start(text, launcher=None, patience_seconds=60):
        *head, python, script = command(text)
        tail = ["sh", "-c", launcher, "sh", python, script] if launcher else [python, script]
        main = (
            "from allocbench import cli; from allocbench.launch import supervision; "
            f"supervision.PATIENCE_SECONDS = {patience_seconds}; cli.main()"
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": cli.folder, "env": cli.env, "text": True, "start_new_session": True}
        line = [sys.executable, "-c", main, *head, *tail]
        processes.append(process := subprocess.Popen(line, **pipes, **options))
        process.stdout.readline()
        return process

    yield start
    for process in processes:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def send(process, stop, kill=os.kill):
    """Returns once `record` has taken the signal, so that a later one can't overtake it."""
    kill(process.pid, stop)
    wait_for(lambda: f"ShdPnd:\t{0:016}" in Path(f"/proc/{process.pid}/status").read_text())


def calls(cli):
    return changes(read(cli.folder / "out.trace"))


def test_the_recorder_writes_calls_as_the_reader_has_them():
    call = (True, 1 << 63, 2, 3, 4, 5, True)
    assert cupy_hook.CALL.pack(*call) == np.array([call], PACED_CALL).tobytes()
    assert (cupy_hook.FAILED, cupy_hook.EMPTIED) == (FAILED, EMPTIED)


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


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_program_behind_a_launcher_is_stopped_and_waited_for(cli, started, kill):
    program = """
        import signal, sys, time, torch
        torch.Tensor(64)
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), torch.Tensor(8), sys.exit()))
        print(flush=True), time.sleep(60)
    """
    process = started(program, LAUNCHER)
    kill(process.pid, signal.SIGTERM)
    assert (process.wait(30), calls(cli)) == (143, [64, 8])


def test_a_forked_worker_is_stopped_once_its_parent_has_ended(cli, started):
    program = """
        import os, signal, sys, time, torch
        def shut_down(*_):
            time.sleep(0.3)
            print("the worker", "has ended" if os.waitpid(worker, os.WNOHANG)[0] else "runs")
            sys.exit()
        signal.signal(signal.SIGTERM, shut_down)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        if not (worker := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            torch.Tensor(64), os.kill(os.getppid(), signal.SIGUSR1)
        else:
            signal.sigwait([signal.SIGUSR1]), print(flush=True)
        time.sleep(60)
    """
    process = started(program, LAUNCHER)
    process.terminate()
    assert process.communicate(timeout=30)[0] == "the worker runs\n"
    assert calls(cli) == [64]


def test_stopping_a_fork_leaves_its_parent_alone(cli, command):
    program = """
        import os, signal, time, torch
        torch.Tensor(64)
        for _ in range(20):
            if not (child := os.fork()):
                time.sleep(30), os._exit(0)
            os.kill(child, signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
        time.sleep(0.3), torch.Tensor(8)
    """
    cli(*command(program))
    assert calls(cli) == [64, 8]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_process_that_stays_is_neither_waited_for_long_nor_killed(cli, started, is_stopped):
    program = f"""
        import os, signal, sys, time, torch
        ready, tell = os.pipe()
        if not os.fork():
            signal.signal(signal.SIGTERM, lambda *_: print("asked to stop"))
            torch.Tensor(8), os.write(tell, b".")
            sys.stdin.read(), print("alive"), sys.exit()
        os.read(ready, 1), torch.Tensor(64), print(flush=True), time.sleep({60 * is_stopped})
    """
    process = started(program, patience_seconds=3 if is_stopped else 60)
    if is_stopped:
        process.terminate()
    assert (process.wait(30), calls(cli)) == (143 * is_stopped, [64, 8])
    output, messages = process.communicate(timeout=30)
    assert output == "asked to stop\n" * is_stopped + "alive\n"
    assert "is still running" in messages


@pytest.mark.parametrize(
    ("kill", "launcher"),
    [
        (os.kill, None),
        (os.killpg, None),
        (os.killpg, LAUNCHER),
        (os.kill, """trap 'kill $!' TERM; "$@" & wait"""),
    ],
)
def test_sigterm_reaches_the_programs_handler_once(started, kill, launcher):
    program = """
        import os, signal, time, torch
        torch.Tensor(64)
        signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"handled\\n"))
        print(flush=True), time.sleep(60)
    """
    process = started(program, launcher)
    send(process, signal.SIGTERM, kill)
    assert process.stdout.readline() == "handled\n"
    process.send_signal(signal.SIGHUP)
    process.wait(30)
    assert process.stdout.read() == ""


@pytest.mark.parametrize(
    ("stop", "again"),
    [(signal.SIGTERM, "os.kill(os.getpid(), stop)"), (signal.SIGINT, "signal.raise_signal(stop)")],
)
def test_a_handler_that_raises_its_signal_again_leaves_the_trace(cli, started, stop, again):
    program = f"""
        import os, signal, time, torch
        def handle(stop, frame):
            signal.signal(stop, signal.SIG_DFL), torch.Tensor(8)
            {again}
            torch.Tensor(1)
        torch.Tensor(64)
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        assert signal.signal(signal.SIGTERM, handle) is signal.SIG_DFL
        signal.signal(signal.SIGINT, handle)
        print(flush=True), time.sleep(60)
    """
    process = started(program)
    process.send_signal(stop)
    assert (process.wait(30), calls(cli)) == (128 + stop, [64, 8])


@pytest.mark.parametrize(
    "take",
    [
        "torch.Tensor(64)",
        "thread = threading.Thread(target=torch.Tensor, args=[64]); thread.start(); thread.join()",
        "rmm.DeviceBuffer(64)",
    ],
)
def test_sigterm_ends_a_long_c_call_and_leaves_the_trace(cli, started, take):
    library = "rmm" if "rmm" in take else "torch"
    process = started(f"import os, threading, {library}; {take}; os.{LONG_CALL}")
    process.terminate()
    assert (process.wait(30), calls(cli)) == (143, [64])


@pytest.mark.parametrize(
    ("take", "code"),
    [("pass", 143), ("kept = cupy.cuda.alloc(64)", 143), ("torch.Tensor(64)", 137)],
)
def test_a_call_that_holds_the_gil_delays_the_end_only_with_something_to_save(started, take, code):
    program = f"import ctypes, cupy, torch; {take}; ctypes.PyDLL(None).{LONG_CALL}"
    process = started(program, patience_seconds=0.2)
    process.terminate()
    assert process.wait(30) == code
    assert ("did not save in time" in process.communicate(timeout=30)[1]) == (code == 137)


@pytest.mark.parametrize(
    "program",
    [
        "torch.Tensor(64); signal.signal(15, lambda *_: signal.signal(15, signal.SIG_DFL))",
        "libc.signal(15, libc.getpid); torch.Tensor(64)",
        "torch.Tensor(64); libc.signal(15, libc.getpid)",
    ],
)
def test_a_shutdown_of_the_programs_own_is_not_cut_short(cli, started, program):
    head = "import ctypes, os, signal, time, torch; libc = ctypes.CDLL(None)"
    tail = "os.kill(os.getpid(), 15); print(flush=True); time.sleep(0.6); torch.Tensor(8)"
    process = started(f"{head}; {program}; {tail}", patience_seconds=0)
    assert (process.wait(30), calls(cli)) == (0, [64, 8])


def test_a_second_signal_while_saving_does_not_cost_the_trace(cli, command):
    program = """
        import os, signal, torch
        dump = torch.memory._dump_snapshot
        def interrupted(name):
            os.kill(os.getpid(), signal.SIGINT), os.kill(os.getpid(), signal.SIGTERM), dump(name)
        torch.memory._dump_snapshot = interrupted
        torch.Tensor(64)
    """
    cli(*command(program), expect=143)
    assert calls(cli) == [64]


def test_an_rmm_program_that_aborts_keeps_what_reached_the_disk(cli, command):
    program = """
        import os, resource, rmm
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        kept = [rmm.DeviceBuffer(size) for size in range(1, 1001)]
        os.abort()
    """
    cli(*command(program), expect=134)
    sizes = calls(cli)
    assert len(sizes) > 500
    assert sizes == list(range(1, len(sizes) + 1))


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
    assert "cupy left no end mark" in trace.warnings[0]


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
    assert calls(cli) == [20, 10, -10]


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


def test_several_processes_are_all_kept(cli, command):
    program = """
        import multiprocessing, cupy, torch
        child = multiprocessing.get_context("fork").Process(target=torch.Tensor, args=[500])
        child.start(), child.join()
        cupy.cuda.alloc(9)
    """
    assert "1 is device 0 of cupy in process" in cli(*command(program)).stderr
    assert calls(cli) == [500, 9, -9]
    assert read(cli.folder / "out.trace").peaks == {0: 500, 1: 9}


def test_what_cannot_be_recorded_is_refused(cli, command):
    assert "no GPU allocation" in cli.refusal(*command("import torch"))
    assert "no trace was written" in cli(*command("exit(5)"), expect=5).stderr
    arguments = command("import torch; torch.Tensor(1)")
    line = cli.refusal(*arguments, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert "does not yet support recordHistory" in line
    assert "-- python service.py" in cli.refusal(*arguments[:6], "service.py")
    assert "no folder" in cli.refusal("record", "-o", "absent/out.trace", *arguments[3:])
    assert not (cli.folder / "out.trace").exists()


def warnings(cli):
    return " ".join(read(cli.folder / "out.trace").warnings)


@pytest.mark.parametrize("library", TAKES)
@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("os.execvp('true', ['true'])", 0),
        ("ctypes.CDLL(None).exit(3)", 3),
        ("os.kill(os.getpid(), signal.SIGUSR1)", 138),
    ],
)
def test_an_ending_that_skips_pythons_own_leaves_the_whole_trace(
    cli, command, library, ending, code
):
    program = f"import ctypes, os, signal, {library}; a = {TAKES[library]}(64); {ending}"
    cli(*command(program), expect=code)
    assert calls(cli) == [64]
    assert not warnings(cli) or "its log has each call until then" in warnings(cli)


@pytest.mark.parametrize("library", TAKES)
def test_a_killed_worker_keeps_all_but_its_last_moment_and_is_reported(cli, command, library):
    program = f"""
        import glob, os, time, {library}
        if not os.fork():
            kept = {TAKES[library]}(64)
            pattern = f"{{os.environ['ALLOCBENCH_FOLDER']}}/{{os.getpid()}}-*.{library}*"
            while not any(os.path.getsize(path) > 0 for path in glob.glob(pattern)):
                time.sleep(0.05)
            time.sleep(0.3), os.kill(os.getpid(), 9)
        os.wait()
    """
    cli(*command(program))
    assert calls(cli) == [64]
    assert f"{library} left no end mark" in warnings(cli)


@pytest.mark.parametrize("stop", [signal.SIGUSR1, signal.SIGQUIT])
def test_other_signals_are_passed_on(cli, started, stop):
    program = f"""
        import signal, sys, time, torch
        signal.signal({stop:d}, lambda *_: (torch.Tensor(8), sys.exit()))
        torch.Tensor(64), print(flush=True), time.sleep(60)
    """
    process = started(program)
    process.send_signal(stop)
    assert (process.wait(30), calls(cli)) == (0, [64, 8])


@pytest.mark.parametrize("library", TAKES)
@pytest.mark.parametrize("end", [256, 100_000])
def test_no_log_is_written_into_a_file_of_the_programs(cli, command, library, end):
    program = f"""
        import os, signal, {library}
        first = {TAKES[library]}(64)
        os.closerange(3, {end})
        own = [open(f"own{{n}}.txt", "w") for n in range(20)]
        second = {TAKES[library]}(8)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    cli(*command(program), expect=143)
    assert {path.read_bytes() for path in cli.folder.glob("own*.txt")} == {b""}
    assert calls(cli) == [64, 8]


@pytest.mark.parametrize("library", ["torch", "rmm"])
def test_nor_into_one_of_a_daemon_that_opens_many(cli, command, library):
    program = f"""
        import os, signal, time, {library}
        first = {TAKES[library]}(64)
        os.closerange(3, 100_000), time.sleep(0.6)
        own = [open(f"own{{n}}.txt", "w") for n in range(950)]
        os.kill(os.getpid(), signal.SIGTERM)
    """
    cli(*command(program), expect=143)
    assert {path.read_bytes() for path in cli.folder.glob("own*.txt")} == {b""}


@pytest.mark.parametrize("library", TAKES)
def test_a_log_that_cannot_be_written_is_reported(cli, command, library):
    program = f"""
        import os, resource, time, {library}
        first = {TAKES[library]}(64)
        time.sleep(0.5)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        second = {TAKES[library]}(8)
        os._exit(0)
    """
    process = cli.start(*command(program))
    messages = process.communicate(timeout=30)[1]
    assert "could not write its log" in messages


def test_a_child_with_an_environment_of_its_own_is_recorded(cli, command):
    program = f"""
        import subprocess, sys
        code = "import torch; torch.Tensor(64)"
        subprocess.check_call([sys.executable, "-c", code], env={{"PYTHONPATH": "{FAKES}"}})
    """
    *head, python, script = command(program)
    cli(*head, "sh", "-c", f"PYTHONPATH=/nowhere {python} {script}")
    assert calls(cli) == [64]


def test_a_library_that_a_pth_file_has_imported_is_recorded(cli, tmp_path):
    venv.create(tmp_path / "early", symlinks=True)
    (packages,) = tmp_path.glob("early/lib/*/site-packages")
    (packages / "early.pth").write_text(f"{FAKES}\nimport torch\n")
    python = tmp_path / "early/bin/python"
    cli("record", "-o", "out.trace", "--", python, "-c", "import torch; torch.Tensor(64)")
    assert calls(cli) == [64]


def test_the_program_cannot_turn_the_history_off(cli, command):
    program = """
        import torch
        torch.Tensor(64)
        torch.cuda.memory._record_memory_history(max_entries=10)
        torch.cuda.memory._record_memory_history(enabled=None)
        torch.Tensor(8)
    """
    cli(*command(program))
    assert calls(cli) == [64, 8]


def test_rmms_resource_is_followed_however_it_is_set(cli, command):
    program = """
        import rmm
        rmm._compiled.set_current_device_resource(rmm.mr.CudaMemoryResource())
        rmm.DeviceBuffer(64)
        rmm._compiled._resources[0] = rmm.mr.CudaMemoryResource()
        rmm.DeviceBuffer(8)
    """
    cli(*command(program))
    assert calls(cli)[0] == 64
    assert "rmm's resource was replaced unseen" in warnings(cli)


def test_a_free_through_an_earlier_resource_of_rmms_is_saved(cli, command):
    program = """
        import os, rmm
        first, second = rmm.DeviceBuffer(64), rmm.DeviceBuffer(32)
        rmm.reinitialize()
        first.free(), rmm.DeviceBuffer(8), os._exit(0)
    """
    cli(*command(program))
    assert calls(cli) == [64, 32, -64, 8]


def test_the_program_finds_the_pool_behind_cupys_allocator(cli, command):
    program = """
        import cupy
        pool = type("Pool", (), {"malloc": lambda self, size: cupy._malloc(size)})()
        cupy.cuda.set_allocator(pool.malloc)
        assert cupy.cuda.get_allocator().__self__ is pool
        cupy.cuda.alloc(64)
    """
    cli(*command(program))
    assert calls(cli) == [64, -64]


def test_logs_that_cannot_be_read_are_kept(cli, command):
    program = """
        import os, torch
        torch.memory._dump_snapshot = lambda name: open(name, "wb").write(b"\\x80\\x04damaged")
        torch.Tensor(64)
    """
    assert "the logs are kept" in cli.refusal(*command(program), TMPDIR=str(cli.folder))
    assert len([*cli.folder.glob("allocbench-*/*.torch")]) == 1


def test_a_cupy_allocator_that_wraps_the_current_one_counts_once(cli, command):
    program = """
        import cupy
        inner = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(lambda size: inner(size))
        cupy.cuda.alloc(64)
    """
    cli(*command(program))
    assert calls(cli) == [64, -64]


def test_ranks_that_are_forked_after_importing_rmm_have_their_own_logs(cli, command):
    program = """
        import os, rmm
        for size in (64, 32):
            if not os.fork():
                rmm.DeviceBuffer(size), os._exit(0)
        os.wait(), os.wait()
    """
    cli(*command(program))
    assert read(cli.folder / "out.trace").peaks == {0: 64, 1: 32}


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("[1 << 30]", "the driver gave up to 1 GiB, more than the recorded blocks explain"),
        ("[8] * 2000", "the driver got 2,000 requests, more than the recorded ones explain"),
    ],
)
def test_what_the_hooks_missed_is_noticed_at_the_driver(cli, command, sizes, message):
    program = f"""
        import ctypes, torch
        torch.Tensor(64)
        cuda, it = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(it), 0), cuda.cuCtxSetCurrent(it)
        assert not any(cuda.cuMemAlloc_v2(ctypes.byref(it), size) for size in {sizes})
    """
    record, *rest = command(program)
    cli(record, *cli.driver(), *rest)
    assert calls(cli) == [64]
    assert message in warnings(cli)


def test_frames_are_kept_only_when_asked_for(cli, command):
    record, *rest = command("import torch; torch.Tensor(1); print(torch._state.context)")
    assert (cli(record, *rest).stdout, cli(record, "--frames", *rest).stdout) == (
        "None\n",
        "alloc\n",
    )
