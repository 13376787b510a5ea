# Both calls return a CUresult, and expect the device's context to be current.
ctypedef int (*AllocateCall)(void* context, size_t nbytes, void* stream, void** pointer) noexcept nogil
ctypedef int (*FreeCall)(void* context, void* pointer, size_t nbytes, void* stream) noexcept nogil

cdef struct Entry:
    void* context
    AllocateCall allocate
    FreeCall free

cdef enum:
    SUCCESS = 0
    OUT_OF_MEMORY = 2
    RAISED = -1  # the exception is in `Native.raised`

cdef class Native:
    cdef Entry entry
    cdef object raised
    cdef void bind(self, AllocateCall allocate, FreeCall free) noexcept

cdef extern from "<mutex>" namespace "std" nogil:
    cppclass mutex:
        void lock()
        void unlock()
