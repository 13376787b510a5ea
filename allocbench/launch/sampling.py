"""Runs a user's program once under an allocator, and measures it from outside."""

import os
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from signal import Signals
from typing import Self

from allocators.sizes import format_size
from allocbench.host import nvml
from allocbench.host.drivers import Driver
from allocbench.host.machine import Host
from allocbench.launch import front_library, readiness
from allocbench.launch.deployment import Deployment
from allocbench.launch.kept import MOST_OUTPUT_BYTES, Kept
from allocbench.launch.program import Program, Unreadable, ending
from allocbench.store.run import Status
from allocbench.text.units import digits
from allocbench.traces.driver_log import DriverLog

POLL_SECONDS = 0.005
VISIBLE = "CUDA_VISIBLE_DEVICES"
_STOP_SECONDS = 10


@dataclass(frozen=True)
class Inside:
    """What our library saw in the program's processes."""

    allocations: int
    allocating_seconds: float
    freeing_seconds: float
    peak_bytes: int
    """Read after each allocation that could raise it by 1%, so it has the peaks between polls."""
    libraries: frozenset[str]
    not_on: str | None
    """Why the allocator was not in use, or not throughout."""
    caveat: str | None


@dataclass(frozen=True)
class Outcome:
    elapsed: float
    """All that the sample took, with a server's start and end."""
    seconds: float = 0
    peak_bytes: int = 0
    """The most by which any one GPU's used memory rose at a poll, or 0 if NVML can't tell."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    captured: str | None = None
    status: Status = Status.OK
    reason: str | None = None
    inside: Inside | None = None

    @property
    def used_no_gpu(self) -> bool:
        """Only a run that our library watched can show that."""
        return bool(self.inside and not (self.inside.allocations or self.peak_bytes))


@dataclass(frozen=True)
class Sampler:
    program: Program
    uuids: Sequence[str]
    base: Mapping[str, str] = field(default_factory=dict)
    """The variables that every candidate gets, such as the driver's folder."""

    @classmethod
    def on(cls, host: Host, driver: Driver, program: Program) -> Self:
        """The program gets that driver, with its Python, and sees only the measured GPUs."""
        base = front_library.on_driver(driver.forks.folder)
        if other := driver.forks.environment:
            base["PATH"] = os.pathsep.join([other.programs, *os.get_exec_path()])
        if driver.library and [*host.gpus] != (every := [*range(len(driver.library.gpus))]):
            names = os.environ[VISIBLE].split(",") if os.environ.get(VISIBLE) else every
            base[VISIBLE] = ",".join(str(names[index]) for index in host.gpus)
        return cls(program, [gpu.uuid for gpu in host.gpus.values()], base)

    def take(self, candidate: Deployment, most_seconds: float, watched: bool = False) -> Outcome:
        """A `watched` program has our library in it, whatever its allocator, to count its calls."""
        variables = front_library.joined(candidate.variables, self.base)
        if not watched:
            return self._run(
                front_library.joined(front_library.inherited(), variables), most_seconds
            )
        folder, before = front_library.new_log_folder(), self._used()
        try:
            environment = front_library.watched({**variables, "ALLOCBENCH_METER": "1"}, folder)
            outcome = self._run(environment, most_seconds)
            return replace(outcome, inside=_inside(candidate, folder, min(before, default=0)))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _run(self, environment: Mapping[str, str], most_seconds: float) -> Outcome:
        program, began = self.program, time.monotonic()
        readiness.check_not_yet(program.ready)
        with self._polling() as peaks:
            if program.ready and program.load:
                last, failure = _serve(program, environment, began, most_seconds)
            else:
                with Kept(program.command, environment) as last:
                    last.has_ended(most_seconds)
                failure = _failure("it", last, most_seconds)
        outcome = Outcome(time.monotonic() - began, last.seconds, max(peaks))
        if not failure and program.same and last.is_cut:
            most = format_size(MOST_OUTPUT_BYTES)
            failure = Status.WRONG_DATA, f"--same can't check over {most}; pipe it to sha256sum"
        if not failure:
            try:
                return replace(outcome, **program.read(last.text)._asdict())
            except Unreadable as error:
                failure = Status.WRONG_DATA, str(error)
        said = f"; its output ends: {end}" if (end := ending(last.text)) else ", with no output"
        return replace(outcome, status=failure[0], reason=failure[1] + said)

    def _used(self) -> list[int]:
        return [nvml.used_bytes(uuid) or 0 for uuid in self.uuids]

    @contextmanager
    def _polling(self) -> Iterator[list[int]]:
        """Yields a list that ends with the highest rise so far."""
        before, peaks, done = self._used(), [0], threading.Event()

        def poll() -> None:
            while not done.wait(POLL_SECONDS * len(before)):
                rises = (now - then for now, then in zip(self._used(), before, strict=True))
                peaks[0] = max(peaks[0], *rises)

        (thread := threading.Thread(target=poll, daemon=True)).start()
        try:
            yield peaks
        finally:
            done.set()
            thread.join()


Failure = tuple[Status, str] | None


def _serve(
    program: Program, environment: Mapping[str, str], began: float, most_seconds: float
) -> tuple[Kept, Failure]:
    """Returns the load, or the server if that is what failed. The load gets no candidate."""
    assert program.ready
    deadline = began + most_seconds
    with Kept(program.command, environment, terminal=not isinstance(program.ready, str)) as server:
        if cause := readiness.wait(server, program.ready, deadline):
            if server.code is None:
                late = f"the server was not ready after {digits(most_seconds)} s ({cause})"
                return server, (Status.TIMED_OUT, late)
            return server, (Status.CRASHED, f"the server {_end(server.code)} before it was ready")
        with Kept(["/bin/sh", "-c", str(program.load)], front_library.inherited()) as load:
            while not (load.has_ended(0.1) or time.monotonic() > deadline):
                if server.has_ended() and server.code:
                    break
        if server.has_ended(0.1 * bool(load.code)) and server.code:  # a load may stop it cleanly
            return server, (Status.CRASHED, f"the server {_end(server.code)} under the load")
        server.ask_to_stop()
        server.has_ended(min(_STOP_SECONDS, deadline - time.monotonic()))
    return load, _failure("the load", load, most_seconds)


def _end(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"died of {Signals(-code).name if -code in [*Signals] else f'signal {-code}'}"


def _failure(who: str, ended: Kept, most_seconds: float) -> Failure:
    if ended.code is None:
        return Status.TIMED_OUT, f"{who} had not ended after {digits(most_seconds)} s"
    return (Status.CRASHED, f"{who} {_end(ended.code)}") if ended.code else None


def _inside(candidate: Deployment, folder: Path, used_before: int) -> Inside:
    logs = [log for log in DriverLog.all_in(folder) if log.allocations]
    refused = "it could not serve all of the program's calls" * any(log.refused for log in logs)
    return Inside(
        allocations=sum(log.allocations.total() for log in logs),
        allocating_seconds=sum(log.allocating_ns for log in logs) / 1e9,
        freeing_seconds=sum(log.freeing_ns for log in logs) / 1e9,
        peak_bytes=max([0, *(log.most_used_bytes - used_before for log in logs)]),
        libraries=frozenset(path for log in logs for path in log.libraries),
        not_on=candidate.why_not_on(folder) or refused or None,
        caveat=candidate.caveat(folder),
    )
