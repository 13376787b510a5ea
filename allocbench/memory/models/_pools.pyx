"""The rules of `cudaMalloc`, and of the pools that CuPy 14 and RMM 26.10 build on it."""

from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from allocbench.memory.models._heap cimport CACHED, NONE, Heap, round_up

cdef enum:
    ALIGNMENT = 512
    RMM_ALIGNMENT = 256
    PAGE = 2 << 20


cdef class CudaMalloc(Heap):
    """The driver takes whole pages, packs small blocks into what is left of them, and gives them
    back with their last block. NVIDIA doesn't document this: it is what a GPU shows."""

    cdef int64_t growth(self, int64_t nbytes) noexcept nogil:
        nbytes = round_up(nbytes, ALIGNMENT)
        return round_up(nbytes, PAGE) if self.best_fit(nbytes, 0) == NONE else 0

    cdef int take(self, int64_t nbytes, int cache, int64_t hint) noexcept nogil:
        cdef int64_t growth = self.growth(nbytes)
        nbytes = round_up(nbytes, ALIGNMENT)
        cdef int block = self.new_segment(growth, 0, 0) if growth else self.best_fit(nbytes, 0)
        if not growth:
            self.unfile(block)
        self.is_over = growth and self.held > self.cap
        return self.hand_out(block, nbytes, nbytes <= PAGE)

    cdef void give(self, int block, int cache) noexcept nogil:
        self.blocks[block].state = CACHED
        block = self.merge(block)
        self.file(block)
        self.release(block)


cdef class Suballocator(Heap):
    """Takes its segments from `cudaMalloc`, and holds what that holds."""

    cdef CudaMalloc upstream

    def __init__(self, pools, cap):
        super().__init__(pools, cap)
        self.upstream = CudaMalloc([0], cap)

    cdef bint has_room(self, int64_t nbytes) noexcept nogil:
        return self.held + self.upstream.growth(nbytes) <= self.cap

    cdef int grow(self, int64_t nbytes, int shelf) noexcept nogil:
        self.is_over = not self.has_room(nbytes)
        cdef int block = self.new_segment(nbytes, shelf, 0)
        self.blocks[block].source = self.upstream.take(nbytes, 0, 0)
        self.held = self.upstream.held
        return block

    cdef void release(self, int block) noexcept nogil:
        if self.is_segment(block):
            self.upstream.give(self.blocks[block].source, 0)
            Heap.release(self, block)
            self.held = self.upstream.held


cdef class CupyPool(Suballocator):
    """Best fit for each stream, in segments of just the size that was asked for."""

    cdef int take(self, int64_t nbytes, int cache, int64_t hint) noexcept nogil:
        nbytes = round_up(nbytes, ALIGNMENT)
        cdef int block = self.best_fit(nbytes, cache)
        if block != NONE:
            self.unfile(block)
            return self.hand_out(block, nbytes, True)
        if not self.has_room(nbytes):
            self.flushes += 1
            self.trim(0)
        return self.hand_out(self.grow(nbytes, cache), nbytes, True)


cdef class RmmPool(Suballocator):
    """A freed block goes to the freeing stream, and other streams take it when they lack one. The
    pool doubles when nothing fits, and never shrinks. The last cache is the default stream's."""

    cdef int64_t size

    def __init__(self, pools, cap, int64_t initial):
        super().__init__(pools, cap)
        if initial:
            self.size = round_up(initial, RMM_ALIGNMENT)
            self.file(self.grow(self.size, self.shelves.size() - 1))

    cdef int take(self, int64_t nbytes, int cache, int64_t hint) noexcept nogil:
        nbytes = round_up(nbytes, RMM_ALIGNMENT)
        cdef int other, block = self.best_fit(nbytes, cache)
        for other in range(<int>self.shelves.size() if block == NONE else 0):
            if block == NONE:
                block = self.best_fit(nbytes, other)
        for other in range(<int>self.shelves.size() if block == NONE else 0):
            if block == NONE and other != cache:
                self.adopt(cache, other)
                block = self.best_fit(nbytes, cache)
        if block != NONE:
            self.unfile(block)
            return self.hand_out(block, nbytes, True)
        cdef int64_t growth = max(nbytes, self.size)
        while growth > nbytes and not self.has_room(growth):
            growth = max(nbytes, round_up(growth // 2, RMM_ALIGNMENT))
        self.size += growth
        return self.hand_out(self.grow(growth, cache), nbytes, True)

    cdef void adopt(self, int cache, int other) noexcept nogil:
        cdef vector[int] found = self.on_shelf(other)
        cdef int block
        for block in found:
            self.unfile(block)
            self.give(block, cache)

    cdef void give(self, int block, int cache) noexcept nogil:
        self.blocks[block].shelf = cache
        Heap.give(self, block, cache)

    cdef void trim(self, int pool) noexcept nogil:
        pass
