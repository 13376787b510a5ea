"""A user's file, with gzip and text encodings out of the way."""

import codecs
import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TextIO

from allocators.sizes import MiB
from allocbench.traces import limits
from allocbench.traces.trace import TraceError

FETCH_AGAIN = "copy or download it again"

_LFS_POINTER = "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
_ENCODINGS = (
    (rb"\xff\xfe\0\0|\0\0\xfe\xff", "utf-32"),
    (rb"\xff\xfe|\xfe\xff", "utf-16"),
    (rb"([^\0]\0){8}", "utf-16-le"),
    (rb"(\0[^\0]){8}", "utf-16-be"),
)


@dataclass(frozen=True)
class Source:
    path: Path
    """As the user named it. The other parts of a model lie beside it."""
    content: Path
    """A regular file with the unzipped bytes."""

    @property
    def size(self) -> int:
        return self.content.stat().st_size

    @cached_property
    def head(self) -> bytes:
        with self.content.open("rb") as file:
            return file.read(limits.HEAD_BYTES)

    @property
    def is_safetensors(self) -> bool:
        """Whether a 64-bit length and a JSON object come first. It may look like another magic."""
        return self.head[4:9] == b"\0\0\0\0{"

    @cached_property
    def encoding(self) -> str:
        return next((name for mark, name in _ENCODINGS if re.match(mark, self.head)), "utf-8-sig")

    @cached_property
    def head_text(self) -> str:
        text = codecs.decode(self.head, self.encoding, "replace")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def text(self, limit: int = limits.FILE_BYTES) -> TextIO:
        """Opens the file as text. Only names can be in a legacy encoding, and they aren't kept."""
        limits.check(self.size, limit, "bytes")
        return self.content.open(encoding=self.encoding, errors="replace")


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Opens a file. Gzip is unzipped to a temporary file, since libraries map their input."""
    if path.exists() and not path.is_file():
        raise TraceError("is not a regular file; save its contents to one")
    source = Source(path, path)
    with ExitStack() as stack:
        if source.head.startswith(b"\x1f\x8b") and not source.is_safetensors:
            unzipped = stack.enter_context(tempfile.NamedTemporaryFile(prefix="allocbench-"))
            _unzip(path, unzipped)
            source = Source(path, Path(unzipped.name))
        if not source.head:
            raise TraceError("is empty; check that the program or download that wrote it finished")
        if source.head_text.startswith("version https://git-lfs"):
            raise TraceError(_LFS_POINTER)
        yield source


@contextmanager
def part_of_model(path: Path) -> Iterator[Source]:
    """Opens a shard, and names it in any error."""
    if not path.exists():
        raise TraceError(f"its shard {path.name} is missing; download it into {path.parent}")
    try:
        with opened(path) as source:
            yield source
    except TraceError as error:
        raise TraceError(f"{path.name}: {error}") from error


def _unzip(path: Path, target: IO[bytes]) -> None:
    try:
        with path.open("rb") as file, gzip.open(file) as zipped:
            while chunk := zipped.read(MiB):
                # The ratio holds all along, so a bomb is stopped early.
                allowed = max(limits.GZIP_ANY_RATIO_BYTES, limits.GZIP_RATIO * file.tell())
                allowed = min(allowed, limits.FILE_BYTES)
                if target.tell() + len(chunk) > allowed:
                    raise TraceError(
                        f"unzips to more than the limit of {allowed:,} bytes; "
                        "if you trust it, unzip it yourself"
                    )
                if chunk.count(0) == len(chunk):
                    target.seek(len(chunk), os.SEEK_CUR)
                else:
                    target.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TraceError(f"is a damaged or truncated gzip file ({error}); {FETCH_AGAIN}") from error
    target.truncate()
    target.flush()
