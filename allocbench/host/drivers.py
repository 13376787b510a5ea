"""A CUDA driver, which is only ever loaded and asked in other processes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, TypeVar, cast

from allocators import Spec
from allocbench.errors import Refusal
from allocbench.host.driver_queries import Library, label, try_allocator
from allocbench.host.environments import Environment
from allocbench.host.forks import LIBRARY, Forks

SYSTEM_DRIVER = "system"
_TRY_SECONDS, _BUILD_SECONDS = 60, 300
_KEEPER = """
import ctypes, sys
ctypes.CDLL(None).prctl(1, 9)  # dies with the harness, even inside the driver
ctypes.CDLL(sys.argv[1]).cuInit(0)
print(flush=True)
sys.stdin.read()
"""

T = TypeVar("T")


def driver_folder(name: str) -> Path | None:
    """Returns the folder that `--driver` names, or None for the installed driver."""
    if name == SYSTEM_DRIVER:
        return None
    if not (folder := Path(name).expanduser()).is_dir():
        advice = f"name one that holds {LIBRARY}, or '{SYSTEM_DRIVER}'"
        raise Refusal(f"--driver {name} is not a folder; {advice}")
    if not (folder / LIBRARY).exists():
        raise Refusal(f"--driver {name} holds no {LIBRARY}")
    return folder.resolve()


class Driver:
    def __init__(self, name: str, stack: ExitStack, environment: Environment | None = None) -> None:
        """Starts the driver's fork server, in that environment or ours. It ends with the stack."""
        self.forks = stack.enter_context(closing(Forks(driver_folder(name), environment)))
        self.library: Library | None = None
        """What the workers have loaded. It stays None on a host with no NVIDIA driver."""

    def ask(self, seconds: float, question: Callable[..., T], *arguments: Any) -> T:
        """Calls a function in a fresh worker, and returns its result or raises its refusal."""
        outcome = self.forks.run(partial(_answer, question, *arguments), seconds)
        failure = Refusal(f"{label(self.forks.folder)} failed to start: {outcome.failure}")
        answer = outcome.results[0] if outcome.results else failure
        if isinstance(answer, Refusal):
            raise self.forks.environment.refusal(answer) if self.forks.environment else answer
        return cast(T, answer)

    def why_not(self, spec: str, devices: tuple[int, ...]) -> str | None:
        """Says why an allocator can't run, found by a real allocation in a fresh worker."""
        task, traits = partial(try_allocator, spec, devices[:1]), Spec.parse(spec).traits
        outcome = self.forks.run(task, _BUILD_SECONDS if traits.compiles else _TRY_SECONDS, traits)
        return outcome.results[0] if outcome.results else outcome.failure

    def keep_open(self, seconds: float, stack: ExitStack) -> None:
        """Holds the driver in a process that makes no context. Otherwise, or if that fails, the
        kernel driver sets the GPU up for each worker and takes it down again."""
        if self.library:
            command = [sys.executable, "-ISc", _KEEPER, self.library.path]
            keeper = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
            stack.callback(stack.enter_context(keeper).kill)
            wait([pipe.fileno() for pipe in (keeper.stdout,) if pipe], seconds)


def _answer(question: Callable[..., T], *arguments: Any) -> Iterator[T | Refusal]:
    try:
        yield question(*arguments)
    except Refusal as refusal:
        yield refusal
