"""Keeps a GPU, or a run, to one allocbench at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from allocbench.errors import Refusal

LOCK_FOLDER_VARIABLE = "ALLOCBENCH_LOCK_DIR"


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
