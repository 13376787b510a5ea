"""Reads a long JSON array an item at a time, so that memory doesn't grow with the file."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from allocators.sizes import MiB
from allocbench.traces import limits
from allocbench.traces.source import FETCH_AGAIN
from allocbench.traces.trace import TraceError

_CHUNK_CHARS = MiB
_NOT_SPACE = re.compile(r"\S")
_KEY = re.compile(r'"(\w[\w ]{0,40})"\s*:\s*("?)')
_LONGEST_TOKEN = 12
"""Of those that can't be read in part: a character written as two escapes."""
_BAD_NAME = (
    "is not JSON, because PyTorch wrote a frame's name with unescaped quotes or backslashes, as "
    "some releases do; profile again without with_stack"
)
_DECODER = json.JSONDecoder(strict=False)  # profilers leave control characters in names


def items(file: TextIO, key: str) -> Iterator[Any]:
    """The items of the array at the top of the file, or under `key` in the object there."""
    stream = _Stream(file)
    if stream.peek() == "[":
        yield from stream.array()
    else:
        for _ in stream.members("{", "}"):
            name = stream.value()
            stream.expect(":")
            if name == key and stream.peek() == "[":
                yield from stream.array()
            else:
                stream.skip()
    if stream.peek():
        raise TraceError("has more after the end of its JSON; give one trace a file")


class _Stream:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.text = ""
        self.position = 0
        self.skipped = 0

    def peek(self) -> str:
        """The next character that isn't white space; empty at the end of the file."""
        while True:
            found = _NOT_SPACE.search(self.text, self.position)
            self.position = found.start() if found else len(self.text)
            if found or not self._read_more():
                return found[0] if found else ""

    def expect(self, char: str) -> None:
        if (found := self.peek()) != char:
            raise _damaged(f"{found!r} in place of {char!r}" if found else "it ends early")
        self.position += 1

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member. A comma after the last is allowed: profilers write one."""
        self.expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self.expect(",")
        self.expect(closing)

    def array(self) -> Iterator[Any]:
        return (self.value() for _ in self.members("[", "]"))

    def skip(self) -> None:
        for _ in self.array() if self.peek() == "[" else [self.value()]:
            self.skipped += 1
            limits.check(self.skipped, limits.JSON_OTHER_VALUES, "values that are not events")

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except RecursionError as error:
                raise _damaged("it is nested past the limit") from error
            except ValueError as error:
                cause = getattr(error, "msg", "a number is too long")
                if self._is_in_a_name(getattr(error, "pos", len(self.text)), cause):
                    raise TraceError(_BAD_NAME) from error
                if len(self.text) - self.position >= limits.JSON_VALUE_CHARS:
                    cause += f", or a value is past the limit of {limits.JSON_VALUE_CHARS:,} bytes"
                elif self._read_more():
                    continue
                raise _damaged(cause) from error
            # A number that ends near the end of the text may go on, as in `1.` and `1e+`.
            if end + 2 < len(self.text) or not self._read_more():
                self.position = end
                return value

    def _is_in_a_name(self, fault: int, cause: str) -> bool:
        """Whether the JSON breaks in a frame's name, and not just where the text so far ends."""
        if cause.startswith("Unterminated") or len(self.text) - fault < _LONGEST_TOKEN:
            return False
        keys = _KEY.findall(self.text, max(self.position, fault - limits.LINE_CHARS), fault)
        return bool(keys) and keys[-1] in (("name", '"'), ("Call stack", '"'))

    def _read_more(self) -> bool:
        if more := self.file.read(max(_CHUNK_CHARS, len(self.text) - self.position)):
            self.text = self.text[self.position :] + more
            self.position = 0
        return bool(more)


def _damaged(cause: str) -> TraceError:
    return TraceError(f"is truncated or damaged JSON ({cause}); {FETCH_AGAIN}")
