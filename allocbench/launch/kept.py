"""A command that runs in the background under a `keeper`, with its output collected."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import threading
import tty
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from allocators.sizes import MiB
from allocbench.launch import keeper, programs

MOST_OUTPUT_BYTES = 64 * MiB
"""Of more output than this, only the end is read."""
_STYLES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Kept:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], terminal: bool = False
    ):
        """On a `terminal`, a program writes each line at once, and not when its buffer is full."""
        self.code: int | None = None
        self.seconds, self._program = 0.0, command[0]
        self._output = bytearray()
        ours, theirs = pty.openpty() if terminal else os.pipe()
        if terminal:
            tty.setraw(theirs)
        self._reports, reporting = os.pipe()
        self._keeper = subprocess.Popen(
            [sys.executable, "-ESB", keeper.__file__, str(reporting)],
            stdin=subprocess.PIPE,
            stdout=theirs,
            stderr=theirs,
            bufsize=0,
            pass_fds=[reporting],
            start_new_session=True,  # Ctrl-C is for the harness, which then ends this
        )
        os.close(theirs), os.close(reporting)  # type: ignore[func-returns-value]
        self._reader = threading.Thread(target=self._collect, args=[ours], daemon=True)
        self._reader.start()
        self._tell(json.dumps([list(command), dict(environment)]))

    def has_ended(self, within_seconds: float = 0) -> bool:
        if self.code is None and select.select([self._reports], [], [], max(within_seconds, 0))[0]:
            result = json.loads(os.read(self._reports, 1 << 16) or b'["its keeper was killed"]')
            if len(result) == 1:
                raise programs.cannot_run(self._program, result[0])
            self.code, self.seconds = result
        return self.code is not None

    def ask_to_stop(self) -> None:
        self._tell("stop")

    @property
    def is_cut(self) -> bool:
        return len(self._output) > MOST_OUTPUT_BYTES

    @property
    def text(self) -> str:
        """Its output and its error output so far, without colours and with plain line ends."""
        text = self._output[-MOST_OUTPUT_BYTES:].decode(errors="surrogateescape")
        return _STYLES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Ends all of its processes, after which the output is whole."""
        with self._keeper:
            os.close(self._reports)
        self._reader.join(5)

    def _tell(self, line: str) -> None:
        assert self._keeper.stdin
        with suppress(BrokenPipeError):
            self._keeper.stdin.write(line.encode() + b"\n")

    def _collect(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "rb", 0) as file:  # a terminal ends in an error
            while more := file.read(MiB):
                self._output += more
                if len(self._output) > 2 * MOST_OUTPUT_BYTES:
                    del self._output[: -MOST_OUTPUT_BYTES - 1]
