from libc.stdint cimport int64_t
from libcpp.pair cimport pair
from libcpp.set cimport set
from libcpp.vector cimport vector

cpdef enum Step:
    ALLOCATE
    FREE
    TRIM  # of the pool whose number stands in the block's place
    RETRY  # the next request's first call to the driver fails

cpdef enum:  # the states of a block
    LIVE
    CACHED
    UNMAPPED

cdef enum:
    NONE = -1

cdef struct Block:
    int64_t start
    int64_t nbytes
    int below  # its neighbours in the segment, or NONE
    int above
    int shelf
    int source  # the upstream block that its segment is
    int state

ctypedef pair[pair[int64_t, int64_t], int] Key  # size, start, block
ctypedef set[Key] Shelf
ctypedef set[Key].iterator Entry


cdef inline int64_t round_up(int64_t nbytes, int64_t unit) noexcept nogil:
    return (nbytes + unit - 1) // unit * unit


cdef class Heap:
    cdef vector[Block] blocks
    cdef vector[int] unused, placed, pools
    cdef vector[Shelf] shelves
    cdef vector[Entry] entries  # where each free block is on its shelf
    cdef int64_t lowest, cap
    cdef bint must_retry, is_over
    cdef readonly int64_t held, flushes, matches, first_over, last_over

    cdef int take(self, int64_t nbytes, int cache, int64_t hint) noexcept nogil
    cdef void give(self, int block, int cache) noexcept nogil
    cdef void trim(self, int pool) noexcept nogil
    cdef void release(self, int block) noexcept nogil

    cdef int cache_of(self, int shelf) noexcept nogil
    cdef int new_block(self, Block block) noexcept nogil
    cdef int new_segment(self, int64_t nbytes, int shelf, int64_t hint) noexcept nogil
    cdef Key key(self, int block) noexcept nogil
    cdef void file(self, int block) noexcept nogil
    cdef void unfile(self, int block) noexcept nogil
    cdef int best_fit(self, int64_t nbytes, int shelf) noexcept nogil
    cdef int split(self, int block, int64_t nbytes) noexcept nogil
    cdef int hand_out(self, int block, int64_t nbytes, bint splits) noexcept nogil
    cdef int merge(self, int block) noexcept nogil
    cdef void absorb_above(self, int block) noexcept nogil
    cdef bint is_segment(self, int block) noexcept nogil
    cdef vector[int] on_shelf(self, int shelf) noexcept nogil
