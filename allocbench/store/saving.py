"""Writing any file so that a failure is named, and leaves no half of it."""

import os
import secrets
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


def check_writable(results: Path) -> None:
    """Creates nothing, so that a command which is refused later leaves no trace."""
    nearest = next(path for path in (results, *results.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        why = "permission denied" if nearest.is_dir() else f"{nearest} is not a folder"
        raise Refusal(f"can't write to {results}: {why}")


def write_whole(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, whenever this is stopped."""
    with writing(path):
        if path.exists() and not path.is_file():  # a device would be replaced, not written to
            raise Refusal(f"can't write {path}: it is not a regular file")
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


def rehearse_write(path: Path) -> None:
    """Raises now if `write_whole` would later. The file ends up with what it had."""
    with writing(path):
        if path.is_file():
            write_whole(path, path.read_bytes())
        else:
            write_whole(path, b"\n")
            path.unlink()
