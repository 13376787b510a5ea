"""The recorder's part that saves what is still in memory, however the recorded process ends.

It is copied beside `recorder`, and has the same limits. A signal is *guarded* while there is
something to save and the signal would end the process at once. The program does not see a guard,
and any handler of its own takes the guard's place. A guard has three parts:

- `faulthandler`, the one handler in the standard library that does its work without the
  interpreter, writes to the signal's mark, `PID.NUMBER.stop`. `supervision` reads the marks too.
- A Python handler halts the main thread, saves, and dies of the signal.
- A thread that watches the marks does so if the main thread is in a long C call, or if the guard
  was set from another thread, which can't install a Python handler.
"""

from __future__ import annotations

import atexit
import faulthandler
import fcntl
import importlib
import os
import signal
import threading
from _thread import LockType, allocate_lock, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from time import sleep
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
STOPS: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
RUNNING = "running"
"""A file in which each process locks the byte at its pid. A fork does not inherit such a lock."""
_WATCH_SECONDS = 0.2

_signal: Any = importlib.import_module("_signal")  # which `signal` calls
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_saves: list[Callable[[], None]] = []
_saving = threading.RLock()
_marks: dict[int, int] = {}
"""Each signal's mark, as a descriptor."""
_guards: dict[int, int] = {}
"""The address of each guard's handler, which a C library may have replaced since."""


def save_at_exit(save: Callable[[], None]) -> None:
    _saves.append(save)
    if not _marks:
        with suppress(OSError, RuntimeError):  # the other exits save all the same
            for number in STOPS:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                _marks[number] = os.open(_mark(number), flags, 0o600)
            _start_watching()
            for number in STOPS:
                _guard(number)


def _mark(number: int) -> str:
    return os.path.join(FOLDER, f"{os.getpid()}.{number:d}.stop")


def _native(name: str, *arguments: int) -> int:
    """`getsig` or `setsig`, which work on any thread and know the handlers that C code installs."""
    import ctypes

    function = ctypes.pythonapi[f"PyOS_{name}"]
    function.restype = ctypes.c_size_t
    return int(function(*map(ctypes.c_size_t, arguments)))


def _guard(number: int) -> None:
    if _saves and number in _marks and _native("getsig", number) == signal.SIG_DFL:
        with suppress(ValueError):  # only the main thread may
            _set_handler(number, _save_and_die)
        chain = _get_handler(number) is _save_and_die
        with suppress(OSError):
            faulthandler.register(number, _marks[number], all_threads=False, chain=chain)
            _guards[number] = _native("getsig", number)


def _unguard(number: int) -> None:
    if number in _guards and _guards.pop(number) == _native("getsig", number):
        faulthandler.unregister(number)
        _set_handler(number, _signal.SIG_DFL)


def _start_watching() -> None:
    """Returns once the thread is asleep. Until then it wants the GIL, and a signal that came while
    the program handed that over to enter a blocking call would be handled only after the call."""
    asleep = allocate_lock()
    asleep.acquire()
    start_new_thread(_watch, (asleep,))
    asleep.acquire(timeout=1)  # no thread starts in an interpreter that is ending


def _watch(asleep: LockType) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    asleep.release()
    try:
        while _saves:
            sleep(_WATCH_SECONDS)
            for number in STOPS:
                if os.path.getsize(_mark(number)):
                    _save_and_die(number)
    except OSError:  # the process has outlived the recording
        for number in list(_guards):
            faulthandler.unregister(number)


def _save() -> None:
    """A save stays listed until it is done, so a guard that interrupts it does it again."""
    with _saving:
        while _saves:
            _saves[0]()
            del _saves[0]


def _save_and_die(number: int, frame: object = None) -> None:
    with _saving:
        for each in STOPS:
            _native("setsig", each, signal.SIG_IGN)
        _save()
        _native("setsig", number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _save_and_go_on() -> None:
    """A second Ctrl-C, or any other handler that raises, must not cost the recording."""
    handlers = {}
    if _saves:
        with suppress(ValueError):
            for number in STOPS:
                if callable(signal.getsignal(number)):
                    handlers[number] = _set_handler(number, _signal.SIG_IGN)
    _save()
    with suppress(ValueError):
        for number, handler in handlers.items():
            _set_handler(number, handler)
        for number in STOPS:
            _unguard(number)


def _hide_the_guards() -> None:
    """A program that goes back to the default, as one does to die of a signal that it has handled,
    gets the guard back."""

    def shown(handler: Any) -> Any:
        return _signal.SIG_DFL if handler is _save_and_die else handler

    def set_handler(number: int, handler: Any) -> Any:
        if threading.get_ident() != threading.main_thread().ident:
            return shown(_set_handler(number, handler))
        _unguard(number)
        try:
            return shown(_set_handler(number, handler))
        finally:
            _guard(number)

    _signal.signal, _signal.getsignal = set_handler, lambda number: shown(_get_handler(number))


def _start_afresh_in_forks() -> None:
    """Signals are held back over a fork, or one for the child could write to its parent's mark."""
    forking = threading.local()

    def hold() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_guards))

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def start_afresh() -> None:
        global _saving
        _saving = threading.RLock()
        _saves.clear()
        _marks.clear()
        for number in STOPS:
            _unguard(number)
        _announce()
        release()

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=start_afresh)


def _announce() -> None:
    with suppress(OSError):
        running = os.open(os.path.join(FOLDER, RUNNING), os.O_WRONLY)
        fcntl.lockf(running, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, os.getpid())


def install() -> None:
    exit_now = os._exit

    def save_and_exit(status: int) -> None:
        _save_and_go_on()
        exit_now(status)

    atexit.register(_save_and_go_on)
    vars(os)["_exit"] = save_and_exit  # how the children of `multiprocessing` end
    _hide_the_guards()
    _start_afresh_in_forks()
    _announce()
