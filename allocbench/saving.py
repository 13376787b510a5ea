"""Writing any file so that a failure is named, and leaves no half of it."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from allocbench.errors import Refusal


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"can't write {path}: {error.strerror or error}") from error


def _check_regular(path: Path) -> None:
    if path.exists() and not path.is_file():  # a device would be replaced, not written to
        what = "a folder" if path.is_dir() else "not a regular file"
        raise Refusal(f"can't write {path}: it is {what}")


def check_writable(path: Path, *, file: bool = False) -> None:
    """Refuses now a folder that files couldn't be written in later, or such a `file`.

    It changes nothing, so a command that is refused afterwards leaves no trace.
    """
    folder = path.absolute().parent if file else path
    with writing(path):
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir():
            raise Refusal(f"can't write {path}: {nearest} is not a folder")
        if file:
            _check_regular(path)
        name = f".{path.name if file else ''}."  # as long as the one that `write_whole` takes
        with tempfile.NamedTemporaryFile(prefix=name, suffix=".part", dir=nearest) as scratch:
            scratch.write(b"\n")


def write_whole(path: Path, content: bytes) -> None:
    """Replaces a file at once: a reader sees the old or the new, whenever this is stopped."""
    with writing(path):
        _check_regular(path)
        partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")  # hosts share pids
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
