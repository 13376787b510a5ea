"""Keeps a GPU to one measurement: a lock against other allocbenches, and a look for anyone else."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from allocbench.errors import Refusal
from allocbench.host import nvml
from allocbench.host.driver_queries import Gpu

LOCK_FOLDER_VARIABLE = "ALLOCBENCH_LOCK_DIR"
_BUSY_PERCENT = 20


class Busy(Refusal):
    pass


@contextmanager
def locked(name: str, what: str) -> Iterator[None]:
    """The kernel drops the lock however this process ends."""
    # Not $TMPDIR, which differs between users and between a scheduler's jobs.
    path = Path(os.environ.get(LOCK_FOLDER_VARIABLE, "/tmp"), f"allocbench-{name}.lock")
    try:
        with suppress(FileExistsError):
            created = os.open(path, os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o444)
            os.close(created)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        message = f"can't open the lock {path}: {error.strerror}; set {LOCK_FOLDER_VARIABLE}"
        raise Refusal(message) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(f"another allocbench is measuring on {what} (it holds {path})") from None
        yield
    finally:
        os.close(descriptor)


def other_processes(gpu: Gpu) -> str | None:
    """Ask while no worker is alive: then every process that NVML lists is someone else's."""
    if nvml.computing_processes(gpu.uuid):
        time.sleep(0.2)  # NVML can list a worker for a moment after it has gone
        if pids := nvml.computing_processes(gpu.uuid):
            return (
                f"another process is computing on GPU {gpu.index} (pid {', '.join(map(str, pids))})"
            )
    return None


def other_work(gpu: Gpu) -> str | None:
    """Also finds a process that a container hides, by the load that it keeps up."""
    if found := other_processes(gpu):
        return found
    for _ in range(8):  # the figure looks back for up to a second
        if (percent := nvml.utilisation_percent(gpu.uuid) or 0) < _BUSY_PERCENT:
            return None
        time.sleep(0.25)
    return f"another process is computing on GPU {gpu.index}, which is {percent}% busy"
