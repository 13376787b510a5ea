"""Allocators as C sees them: one struct of a context and two functions.

The classes here adapt the signatures that backends meet. They are given function addresses, so
building them needs no CUDA headers.
"""

from libc.stdlib cimport free as libc_free, malloc
from posix.stdlib cimport posix_memalign

from allocators.cuda import error_for


cdef class Native:
    cdef void bind(self, AllocateCall allocate, FreeCall free) noexcept:
        self.entry = Entry(<void*>self, allocate, free)

    @property
    def address(self):
        """Of the struct, which lives as long as this object."""
        return <size_t>&self.entry

    def error(self, int code, str doing):
        """The exception for a call that returned `code`."""
        return self.raised if code == RAISED else error_for(code, doing)

    def allocate(self, size_t nbytes, size_t stream):
        cdef void* pointer = NULL
        cdef int code
        with nogil:
            code = self.entry.allocate(self.entry.context, nbytes, <void*>stream, &pointer)
        if code:
            raise self.error(code, f"allocating {nbytes} bytes")
        return <size_t>pointer

    def free(self, size_t pointer, size_t nbytes, size_t stream):
        cdef int code
        with nogil:
            code = self.entry.free(self.entry.context, <void*>pointer, nbytes, <void*>stream)
        if code:
            raise self.error(code, f"freeing {nbytes} bytes")


cdef class Foreign(Native):
    """A copy of the struct at `address`, from another library."""

    def __init__(self, size_t address):
        self.entry = (<Entry*>address)[0]


cdef class Nothing(Native):
    """Hands out an address that must not be used. Timing it gives the caller's own cost."""

    def __init__(self):
        self.bind(nothing_allocate, nothing_free)

cdef int nothing_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    pointer[0] = self
    return SUCCESS

cdef int nothing_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    return SUCCESS


cdef class Malloc(Native):
    """The C library's `malloc` and `free`."""

    def __init__(self):
        self.bind(malloc_allocate, malloc_free)

cdef int malloc_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    pointer[0] = malloc(nbytes)
    return SUCCESS if pointer[0] else OUT_OF_MEMORY

cdef int malloc_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    libc_free(pointer)
    return SUCCESS


ctypedef int (*DriverAllocate)(void**, size_t, unsigned) noexcept nogil
ctypedef int (*DriverFree)(void*) noexcept nogil

cdef class Driver(Native):
    """`allocate(&pointer, nbytes[, flags])` and `free(pointer)`, as in `cuMemHostAlloc`."""

    cdef DriverAllocate allocate_call
    cdef DriverFree free_call
    cdef unsigned flags

    def __init__(self, size_t allocate, size_t free, unsigned flags=0):
        self.allocate_call, self.free_call = <DriverAllocate>allocate, <DriverFree>free
        self.flags = flags
        self.bind(driver_allocate, driver_free)

cdef int driver_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    return (<Driver>self).allocate_call(pointer, nbytes, (<Driver>self).flags)

cdef int driver_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    return (<Driver>self).free_call(pointer)


ctypedef int (*PoolAllocate)(void**, size_t, void*, void*) noexcept nogil
ctypedef int (*PoolFree)(void*, void*) noexcept nogil

cdef class Pool(Native):
    """`cuMemAllocFromPoolAsync` and `cuMemFreeAsync`."""

    cdef PoolAllocate allocate_call
    cdef PoolFree free_call
    cdef void* pool

    def __init__(self, size_t allocate, size_t free, size_t pool):
        self.allocate_call, self.free_call = <PoolAllocate>allocate, <PoolFree>free
        self.pool = <void*>pool
        self.bind(pool_allocate, pool_free)

cdef int pool_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    return (<Pool>self).allocate_call(pointer, nbytes, (<Pool>self).pool, stream)

cdef int pool_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    return (<Pool>self).free_call(pointer, stream)


ctypedef int (*Register)(void*, size_t, unsigned) noexcept nogil

cdef extern from "unistd.h" nogil:
    int getpagesize()

cdef class Registering(Native):
    """Whole pages, touched and then given to `cuMemHostRegister`."""

    cdef Register register_call
    cdef DriverFree unregister_call
    cdef unsigned flags

    def __init__(self, size_t register, size_t unregister, unsigned flags):
        self.register_call, self.unregister_call = <Register>register, <DriverFree>unregister
        self.flags = flags
        self.bind(registering_allocate, registering_free)

cdef int registering_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    # Two blocks on one page couldn't both be registered.
    cdef size_t page = getpagesize(), pages = (nbytes + page - 1) // page, i
    if posix_memalign(pointer, page, pages * page):
        return OUT_OF_MEMORY
    for i in range(pages):
        (<char*>pointer[0])[i * page] = 0
    cdef int code = (<Registering>self).register_call(pointer[0], pages * page, (<Registering>self).flags)
    if code:
        libc_free(pointer[0])
    return code

cdef int registering_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    cdef int code = (<Registering>self).unregister_call(pointer)
    if not code:
        libc_free(pointer)
    return code


cdef extern from "pluggable.h" nogil:
    int guarded_allocate(size_t function, size_t nbytes, int device, void* stream, void** pointer)
    int guarded_free(size_t function, void* pointer, size_t nbytes, int device, void* stream)
    const char* last_thrown()

cdef class Pluggable(Native):
    """The signatures of PyTorch's pluggable allocators. They may throw C++ exceptions."""

    cdef size_t allocate_call, free_call
    cdef int device

    def __init__(self, size_t allocate, size_t free, int device):
        self.allocate_call, self.free_call, self.device = allocate, free, device
        self.bind(pluggable_allocate, pluggable_free)

    cdef int keep_thrown(self) noexcept with gil:
        self.raised = RuntimeError(last_thrown().decode(errors="replace"))
        return RAISED

cdef int pluggable_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    cdef int code = guarded_allocate(
        (<Pluggable>self).allocate_call, nbytes, (<Pluggable>self).device, stream, pointer)
    return (<Pluggable>self).keep_thrown() if code == RAISED else code

cdef int pluggable_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    cdef int code = guarded_free(
        (<Pluggable>self).free_call, pointer, nbytes, (<Pluggable>self).device, stream)
    return (<Pluggable>self).keep_thrown() if code == RAISED else code


cdef class Callbacks(Native):
    """`allocate(nbytes, stream)` and `free(pointer, nbytes, stream)` written in Python."""

    cdef object allocate_call, free_call

    def __init__(self, allocate, free):
        self.allocate_call, self.free_call = allocate, free
        self.bind(callbacks_allocate, callbacks_free)

cdef int callbacks_allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept with gil:
    try:
        pointer[0] = <void*><size_t>(<Callbacks>self).allocate_call(nbytes, <size_t>stream)
    except BaseException as error:
        (<Callbacks>self).raised = error
        return RAISED
    return SUCCESS

cdef int callbacks_free(void* self, void* pointer, size_t nbytes, void* stream) noexcept with gil:
    try:
        (<Callbacks>self).free_call(<size_t>pointer, nbytes, <size_t>stream)
    except BaseException as error:
        (<Callbacks>self).raised = error
        return RAISED
    return SUCCESS
