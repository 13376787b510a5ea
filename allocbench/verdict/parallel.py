"""Shares independent pieces of reading and arithmetic among this machine's cores."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import Any, TypeVar

from allocbench.host.fork_server import die_with

T = TypeVar("T")

_FEWEST_NAMES, _MOST_PROCESSES = 4, 8  # outside these, starting processes costs what it saves
_work: list[Callable[[str], Any]] = []


def attempt_all(work: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
    """Returns what forked processes could work out. The caller does the rest, and so sees any
    error. A process with other threads never forks, as they may hold locks that a child needs."""
    alone = sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    cores = len(os.sched_getaffinity(0)) if alone else 1
    found: dict[str, T] = {}
    if cores > 1 and len(names) >= _FEWEST_NAMES:
        count, context = min(cores, len(names), _MOST_PROCESSES), get_context("fork")
        with (
            suppress(OSError, BrokenProcessPool),
            ProcessPoolExecutor(count, context, _start, (work, os.getpid())) as pool,
        ):
            for part in pool.map(_attempt, names):
                found.update(part)
    return found


def _start(work: Callable[[str], Any], parent: int) -> None:
    die_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C prints no traceback here
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _work.append(work)


def _attempt(name: str) -> list[tuple[str, Any]]:
    with suppress(Exception):
        return [(name, _work[0](name))]
    return []
