"""Shares independent pieces of reading and arithmetic among this machine's cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_FEWEST_NAMES = 4
_MOST_PROCESSES = 8
_work: list[Callable[[str], Any]] = []


def attempt_all(work: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
    """The results that forked processes could give. A name is missing if its work raised, or if
    forking would not pay: the caller then does that work itself, and sees any error."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if cores > 1 and len(names) >= _FEWEST_NAMES:
        count = min(cores, len(names), _MOST_PROCESSES)
        with (
            suppress(OSError),
            multiprocessing.get_context("fork").Pool(count, _start, [work]) as pool,
        ):
            return {name: done for part in pool.map(_attempt, names, 1) for name, done in part}
    return {}


def _start(work: Callable[[str], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the pool
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _work.append(work)


def _attempt(name: str) -> list[tuple[str, Any]]:
    with suppress(Exception):
        return [(name, _work[0](name))]
    return []
