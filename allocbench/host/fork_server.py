"""The process that workers are forked from. It loads libraries, and never initialises CUDA.

It runs each task that it is sent in a child, passes on what the task yields, and ends the child at
its deadline. Parent and child both die with the process that started them.
"""

import ctypes
import gc
import importlib
import os
import pathlib
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

Task = Callable[[], Iterable[Any]]
"""It must survive pickling, as a `partial` of a module's function does."""

_SET_PARENT_DEATH_SIGNAL = 1
_LAZY_IMPORTS = ("cuda.bindings.driver", "numpy.ctypeslib", "numpy.ma", "numpy.random")
"""Each worker would spend a tenth of a second on these."""


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _preload(library: str, modules: Iterable[str]) -> None:
    """Loads what every worker needs. What fails here fails again in the worker, which says so."""
    with suppress(OSError):
        ctypes.CDLL(library, os.RTLD_GLOBAL)  # later loads of libcuda.so.1 get this one
    import allocators
    from allocbench.measure import suite, worker  # noqa: F401

    for module in (*_LAZY_IMPORTS, *modules):
        with suppress(Exception):
            importlib.import_module(module)
    suite.suites()
    allocators.names()
    gc.freeze()


def _work(task: Task, results: Connection, log: int, parent: int) -> NoReturn:
    code = 1
    try:
        die_with(parent)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for result in task():
            results.send(result)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def _supervise(task: Task, seconds: float, harness: Connection) -> None:
    """Sends ("result", value) for each that the task yields, then ("end", how it ended)."""
    receiver, sender = Pipe(duplex=False)
    with receiver, tempfile.TemporaryFile() as log:
        parent, deadline = os.getpid(), time.monotonic() + seconds
        if (child := os.fork()) == 0:
            _work(task, sender, log.fileno(), parent)
        sender.close()
        timed_out = False
        with suppress(EOFError, OSError):
            while not (timed_out := not receiver.poll(max(0, deadline - time.monotonic()))):
                harness.send(("result", receiver.recv()))
        if timed_out:
            os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(max(0, log.seek(0, os.SEEK_END) - 400))
        last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    harness.send(("end", (timed_out, code, last_line)))


def main(descriptor: str, harness_pid: str, library: str, *modules: str) -> None:
    die_with(int(harness_pid))
    sys.modules.setdefault("pathlib._local", pathlib)  # as a harness in Python 3.13 pickles paths
    _preload(library, modules)
    harness = Connection(int(descriptor))
    with suppress(EOFError, ConnectionError):
        harness.send("ready")
        while True:
            task, seconds = harness.recv()
            _supervise(task, seconds, harness)


if __name__ == "__main__":
    main(*sys.argv[1:])
