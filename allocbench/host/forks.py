"""Runs each task in a fresh process, from a fork server that suits its driver and libraries."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Pipe
from pathlib import Path
from signal import Signals
from typing import Any

from allocators import Traits
from allocbench.host import fork_server
from allocbench.host.environments import Environment
from allocbench.host.fork_server import Task

LIBRARY = "libcuda.so.1"
_IMPORT_SECONDS = 180
_GRACE_SECONDS = 30  # for a killed worker to leave the driver
# Its parent may be a script that starts Python, and not the harness.
_SERVE_ELSEWHERE = f"""
import os, {fork_server.__name__} as server
server.main(sys.argv[1], str(os.getppid()), *sys.argv[3:])
"""


@dataclass
class TaskResult:
    results: list[Any] = field(default_factory=list)
    timed_out: bool = False
    failure: str | None = None
    """Says how the task ended, if it ended badly."""
    signal: Signals | None = None
    """The signal that ended the worker, unless its deadline did."""


class _Server:
    def __init__(self, folder: Path | None, traits: Traits | None, other: Environment | None):
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # forking needs a single thread
        environment |= dict(traits.environment) if traits else {}
        command = [sys.executable, "-Pm", fork_server.__name__]
        if other:
            command = other.command(_SERVE_ELSEWHERE)
            environment["PATH"] = os.pathsep.join([other.programs, *os.get_exec_path()])
        if folder:
            paths = filter(None, (str(folder), os.environ.get("LD_LIBRARY_PATH")))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
        self.connection, theirs = Pipe()
        self._ready = False
        arguments = [theirs.fileno(), os.getpid(), folder / LIBRARY if folder else LIBRARY]
        modules = traits.libraries if traits else ()
        with theirs:
            self._process = subprocess.Popen(
                [*command, *map(str, arguments), *modules],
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
        self.connection.send((task, seconds))
        while (message := self._receive(seconds + _GRACE_SECONDS))[0] == "result":
            outcome.results.append(message[1])
        outcome.timed_out, code, last_line = message[1]
        if outcome.timed_out:
            outcome.failure = f"the worker was ended after {seconds:g} s"
        elif code:
            outcome.signal = Signals(-code) if code < 0 else None
            how = f"died of {outcome.signal.name}" if outcome.signal else f"exited with code {code}"
            outcome.failure = f"the worker {how}" + (f": {last_line}" if last_line else "")

    def _receive(self, seconds: float) -> Any:
        if not self.connection.poll(seconds):
            raise TimeoutError
        return self.connection.recv()

    def close(self) -> None:
        self.connection.close()
        self._process.kill()
        self._process.wait()


class Forks:
    """The fork servers of one driver. A library gets its own, so that it can't change or break the
    samples of allocators that don't use it."""

    def __init__(self, folder: Path | None, environment: Environment | None = None) -> None:
        self.folder, self.environment = folder, environment
        self._servers: dict[object, _Server] = {}
        self.prepare(None)

    def prepare(self, traits: Traits | None) -> _Server:
        """Starts a server, if need be, without waiting for its imports."""
        key = (traits.libraries, traits.environment) if traits else ((), ())
        if key not in self._servers or self._servers[key].connection.closed:
            self._servers[key] = _Server(self.folder, traits, self.environment)
        return self._servers[key]

    def settle(self) -> None:
        """Waits for all imports, so that none competes with a measurement."""
        for server in self._servers.values():
            with suppress(EOFError, OSError):  # its first task reports it
                server.wait_until_ready()

    def run(self, task: Task, seconds: float, traits: Traits | None = None) -> TaskResult:
        server, outcome = self.prepare(traits), TaskResult()
        try:
            server.run(task, seconds, outcome)
        except (EOFError, OSError) as error:
            server.close()
            outcome.timed_out = isinstance(error, TimeoutError)
            what = "stopped answering" if outcome.timed_out else "died"
            outcome.failure = f"the process that loads the libraries {what}"
        return outcome

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
