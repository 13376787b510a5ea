"""Runs tasks in fresh processes, each forked from a parent that suits its driver and libraries."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from allocators import Traits
from allocbench.host import fork_server

LIBRARY = "libcuda.so.1"
_IMPORT_SECONDS = 180
_GRACE_SECONDS = 30  # for a killed worker to leave the driver

Task = Callable[[], Iterable[Any]]
"""Must survive pickling, as a `partial` of a module's function does."""


@dataclass
class TaskResult:
    results: list[Any] = field(default_factory=list)
    timed_out: bool = False
    failure: str | None = None


class _Parent:
    def __init__(self, folder: Path | None, traits: Traits | None) -> None:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # forking needs a single thread
        environment |= dict(traits.environment) if traits else {}
        if folder:
            paths = filter(None, (str(folder), os.environ.get("LD_LIBRARY_PATH")))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
        self._connection, theirs = Pipe()
        self._ready = False
        arguments = [theirs.fileno(), os.getpid(), folder / LIBRARY if folder else LIBRARY]
        modules = traits.libraries if traits else ()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-Pm",
                    fork_server.__name__,
                    *map(str, arguments),
                    *modules,
                ],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the harness, which then ends this
            )

    def wait_until_ready(self) -> None:
        if not self._ready:
            self._ready = bool(self._receive(_IMPORT_SECONDS))

    def run(self, task: Task, seconds: float, outcome: TaskResult) -> None:
        self.wait_until_ready()
        self._connection.send((task, seconds))
        while (message := self._receive(seconds + _GRACE_SECONDS))[0] == "result":
            outcome.results.append(message[1])
        outcome.timed_out, outcome.failure = message[1]

    def _receive(self, seconds: float) -> Any:
        if not self._connection.poll(seconds):
            raise TimeoutError
        return self._connection.recv()

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


class Forks:
    """The parents for one driver. A library gets its own, so that it can't change or break the
    samples of allocators that don't use it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._parents: dict[object, _Parent] = {}
        self.prepare(None)

    def prepare(self, traits: Traits | None) -> _Parent:
        """Starts a parent, if need be, without waiting for its imports."""
        key = (traits.libraries, traits.environment) if traits else ((), ())
        if key not in self._parents:
            self._parents[key] = _Parent(self.folder, traits)
        return self._parents[key]

    def settle(self) -> None:
        """Waits for all imports, so that none competes with a measurement."""
        for parent in list(self._parents.values()):
            try:
                parent.wait_until_ready()
            except (EOFError, OSError):
                self._drop(parent)

    def run(self, task: Task, seconds: float, traits: Traits | None = None) -> TaskResult:
        parent, outcome = self.prepare(traits), TaskResult()
        try:
            parent.run(task, seconds, outcome)
        except (EOFError, OSError) as error:
            self._drop(parent)
            outcome.timed_out = isinstance(error, TimeoutError)
            what = "stopped answering" if outcome.timed_out else "died"
            outcome.failure = f"the process that loads the libraries {what}"
        return outcome

    def _drop(self, parent: _Parent) -> None:
        parent.close()
        self._parents = {key: each for key, each in self._parents.items() if each is not parent}

    def close(self) -> None:
        for parent in list(self._parents.values()):
            self._drop(parent)
