"""The process that workers are forked from. It loads libraries, and never initialises CUDA.

It runs each task that it is sent in a child, passes on what the task yields, and ends the child at
its deadline. Parent and child both die with the process that started them.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

_SET_PARENT_DEATH_SIGNAL = 1
_LAZY_IMPORTS = ("numpy.ctypeslib", "numpy.ma", "numpy.random")
"""Each worker would spend a tenth of a second on these."""


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _preload(library: str, modules: list[str]) -> None:
    """What fails here fails again in the worker, which reports it."""
    with suppress(OSError):
        ctypes.CDLL(library, os.RTLD_GLOBAL)  # later loads of libcuda.so.1 get this one
    for module in ("allocbench.measure.worker", "cuda.bindings.driver", *_LAZY_IMPORTS, *modules):
        with suppress(Exception):
            importlib.import_module(module)
    importlib.import_module("allocbench.measure.suite").suites()
    importlib.import_module("allocators").names()
    gc.freeze()


def _work(
    task: Callable[[], Iterable[Any]], results: Connection, log: int, parent: int
) -> NoReturn:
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


def _supervise(task: Callable[[], Iterable[Any]], seconds: float, harness: Connection) -> None:
    """Sends ("result", value) for each that the task yields, then ("end", (timed out, failure))."""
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
        last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    failure = None
    if timed_out:
        failure = f"the worker was ended after {seconds:g} s"
    elif code:
        how = f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        failure = f"the worker {how}" + (f": {last_words}" if last_words else "")
    harness.send(("end", (timed_out, failure)))


def main(descriptor: str, harness_pid: str, library: str, *modules: str) -> None:
    die_with(int(harness_pid))
    _preload(library, list(modules))
    harness = Connection(int(descriptor))
    with suppress(EOFError, ConnectionError):
        harness.send("ready")
        while True:
            task, seconds = harness.recv()
            _supervise(task, seconds, harness)


if __name__ == "__main__":
    main(*sys.argv[1:])
