"""A process's files, which `allocbench.traces.recordings` reads. Each is `PID-IMAGE.SUFFIX`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FOLDER = os.environ.get("ALLOCBENCH_FOLDER", "")
_IMAGE = os.environ.get("ALLOCBENCH_IMAGE") or str(time.monotonic_ns())
"""Tells apart the programs that one pid runs. The library in front of the driver has the same."""
_HIGH_DESCRIPTOR = 900  # `select` takes none above 1023, and other threads may get the next ones
_noted: set[tuple[int, str]] = set()


def path(suffix: str) -> str:
    return os.path.join(FOLDER, f"{os.getpid()}-{_IMAGE}.{suffix}")


def append(suffix: str, content: bytes) -> None:
    """Keeps no descriptor, which the program could close and then get again for its own file."""
    file = os.open(path(suffix), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)


def note(problem: str) -> None:
    if (os.getpid(), problem) not in _noted:
        _noted.add((os.getpid(), problem))
        try:
            append("problems", " ".join(problem.split()).encode(errors="replace") + b"\n")
        except OSError:
            with suppress(OSError):  # this needs no room on the disk
                os.unlink(os.path.join(FOLDER, "whole"))


@contextmanager
def noting_failure(library: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note(f"some or all of {library}'s calls were not recorded: {error}")


def file_behind(descriptor: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/self/fd/{descriptor}")
    return None


def reopen_if_closed(descriptor: int, path: str) -> bool:
    """A daemon closes all descriptors, and would in time get this one for a file of its own."""
    if is_closed := file_behind(descriptor) is None:
        with open(path, "ab") as file:
            os.dup2(file.fileno(), descriptor, inheritable=False)
    return is_closed


@contextmanager
def high_descriptors() -> Iterator[None]:
    """Files that are opened inside get numbers that the program's own are unlikely to reach."""
    highest = min(_HIGH_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") * 3 // 4)
    taken = [os.open(os.devnull, os.O_RDONLY)]
    try:
        while taken[-1] < highest:
            taken.append(os.dup(taken[0]))
        yield
    finally:
        for each in taken:
            os.close(each)
