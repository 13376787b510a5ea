"""Wraps CuPy's allocator. A MemoryHook would see one thread only, and only CuPy's own pool."""

from __future__ import annotations

import functools
import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import exits, logs

CALL = struct.Struct("<?QqHQQ?")
"""As `allocbench.traces.pairing.PACED_CALL`."""
FAILED, EMPTIED = (1 << 64) - 2, (1 << 64) - 3
"""As the addresses of the same names there."""
_PER_THREAD_STREAM = 2
_failed: set[int] = set()


def _write(frees: bool, call: tuple[int, ...], idle: bool = False) -> None:
    """A log ends at its first failure, as one with a gap would pair the wrong calls."""
    if os.getpid() not in _failed:
        try:
            logs.append("cupy", CALL.pack(frees, *call, threading.get_ident(), idle))
        except OSError as error:
            _failed.add(os.getpid())
            logs.note(f"cupy's later calls were not recorded: {error.strerror}")


class _Block:
    """Keeps a CuPy block alive. Its free is written before the address can be used again."""

    def __init__(self, pointer: Any, call: tuple[int, ...], idle: bool) -> None:
        self.pointer, self._call, self._pid = pointer, call, os.getpid()
        _write(False, call, idle)

    def __del__(self) -> None:
        try:
            if os.getpid() == self._pid:
                _write(True, self._call)
        except Exception:  # even `suppress` may be gone while the interpreter ends
            pass


def record(cupy: Any) -> None:
    cuda, thread = cupy.cuda, threading.local()
    held: dict[tuple[int, int], int] = {}

    def forward(memory: Any, name: str) -> Any:
        """Gives what the block's own kind of memory has, such as managed memory's `prefetch`."""
        return getattr(memory._owner.pointer.mem, name)

    recorded = type("RecordedMemory", (cuda.UnownedMemory,), {"__getattr__": forward})

    def is_idle() -> bool:
        with suppress(Exception):
            stream = cuda.get_current_stream()
            return not stream.is_capturing() and stream.done  # asking would end a capture
        return False

    def stream_id() -> int:
        stream = int(cuda.get_current_stream().ptr)
        return threading.get_ident() if stream == _PER_THREAD_STREAM else stream

    def watch(pool: Any, after_request: bool) -> None:
        """A pool that has shrunk between two requests was emptied by the program."""
        if type(pool).__name__ == "MemoryPool":
            with logs.noting_failure("cupy"):
                device, nbytes = cuda.runtime.getDevice(), pool.total_bytes()
                before, held[id(pool), device] = held.get((id(pool), device), 0), nbytes
                if nbytes < before and not after_request:
                    _write(False, (EMPTIED, 0, device, 0))
                if nbytes > before:
                    logs.append("reserved", f"{device} {nbytes}\n".encode())

    def allocate(upstream: Callable[[int], Any], nbytes: int) -> Any:
        if getattr(thread, "is_inside", False):  # the program's allocator wraps an earlier one
            return upstream(nbytes)
        idle, pool, thread.is_inside = is_idle(), getattr(upstream, "__self__", None), True
        try:
            watch(pool, after_request=False)
            pointer = upstream(nbytes)
            watch(pool, after_request=True)
        except MemoryError:
            with logs.noting_failure("cupy"):
                _write(False, (FAILED, min(nbytes, 1 << 62), cuda.runtime.getDevice(), stream_id()))
            raise
        finally:
            thread.is_inside = False
        is_rmms = type(getattr(pointer.mem, "_owner", None)).__name__ == "DeviceBuffer"
        if not nbytes or is_rmms:  # which RMM's own log has
            return pointer
        with logs.noting_failure("cupy"):
            exits.keep_saving("cupy", None)
            device = pointer.device_id
            owner = _Block(pointer, (pointer.ptr, nbytes, device, stream_id()), idle)
            size = pointer.mem.size - (pointer.ptr - pointer.mem.ptr)
            return cuda.MemoryPointer(recorded(pointer.ptr, size, owner, device), 0)
        return pointer

    def wrapped(allocator: Any) -> Any:
        is_ours = getattr(allocator, "func", None) is allocate
        is_rmms = getattr(allocator, "__name__", "") == "rmm_cupy_allocator"
        if is_ours or is_rmms:
            return allocator
        wrapper: Any = functools.partial(allocate, allocator)
        with suppress(AttributeError):
            wrapper.__self__ = allocator.__self__  # by which programs find the pool
        return wrapper

    def set_recorded(allocator: Any = None, set_allocator: Any = cuda.set_allocator) -> None:
        set_allocator(allocator)
        set_allocator(wrapped(cuda.get_allocator()))

    set_recorded(cuda.get_allocator())
    cuda.set_allocator = cuda.memory.set_allocator = set_recorded
    if using := getattr(cuda, "using_allocator", None):
        cuda.using_allocator = lambda allocator=None: using(
            wrapped(allocator or cuda.memory._malloc)
        )
