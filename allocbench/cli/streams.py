"""Standard output and error, made so that a reader who leaves early can't change an exit code."""

import io
import os
import sys
from typing import Any, TextIO

from allocbench.errors import Refusal


class _Outlet(io.FileIO):
    """After a failure, the rest goes nowhere. Only lost results are worth ending a command for."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise Refusal(f"can't write the output: {error.strerror}") from error
            return len(data)


def _guarded(stream: TextIO | Any) -> TextIO:
    if stream is None:  # closed before Python started
        return open(os.devnull, "w")
    return io.TextIOWrapper(
        io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False)),
        stream.encoding,
        "backslashreplace" if stream.errors == "strict" else stream.errors,
        line_buffering=True,
    )


def guard() -> None:
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)
