"""The processes that a user's command starts, also those that leave their parents."""

import ctypes
import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Makes this process the parent of each descendant that loses its own, as a daemon does."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _state_and_parent(pid: int) -> tuple[bytes, int]:
    with suppress(OSError, ValueError):
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return state, int(parent)
    return b"X", 0


def ancestors(pid: int) -> Iterator[int]:
    while pid := _state_and_parent(pid)[1]:
        yield pid


def is_descendant(pid: int) -> bool:
    """It is still running, and this process is above it. So its pid has not gone to a stranger."""
    return _state_and_parent(pid)[0] not in b"XZ" and os.getpid() in ancestors(pid)


def descendants(but: Collection[int] = ()) -> set[int]:
    """Lists them, but for the given ones and theirs."""
    pids = filter(is_descendant, map(int, filter(str.isdigit, os.listdir("/proc"))))
    return {pid for pid in pids if not {pid, *ancestors(pid)}.intersection(but)}


def reap_orphans(but: Collection[int]) -> None:
    """Collects the adopted processes that have ended. Others wait for the given ones."""
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in but:
                return
            os.waitpid(ended.si_pid, 0)


def describe(pid: int) -> str:
    """Gives the program's name only, as its arguments may hold secrets."""
    with suppress(OSError):
        name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        return f"process {pid} ({shlex.quote(name)})"
    return f"process {pid}"
