"""Saves what a hook has in memory: as the process runs, and again however it ends.

A thread saves up to five times a second, for the case of a crash or `kill -9`. The file
`LIBRARY.open` stays unless the last save was made too.

A signal is *guarded* while there is something to save and the signal would end the process at once.
The program does not see a guard, and any handler of its own takes the guard's place. A guard has
three parts:

- `faulthandler`, the one handler in the standard library that does its work without the
  interpreter, writes to the signal's mark, `NUMBER.stop`. `supervision` reads the marks too.
- A Python handler halts the main thread, saves, and dies of the signal.
- The thread does so if the main thread is in a long C call, or if the guard was set from another
  thread, which can't install a Python handler.
"""

from __future__ import annotations

import atexit
import faulthandler
import functools
import importlib
import os
import signal
import threading
from _thread import LockType, allocate_lock, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from . import logs

STOPS: tuple[int, ...] = tuple(
    getattr(signal, f"SIG{name}") for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM")
)
_WATCH_SECONDS = 0.2
_RUNNING_PER_SAVING = 16
"""A save of PyTorch's history takes longer as that grows. This bounds its share of the run."""

_signal: Any = importlib.import_module("_signal")  # which `signal` calls
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_open: set[str] = set()
_saves: dict[str, Callable[[], None]] = {}
_saving = threading.RLock()
_marks: dict[int, int] = {}
"""Each signal's mark, as a descriptor."""
_guards: dict[int, int] = {}
"""The address of each guard's handler, which a C library may have replaced since."""


def keep_saving(library: str, save: Callable[[], None] | None) -> None:
    """Opens a library's log. One that is written call by call needs no `save`."""
    if library in _open:
        return
    _open.add(library)
    logs.append(f"{library}.open", b"")
    if save:
        _saves[library] = save
    if save and not _marks:
        with suppress(OSError, RuntimeError):  # the other exits save all the same
            with logs.high_descriptors():
                for number in STOPS:
                    _marks[number] = os.open(_mark(number), os.O_WRONLY | os.O_CREAT, 0o600)
            _start_watching()
            for number in STOPS:
                _guard(number)
    with suppress(ImportError):  # a Python may be built without ctypes
        _save_at_c_exit()


def _mark(number: int) -> str:
    return logs.path(f"{number:d}.stop")


@functools.lru_cache(None)
def _save_at_c_exit() -> None:
    """C's `exit` skips Python's own handlers. Ours is taken off again before Python is gone."""
    import ctypes

    def finish(_: object) -> None:
        if is_wanted:
            _finish()

    is_wanted = [True]
    libc, handler = ctypes.PyDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(finish)
    libc["__cxa_atexit"](handler, None, handler)

    @atexit.register
    def take_off() -> None:
        is_wanted.clear()  # later handlers of the program's may still allocate
        libc["__cxa_finalize"](handler)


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
    due = 0.0
    try:
        while _saves:
            sleep(_WATCH_SECONDS)
            for number in STOPS:
                if os.path.getsize(_mark(number)):
                    _save_and_die(number)
                logs.reopen_if_closed(_marks[number], _mark(number))
            if (began := monotonic()) > due:
                _save()
                due = began + (monotonic() - began) * _RUNNING_PER_SAVING
    except OSError:  # the process has outlived the recording
        for number in list(_guards):
            faulthandler.unregister(number)


def _save(closing: bool = False) -> None:
    with _saving:
        for library in sorted(_open):
            with logs.noting_failure(library):
                if library in _saves:
                    _saves[library]()
                if closing:
                    with suppress(FileNotFoundError):  # a guard may have interrupted a closing
                        os.unlink(logs.path(f"{library}.open"))


def _save_and_die(number: int, frame: object = None) -> None:
    with _saving:
        for each in STOPS:
            _native("setsig", each, signal.SIG_IGN)
        _save(closing=True)
        _native("setsig", number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _finish() -> None:
    """A second Ctrl-C, or any other handler that raises, must not cost the recording."""
    handlers = {}
    if _saves:
        with suppress(ValueError):
            for number in STOPS:
                if callable(signal.getsignal(number)):
                    handlers[number] = _set_handler(number, _signal.SIG_IGN)
    with _saving:
        _save(closing=True)
        _saves.clear()
    with suppress(ValueError):
        for number, handler in handlers.items():
            _set_handler(number, handler)
        for number in STOPS:
            _unguard(number)


def _saving_first(replace_program: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(replace_program)
    def call(*arguments: Any, **keywords: Any) -> None:
        with _saving:
            _save(closing=True)
            try:
                replace_program(*arguments, **keywords)
            finally:  # it has failed
                with suppress(OSError):
                    for library in _open:
                        logs.append(f"{library}.open", b"")

    return call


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
        _open.clear()
        _saves.clear()
        _marks.clear()
        for number in STOPS:
            _unguard(number)
        release()

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=start_afresh)


def install() -> None:
    exit_now = os._exit

    def save_and_exit(status: int) -> None:
        _finish()
        exit_now(status)

    atexit.register(_finish)
    vars(os)["_exit"] = save_and_exit  # how the children of `multiprocessing` end
    vars(os).update(execv=_saving_first(os.execv), execve=_saving_first(os.execve))
    _hide_the_guards()
    _start_afresh_in_forks()
