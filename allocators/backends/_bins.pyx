"""The cache behind `host-caching`.

Each stream has its own bins, and numbers its frees. A hit on the same stream makes no CUDA call.
Only when another stream wants a block is an event recorded, which then covers every free so far.
"""

cimport cython
from libc.stdint cimport uint64_t
from libcpp.deque cimport deque
from libcpp.vector cimport vector

from allocators.native cimport OUT_OF_MEMORY, SUCCESS, Entry, Native, mutex

cdef extern from "size_bins.h" namespace "allocators" nogil:
    size_t bin_of(size_t nbytes)
    size_t size_of(size_t bin)

cdef enum:
    PER_THREAD_STREAM = 2
    DISABLE_TIMING = 2

ctypedef int (*HandleCall)(void*) noexcept nogil
ctypedef int (*EventCreate)(void**, unsigned) noexcept nogil
ctypedef int (*EventRecord)(void*, void*) noexcept nogil

cdef struct Block:
    void* pointer
    uint64_t number

cdef cppclass Shelf:
    void* stream
    void* event
    uint64_t freed  # the number of the latest free
    uint64_t recorded  # the event comes after the frees up to this one
    uint64_t done  # the stream has passed the frees up to this one
    vector[deque[Block]] bins


@cython.final
cdef class Bins(Native):
    cdef Native upstream_owner
    cdef Entry upstream
    cdef size_t limit, cached
    cdef bint on_host, has_gpu
    cdef mutex guard
    cdef deque[Shelf] shelves
    cdef HandleCall stream_query, stream_synchronize, event_query, event_destroy
    cdef EventCreate event_create
    cdef EventRecord event_record

    def __init__(self, Native upstream not None, size_t limit, bint on_host, address):
        self.upstream_owner, self.upstream = upstream, upstream.entry
        self.limit, self.on_host, self.has_gpu = limit, on_host, address is not None
        if self.has_gpu:
            self.stream_query = <HandleCall><size_t>address("cuStreamQuery")
            self.stream_synchronize = <HandleCall><size_t>address("cuStreamSynchronize")
            self.event_create = <EventCreate><size_t>address("cuEventCreate")
            self.event_record = <EventRecord><size_t>address("cuEventRecord")
            self.event_query = <HandleCall><size_t>address("cuEventQuery")
            self.event_destroy = <HandleCall><size_t>address("cuEventDestroy")
        self.bind(allocate, free)

    def flush(self):
        cdef int code
        with nogil:
            code = self.release_all()
        if code:
            raise self.error(code, "flushing the cache")

    cdef Shelf* shelf_of(self, void* stream) noexcept nogil:
        cdef size_t i
        for i in range(self.shelves.size()):
            if self.shelves[i].stream == stream:
                return &self.shelves[i]
        self.shelves.resize(self.shelves.size() + 1)  # value-initialised, so all zero
        self.shelves.back().stream = stream
        return &self.shelves.back()

    cdef bint has_passed(self, Shelf* shelf, uint64_t number) noexcept nogil:
        """Never waits. A failed call only means that the block is not reused yet."""
        if number > shelf.done and shelf.recorded > shelf.done:
            if self.event_query(shelf.event) == SUCCESS:
                shelf.done = shelf.recorded
        if number > shelf.done and shelf.recorded <= shelf.done:
            if self.stream_query(shelf.stream) == SUCCESS:
                shelf.done = shelf.freed
            elif shelf.event or self.event_create(&shelf.event, DISABLE_TIMING) == SUCCESS:
                if self.event_record(shelf.event, shelf.stream) == SUCCESS:
                    shelf.recorded = shelf.freed
        return number <= shelf.done

    cdef void* take(self, size_t bin, void* stream) noexcept nogil:
        cdef Shelf* shelf = self.shelf_of(stream)
        cdef void* pointer
        cdef size_t i
        # Stream order protects a block from later work on that stream, but not from the CPU.
        if not self.on_host and bin < shelf.bins.size() and not shelf.bins[bin].empty():
            pointer = shelf.bins[bin].back().pointer
            shelf.bins[bin].pop_back()
            return pointer
        for i in range(self.shelves.size()):
            shelf = &self.shelves[i]
            if bin < shelf.bins.size() and not shelf.bins[bin].empty():
                if self.has_passed(shelf, shelf.bins[bin].front().number):
                    pointer = shelf.bins[bin].front().pointer
                    shelf.bins[bin].pop_front()
                    return pointer
        return NULL

    cdef int release_all(self) noexcept nogil:
        cdef int code = SUCCESS
        self.guard.lock()
        while not code and not self.shelves.empty():
            code = self.release_shelf(&self.shelves.back())
            if not code:
                self.shelves.pop_back()
        self.guard.unlock()
        return code

    cdef int release_shelf(self, Shelf* shelf) noexcept nogil:
        cdef int code = SUCCESS
        cdef size_t bin
        if shelf.freed > shelf.done:
            code = self.stream_synchronize(shelf.stream)
        for bin in range(shelf.bins.size()):
            while not code and not shelf.bins[bin].empty():
                code = self.upstream.free(
                    self.upstream.context, shelf.bins[bin].back().pointer, size_of(bin), NULL)
                shelf.bins[bin].pop_back()
                self.cached -= size_of(bin)
        if not code and shelf.event:
            code = self.event_destroy(shelf.event)
        return code

    cdef int get(self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
        cdef size_t bin = bin_of(nbytes), size = size_of(bin)
        self.guard.lock()
        pointer[0] = self.take(bin, stream)
        if pointer[0]:
            self.cached -= size
        self.guard.unlock()
        if pointer[0]:
            return SUCCESS
        cdef int code = self.upstream.allocate(self.upstream.context, size, stream, pointer)
        if code == OUT_OF_MEMORY:
            code = self.release_all()
            if not code:
                code = self.upstream.allocate(self.upstream.context, size, stream, pointer)
        return code

    cdef int put(self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
        cdef size_t bin = bin_of(nbytes), size = size_of(bin)
        cdef bint pending = self.has_gpu
        cdef int code
        if pending and <size_t>stream == PER_THREAD_STREAM:
            # That handle names another stream in each thread, so no other thread could ask it.
            code = self.stream_synchronize(stream)
            if code:
                return code
            pending = False
        cdef Shelf* shelf
        self.guard.lock()
        cdef bint keep = self.cached + size <= self.limit
        if keep:
            shelf = self.shelf_of(stream)
            shelf.freed += pending
            if bin >= shelf.bins.size():
                shelf.bins.resize(bin + 1)
            shelf.bins[bin].push_back(Block(pointer, shelf.freed))
            self.cached += size
        self.guard.unlock()
        if keep:
            return SUCCESS
        code = self.stream_synchronize(stream) if pending else SUCCESS
        return code or self.upstream.free(self.upstream.context, pointer, size, stream)


cdef int allocate(void* self, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    return (<Bins>self).get(nbytes, stream, pointer)


cdef int free(void* self, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    return (<Bins>self).put(pointer, nbytes, stream)
