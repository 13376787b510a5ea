"""The pointer that `slab` moves along its one allocation."""

cimport cython

from allocators.native cimport OUT_OF_MEMORY, SUCCESS, Entry, Native, mutex

cdef enum:
    ALIGNMENT = 256


@cython.final
cdef class Bump(Native):
    cdef Native upstream_owner
    cdef Entry upstream
    cdef void* base
    cdef size_t size, used, blocks
    cdef mutex guard

    def __init__(self, Native upstream not None, size_t size):
        self.upstream_owner, self.upstream, self.size = upstream, upstream.entry, size
        self.bind(allocate, free)

    cdef int get(self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
        cdef int code = SUCCESS
        self.guard.lock()
        if self.used + nbytes > self.size:
            code = OUT_OF_MEMORY
        elif not self.blocks:
            code = self.upstream.allocate(self.upstream.context, self.size, stream, &self.base)
        if not code:
            pointer[0] = <char*>self.base + self.used
            self.used += (nbytes + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
            self.blocks += 1
        self.guard.unlock()
        return code

    cdef int put(self, void* stream) noexcept nogil:
        cdef int code = SUCCESS
        self.guard.lock()
        self.blocks -= 1
        if not self.blocks:
            self.used = 0
            code = self.upstream.free(self.upstream.context, self.base, self.size, stream)
        self.guard.unlock()
        return code


cdef int allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    return (<Bump>self).get(nbytes, stream, pointer)


cdef int free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    return (<Bump>self).put(stream)
