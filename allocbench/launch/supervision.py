"""Waits for a recorded command, and passes it the signals that stop it, once each.

The caller has those signals blocked. `recorder_exits` is the other side, inside each process.
"""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.launch.recorder_exits import RUNNING, STOPS

PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.05
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def wait(program: subprocess.Popen[bytes], folder: Path, warn: Callable[[str], None]) -> int:
    """Returns the exit code as `Popen` has it. If the command was stopped, the processes that it
    leaves behind get some time to end too, since a launcher dies before its program has saved."""
    processes, stop, deadline = _Processes(folder, warn), None, 0.0
    with closing(_Listener()) as listener:
        while program.returncode is None:
            program.poll()  # first, so that a signal that has ended it is still heard
            if heard := listener.listen():
                stop, deadline = heard, time.monotonic() + PATIENCE_SECONDS
                if program.poll() is None:
                    stop.pass_on(program.pid)
            processes.kill_the_stuck()
        if stop and program.pid in stop.reached and program.returncode != -stop.number:
            stop = None  # a launcher that handles a signal has passed it on as it saw fit
        while (left := processes.running()) and (
            time.monotonic() < deadline or processes.are_saving()
        ):
            if stop := listener.listen() or stop:
                for pid in left:
                    if left.isdisjoint(_ancestors(pid)) and processes.is_running(pid):
                        stop.pass_on(pid)
            processes.kill_the_stuck()
    for pid in sorted(left):
        if any(folder.glob(f"{pid}.*.stop")):
            warn(f"process {pid} is still running, and has not saved all that it allocated")
    return program.returncode


@dataclass
class _Stop:
    number: int
    reached_group: bool
    reached: set[int] = field(default_factory=set)

    def pass_on(self, pid: int) -> None:
        with suppress(OSError):
            has_it = self.reached_group and os.getpgid(pid) == os.getpgrp()
            if not has_it and pid not in self.reached:
                os.kill(pid, self.number)
            self.reached.add(pid)


def _ancestors(pid: int) -> Iterator[int]:
    with suppress(OSError):
        while pid := int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]):
            yield pid


class _Listener:
    """A signal does not say whether it was sent to the whole process group, as Ctrl-C is. So an
    idle process stands in the group as a witness, and dies of those that were."""

    def __init__(self) -> None:
        self._witness = self._start_witness()

    def listen(self) -> _Stop | None:
        was_dead = self._witness.poll() is not None
        received = signal.sigtimedwait(STOPS, _POLL_SECONDS)
        if not (received or was_dead):
            return None
        time.sleep(_POLL_SECONDS)  # `timeout` signals its child first, and then the group
        self.close()
        stop = None
        if received:
            stop = _Stop(received.si_signo, self._witness.returncode == -received.si_signo)
            if stop.reached_group:
                signal.sigtimedwait([stop.number], 0)  # the second of such a pair
        self._witness = self._start_witness()
        return stop

    def close(self) -> None:
        with self._witness:
            self._witness.kill()

    @staticmethod
    def _start_witness() -> subprocess.Popen[bytes]:
        def expose() -> None:
            for number in STOPS:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)

        cat = shutil.which("cat") or "/bin/cat"
        return subprocess.Popen([cat], stdin=subprocess.PIPE, preexec_fn=expose)


class _Processes:
    """The command's Python processes. They are known by their locks, as a pid can be reused."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = folder, warn
        self._deadlines: dict[int, float] = {}

    def is_running(self, pid: int) -> bool:
        question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, pid, 1, 0)
        with suppress(OSError), (self._folder / RUNNING).open("rb") as file:
            holder: int = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))[-1]
            return holder == pid
        return False

    def running(self) -> set[int]:
        return set(filter(self.is_running, map(int, filter(str.isdigit, os.listdir("/proc")))))

    def are_saving(self) -> bool:
        return bool(self._deadlines)

    def kill_the_stuck(self) -> None:
        """A mark that is not empty says that only the recorder is keeping its process alive."""
        for mark in self._folder.glob("*.stop"):
            pid = int(mark.name.partition(".")[0])
            with suppress(OSError):
                if not self.is_running(pid):
                    self._deadlines.pop(pid, None)
                    mark.unlink()
                elif mark.stat().st_size and self._is_overdue(pid):
                    del self._deadlines[pid]
                    os.kill(pid, signal.SIGKILL)
                    mark.unlink()
                    self._warn(f"killed process {pid}, which was stopped but did not save in time")

    def _is_overdue(self, pid: int) -> bool:
        now = time.monotonic()
        return now > self._deadlines.setdefault(pid, now + PATIENCE_SECONDS)
