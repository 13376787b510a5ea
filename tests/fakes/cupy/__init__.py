"""As much of CuPy 14 as the recorder meets: the allocator hook and the types that it returns."""

import threading
from types import SimpleNamespace

in_use = set()
thread = threading.local()


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class _Pooled:
    def __init__(self, size):
        self.ptr, self.size, self.device_id = max(in_use, default=0) + 512, size, 0
        self._pool = in_use
        in_use.add(self.ptr)

    def __del__(self):
        self._pool.remove(self.ptr)


class ManagedMemory(_Pooled):
    def prefetch(self, stream):
        return stream


def _malloc_managed(size):
    return MemoryPointer(ManagedMemory(size), 0)


def _malloc(size):
    return MemoryPointer(_Pooled(size), 0)


def _set_allocator(allocator=None):
    cuda.current = allocator or _malloc


class _Stream:
    ptr = property(lambda self: getattr(thread, "stream", 0))

    def is_capturing(self):
        return getattr(thread, "capturing", False)

    @property
    def done(self):
        if self.is_capturing():
            raise SystemExit("the capture was invalidated")
        return not getattr(thread, "busy", False)


cuda = SimpleNamespace(
    current=_malloc,
    alloc=lambda size: cuda.current(size),
    malloc_managed=_malloc_managed,
    get_allocator=lambda: cuda.current,
    set_allocator=_set_allocator,
    get_current_stream=_Stream,
    memory=SimpleNamespace(set_allocator=_set_allocator),
    MemoryPointer=MemoryPointer,
    UnownedMemory=UnownedMemory,
)
