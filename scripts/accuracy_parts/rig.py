"""What the checks share: the host's workers, the bare loops, and the notes under the table."""

import random
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from accuracy_parts.readings import Failed, Pair
from allocbench.host.forks import Forks, Task
from allocbench.host.machine import Host
from allocbench.measure import worker
from allocbench.measure.suite import Case, Setup
from allocbench.store.run import Sample, Status

SOURCES = Path(__file__).resolve().parent
DEADLINE_SECONDS = 30

A = TypeVar("A")
B = TypeVar("B")


def run_program(*command: object, env: dict[str, str] | None = None, check: bool = True) -> str:
    """Returns all that it printed, and then how it ended if that was badly."""
    name = Path(str(command[0])).name
    try:
        done = subprocess.run(
            list(map(str, command)),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=DEADLINE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"{name} was ended after {DEADLINE_SECONDS} s") from None
    except OSError as error:
        raise Failed(f"{name} can't be started: {error.strerror}") from None
    if not (code := done.returncode):
        return done.stdout
    ending = f"exited with code {code}" if code > 0 else f"died: {signal.strsignal(-code)}"
    output = f"{done.stdout}\n({name} {ending})"
    if check:
        raise Failed(last_words(output))
    return output


def last_words(output: str) -> str:
    return " ".join(output.split())[-300:] or "it printed nothing"


def in_either_order(ours: Callable[[], A], theirs: Callable[[], B]) -> tuple[A, B]:
    if random.random() < 0.5:
        return ours(), theirs()
    second = theirs()
    return ours(), second


@dataclass
class Rig:
    host: Host
    site: worker.WorkerConfig
    folder: Path
    copy_bytes: int
    nvbandwidth: Path | None
    rmm_replay: Path | None
    notes: list[str] = field(default_factory=list)
    given_up: set[str] = field(default_factory=set)
    """Peers' tests and pipeline's allocators that failed, and are not tried again."""

    @property
    def forks(self) -> Forks:
        return self.host.drivers[0].forks

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            print(text, file=sys.stderr)

    def give_up(self, what: str, why: object) -> None:
        self.given_up.add(what)
        self.note(f"Gave up on {what}: {why}")

    def answers(self, task: Task, count: int, setup: Setup | None = None) -> list[Pair | Failed]:
        """The `count` things that a task yields in a fresh worker, or why it didn't get there."""
        outcome = self.forks.run(task, DEADLINE_SECONDS, setup and setup.traits)
        return outcome.results + [Failed(outcome.failure)] * (count - len(outcome.results))

    def samples(
        self,
        suite: str,
        setup: Setup,
        cases: Sequence[Case],
        through: Callable[[Task], Any] | None = None,
    ) -> list[Sample]:
        """One for each case, as `allocbench run` takes them: from one fresh worker, and from
        another after a crash."""
        found: dict[int, Sample] = {}
        while left := {row: case for row, case in enumerate(cases) if row not in found}:
            job = worker.Job(suite, setup, left, DEADLINE_SECONDS)
            task = partial(worker.measure, job, self.site)
            task = partial(through, task) if through else task
            outcome = self.forks.run(task, DEADLINE_SECONDS, setup.traits)
            for result in outcome.results:
                if isinstance(result, Sample):
                    found[result.row] = result
                elif isinstance(result, worker.Started):
                    self._look_for_others(result)
            rest = [row for row in left if row not in found]
            if outcome.failure or len(rest) == len(left):
                lost = rest[:1] if outcome.results else rest  # or it could not even start CUDA
                found |= {row: Sample(row, Status.CRASHED, outcome.failure) for row in lost}
            for row, case in left.items():  # a case that failed gets no further turns
                same = (found[r] for r in found if cases[r] == case and found[r].status.is_fault)
                if row not in found and (fault := next(same, None)):
                    found[row] = fault
        return [found[row] for row in range(len(cases))]

    def _look_for_others(self, started: worker.Started) -> None:
        if reason := self.host.watch.disturbance(self.host.drivers[0], started.free_bytes):
            self.note(f"Disturbed: {reason}")

    def bare(self, *arguments: object) -> dict[str, float]:
        """The seconds that bare_program.cpp prints, by name."""
        lines = map(str.split, run_program(self.bare_program, *arguments).splitlines())
        return {words[0]: float(words[1]) for words in lines if len(words) == 2}

    @cached_property
    def bare_program(self) -> Path:
        return self._compile("bare_program")

    @cached_property
    def bare_library(self) -> Path:
        return self._compile("bare_calls", "-shared", "-fPIC")

    def _compile(self, name: str, *options: str) -> Path:
        source, built = SOURCES / f"{name}.cpp", self.folder / name
        run_program("c++", "-std=c++17", "-O2", *options, source, "-ldl", "-o", built)
        return built
