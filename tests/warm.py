"""Runs the command in a fork of a process that has done its imports, which takes most of a
short command's time."""

import ctypes
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_USED = "cli api nightly.night advice.recommending advice.trial.running traces.recordings"
_USED += " launch.recording launch.executing report.building verdict.comparing suite"
_FORKS.set_forkserver_preload(["pytest", *(f"allocbench.{name}" for name in _USED.split())])
_FAKES = str(Path(__file__).with_name("fakes"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles our source afresh
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin
_AT_START, _CORES = dict(os.environ), os.sched_getaffinity(0)
_READ_LATER = ("ALLOCBENCH_", "PYTEST_", "STANDIN_")


def can_run(arguments, environment, nvml):
    """Not if the environment differs in a way that only a starting process would notice."""
    changed = {name for name, _ in environment.items() ^ _AT_START.items()}
    if environment.get("LD_LIBRARY_PATH") == str(nvml):
        changed.discard("LD_LIBRARY_PATH")
    if environment.get("PYTHONPATH") == _FAKES and arguments[0] == "record":  # for its program
        changed.discard("PYTHONPATH")
    return os.sched_getaffinity(0) == _CORES and all(n.startswith(_READ_LATER) for n in changed)


def _command(arguments, folder, environment, nvml, outputs):
    from allocbench.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if nvml and environment.get("LD_LIBRARY_PATH") == str(nvml):
        ctypes.CDLL(nvml / "libnvidia-ml.so.1")
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.stdout, sys.stderr = (open(each, "w", closefd=False) for each in (1, 2))  # noqa: SIM115
    sys.argv = ["allocbench", *arguments]
    main()


def run(arguments, folder, environment, nvml, timeout):
    """The exit code, the output and the error output."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("out", "error")]
        child = _FORKS.Process(
            target=_command, args=(arguments, folder, environment, nvml, outputs)
        )
        child.start()
        child.join(timeout)
        child.kill()
        return child.exitcode, *(path.read_text() for path in outputs)
