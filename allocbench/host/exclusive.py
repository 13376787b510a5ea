"""Keeps a GPU to one measurement: a lock against other allocbenches, and a look for anyone else."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from allocators.sizes import MiB, format_size
from allocbench.errors import Refusal
from allocbench.host import nvml
from allocbench.host.driver_queries import Gpu

LOCK_FOLDER_VARIABLE = "ALLOCBENCH_LOCK_DIR"
_BUSY_PERCENT = 20
_MEMORY_DRIFT = 64 * MiB  # less than any context takes


class Busy(Refusal):
    pass


@contextmanager
def locked(name: str, what: str) -> Iterator[None]:
    """Holds a lock, which the kernel drops however this process ends."""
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


class Watch:
    """Looks for other processes on some GPUs. Ask it only while no worker is alive."""

    def __init__(self, gpus: Mapping[int, Gpu]) -> None:
        self._gpus = gpus
        self._first_free: dict[tuple[object, int], int] = {}

    def other_work(self) -> str | None:
        return next(filter(None, (_listed(g) or _loaded(g) for g in self._gpus.values())), None)

    def disturbance(self, driver: object, free_bytes: Mapping[int, int]) -> str | None:
        """Looks after a sample, by NVML and by the free memory that a driver's worker found."""
        for index, free in free_bytes.items():
            moved = abs(free - self._first_free.setdefault((driver, index), free))
            if moved > _MEMORY_DRIFT and not self._gpus[index].integrated:
                size = format_size(moved)
                return f"another process moved the free memory of GPU {index} by {size}"
        return next(filter(None, map(_listed, self._gpus.values())), None)


def _listed(gpu: Gpu) -> str | None:
    """Names the processes that NVML lists. This one may be a notebook that has a context."""
    for pause in (0, 0.2):  # NVML can list a worker for a moment after it has gone
        time.sleep(pause)
        pids = [str(pid) for pid in nvml.computing_processes(gpu.uuid) or () if pid != os.getpid()]
        if not pids:
            return None
    return f"another process is computing on GPU {gpu.index} (pid {', '.join(pids)})"


def _loaded(gpu: Gpu) -> str | None:
    """Finds a process that a container hides, by the load that it keeps up."""
    for _ in range(8):  # the figure looks back for up to a second
        if (percent := nvml.utilisation_percent(gpu.uuid) or 0) < _BUSY_PERCENT:
            return None
        time.sleep(0.25)
    return f"another process is computing on GPU {gpu.index}, which is {percent}% busy"
