"""Runs a command in the foreground, and passes it the signals that are sent to us, once each."""

import os
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.host.fork_server import die_with
from allocbench.launch import processes, programs
from allocbench.launch.hooks.exits import STOPS

PATIENCE_SECONDS = 60
"""How long a process that was stopped may take to end, if it has a log."""
_POLL_SECONDS = 0.05
_OTHERS = ("ABRT", "XCPU", "PWR", "VTALRM", "PROF", "IO", "WINCH")
_PASSED_ON = (*STOPS, *(signal.Signals[f"SIG{name}"] for name in _OTHERS), *range(34, 65))
"""With the real-time signals. The rest report a fault of our own, or are for job control."""


def hold_signals() -> set[int]:
    """Blocks them for good, and returns the mask that the program must get. Call it before the
    imports that start threads, which would otherwise take the signals."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD}))


def start(
    command: Sequence[str], environment: Mapping[str, str], mask: Iterable[int]
) -> subprocess.Popen[bytes]:
    """Killing this process kills the program too, as it would without us between."""
    parent = os.getpid()

    def prepare() -> None:
        die_with(parent)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    processes.adopt_orphans()
    return programs.start(command, environment, close_fds=False, preexec_fn=prepare)


def wait(
    program: subprocess.Popen[bytes],
    folder: Path,
    warn: Callable[[str], None],
    linger_seconds: float | None = None,
) -> int:
    """Returns the exit code as `Popen` has it.

    With `linger_seconds`, the processes that the command leaves behind get that long to end too.
    If the command was stopped they are stopped as well, since a launcher dies before its program.
    """
    savers, stop, stopped_at = _Savers(folder, warn), None, -float("inf")
    with closing(_Listener()) as listener:
        while program.returncode is None:
            ended = program.poll() is not None  # first, so that a signal that ended it is heard
            if heard := listener.listen(0 if ended else _POLL_SECONDS):
                if heard.number in STOPS:
                    stop, stopped_at = heard, time.monotonic()
                if program.poll() is None:
                    heard.pass_on(program.pid)
            processes.reap_orphans(but=(program.pid, listener.witness.pid))
            savers.kill_the_stuck()
        if linger_seconds is None:
            return program.returncode
        if stop and program.pid in stop.reached and program.returncode != -stop.number:
            stop = None  # a launcher that handles a signal has passed it on as it saw fit
        deadline = time.monotonic() + linger_seconds
        while left := processes.descendants(but=[listener.witness.pid]):
            with_logs = {pid for pid in left if any(folder.glob(f"{pid}-*"))}
            patience = stopped_at + PATIENCE_SECONDS if with_logs else deadline
            if time.monotonic() > max(deadline, patience) and not savers.are_saving():
                break
            if (heard := listener.listen(_POLL_SECONDS)) and heard.number in STOPS:
                stop, deadline = heard, min(deadline, time.monotonic() + 1)
            for pid in left if stop else ():
                with suppress(OSError):
                    is_ours = pid in with_logs or os.getsid(pid) == os.getsid(0)
                    if stop and is_ours and left.isdisjoint(processes.ancestors(pid)):
                        stop.pass_on(pid)
            savers.kill_the_stuck()
    for pid in sorted(left):
        warn(
            f"{processes.describe(pid)} is still running, so whatever it allocates from now on is "
            "missing; give a longer --wait"
        )
    return program.returncode


def end_as(code: int) -> int:
    """Dies of the signal that the program died of, or else returns its code."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    return shell_code(code)


def shell_code(code: int) -> int:
    return code if code >= 0 else 128 - code


@dataclass
class _Signal:
    number: int
    reached_group: bool
    reached: set[int] = field(default_factory=set)

    def pass_on(self, pid: int) -> None:
        with suppress(OSError):
            has_it = self.reached_group and os.getpgid(pid) == os.getpgrp()
            if not has_it and pid not in self.reached:
                os.kill(pid, self.number)
            self.reached.add(pid)


class _Listener:
    """A signal does not say whether it was sent to the whole process group, as Ctrl-C is. So an
    idle process stands in the group as a witness, and dies of those that were."""

    def __init__(self) -> None:
        self.witness = self._start_witness()

    def listen(self, seconds: float) -> _Signal | None:
        was_dead = self.witness.poll() is not None
        received = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, seconds)
        if received and received.si_signo == signal.SIGCHLD:
            received = signal.sigtimedwait(_PASSED_ON, 0)
        if not (received or was_dead):
            return None
        time.sleep(_POLL_SECONDS)  # `timeout` signals its child first, and then the group
        self.close()
        heard = None
        if received:
            heard = _Signal(received.si_signo, self.witness.returncode == -received.si_signo)
            if heard.reached_group:
                signal.sigtimedwait([heard.number], 0)  # the second of such a pair
        self.witness = self._start_witness()
        return heard

    def close(self) -> None:
        with self.witness:
            self.witness.kill()

    @staticmethod
    def _start_witness() -> subprocess.Popen[bytes]:
        def expose() -> None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for number in _PASSED_ON:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)

        cat = shutil.which("cat") or "/bin/cat"
        return subprocess.Popen([cat], stdin=subprocess.PIPE, preexec_fn=expose)


class _Savers:
    """The Python processes that were stopped, and that only our hook's last save keeps alive."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = folder, warn
        self._deadlines: dict[int, float] = {}

    def are_saving(self) -> bool:
        return bool(self._deadlines)

    def kill_the_stuck(self) -> None:
        """`hooks.exits` leaves a mark for each signal, which is empty until that signal comes."""
        for mark in self._folder.glob("*.stop"):
            pid = int(mark.name.partition("-")[0])
            with suppress(OSError):
                if not mark.stat().st_size:
                    continue
                if not processes.is_descendant(pid):
                    self._deadlines.pop(pid, None)
                    mark.unlink()
                elif self._is_overdue(pid):
                    del self._deadlines[pid]
                    os.kill(pid, signal.SIGKILL)
                    mark.unlink()
                    self._warn(f"killed process {pid}, which was stopped but did not save in time")

    def _is_overdue(self, pid: int) -> bool:
        now = time.monotonic()
        return now > self._deadlines.setdefault(pid, now + PATIENCE_SECONDS)
