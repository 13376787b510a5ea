"""best_fit.h as Python sees it: on a device, and over a driver that only counts bytes."""

from array import array

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from allocators.cuda import error_for
from allocators.native cimport Native

cdef extern from "best_fit_model.h" nogil:
    """
    using namespace allocators::best_fit;

    template <class Step>
    static int status_of(Step step) {
      try {
        return step(), 0;
      } catch (const allocators::DriverError& error) {
        return error.code;
      } catch (const std::bad_alloc&) {
        return OUT_OF_MEMORY;
      }
    }

    static int start(BestFit** pool, u64 chunk, int backing) {
      return status_of([&] { *pool = new BestFit({chunk, Backing(backing)}); });
    }

    static int open_to(BestFit* pool, int device) {
      return status_of([&] { pool->open_to(device); });
    }

    static int forget(BestFit* pool, void* stream) {
      return status_of([&] { pool->forget(stream); });
    }
    """
    cppclass BestFit:
        int allocate_status(size_t nbytes, void* stream, void** pointer)
        int free_status(void* pointer, void* stream)
        int trim_status()
        uint64_t held_bytes()
        bint maps()
    int start(BestFit** pool, uint64_t chunk, int backing)
    int open_to(BestFit* pool, int device)
    int forget(BestFit* pool, void* stream)
    void place_events "model::place"(
        const int64_t* sizes, const uint32_t* blocks, const uint8_t* frees, size_t events,
        uint64_t chunk, uint64_t capacity, long long* offsets, long long* held) except +


cdef check(int code, str doing):
    if code:
        raise error_for(code, doing)


@cython.final
cdef class Pool(Native):
    cdef BestFit* pool

    def __init__(self, uint64_t chunk, int backing):
        check(start(&self.pool, chunk, backing), "starting best-fit")
        self.entry.context, self.entry.allocate, self.entry.free = self.pool, allocate, free

    @property
    def held_bytes(self):
        return self.pool.held_bytes() if self.pool else 0

    @property
    def maps(self):
        return self.pool.maps()

    def open_to(self, int device):
        check(open_to(self.pool, device), "opening memory to a peer")

    def forget(self, size_t stream):
        cdef int code
        with nogil:
            code = forget(self.pool, <void*>stream)
        check(code, "waiting for a stream")

    def trim(self):
        cdef int code
        with nogil:
            code = self.pool.trim_status()
        check(code, "trimming")

    def close(self):
        with nogil:
            del self.pool
        self.pool = NULL


cdef int allocate(void* pool, size_t nbytes, void* stream, void** pointer) noexcept nogil:
    return (<BestFit*>pool).allocate_status(nbytes, stream, pointer)


cdef int free(void* pool, void* pointer, size_t nbytes, void* stream) noexcept nogil:
    return (<BestFit*>pool).free_status(pointer, stream)


def place(
    const int64_t[::1] sizes,
    const uint32_t[::1] blocks,
    const uint8_t[::1] frees,
    uint64_t chunk,
    uint64_t capacity=0,
):
    """Plays events on one stream, and returns each block's offset and the bytes held after each.

    An event allocates its block if `frees` is 0, frees it if 1, and trims if 2. A block that
    doesn't fit in `capacity` gets the offset -1, and a capacity of 0 sets no limit.
    """
    cdef size_t event, events = blocks.shape[0]
    if <size_t>frees.shape[0] != events:
        raise ValueError("`blocks` and `frees` differ in length")
    for event in range(events):
        if frees[event] != 2 and blocks[event] >= sizes.shape[0]:
            raise ValueError(f"there is no block {blocks[event]}")
    offsets, held = array("q", [-1]) * sizes.shape[0], array("q", [0]) * events
    cdef long long[::1] offsets_view = offsets, held_view = held
    with nogil:
        place_events(
            &sizes[0], &blocks[0], &frees[0], events, chunk, capacity,
            &offsets_view[0], &held_view[0])
    return offsets, held
