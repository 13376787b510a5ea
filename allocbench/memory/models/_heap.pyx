"""What the models of caching allocators share: segments that are split into blocks, and merged."""

from cython.operator cimport dereference
from libc.stdint cimport uint8_t, uint32_t

from array import array


cdef class Heap:
    """A subclass adds an allocator's rule for `take`.

    A cache is one stream's part of one pool, and `pools` has the pool of each. It keeps its free
    blocks on as many shelves as the subclass needs. An allocator that would pass `cap` gives back
    what it can, and then passes it all the same, so that the peak shows what it needs.
    """

    def __init__(self, pools, int64_t cap, int shelves_each=1):
        self.pools, self.cap = pools, cap
        self.shelves.resize(self.pools.size() * shelves_each)
        self.lowest = (<int64_t>1) << 47
        self.first_over = self.last_over = NONE

    def play(
        self,
        const uint8_t[::1] steps,
        const uint32_t[::1] blocks,
        const uint32_t[::1] caches,
        const int64_t[::1] sizes,
        const int64_t[::1] hints,
    ):
        """Returns the bytes held after each step. A block's hint is its recorded address, or 0.

        A new segment starts at its first block's hint, since ties go to the lowest address and only
        the driver decides those. `matches` counts the blocks that land on their hints.
        """
        cdef Py_ssize_t at, count = steps.shape[0]
        cdef uint32_t block
        cdef bint is_block
        if not blocks.shape[0] == caches.shape[0] == count or sizes.shape[0] != hints.shape[0]:
            raise ValueError("the arrays differ in length")
        for at in range(count):
            is_block = steps[at] > FREE or blocks[at] < sizes.shape[0]
            if caches[at] >= self.pools.size() or not is_block:
                raise ValueError(f"step {at} names no block or no cache")
        self.placed.resize(sizes.shape[0], NONE)
        result = array("q", [0]) * count
        cdef long long[::1] held = result
        with nogil:
            if self.held > self.cap:
                self.trim(0)
                self.flushes += 1
                self.is_over = self.held > self.cap
            for at in range(count):
                block = blocks[at]
                if steps[at] == TRIM:
                    self.trim(block)
                elif steps[at] == RETRY:
                    self.must_retry = True
                elif steps[at] == FREE:
                    self.give(self.placed[block], caches[at])
                elif self.placed[block] == NONE:  # or else it was laid out beforehand
                    self.placed[block] = self.take(sizes[block], caches[at], hints[block])
                    self.matches += self.blocks[self.placed[block]].start == hints[block]
                    self.must_retry = False
                if self.is_over:
                    self.first_over = at if self.first_over == NONE else self.first_over
                    self.last_over, self.is_over = at, False
                held[at] = self.held
        return result

    cdef int take(self, int64_t nbytes, int cache, int64_t hint) noexcept nogil:
        return NONE

    cdef void give(self, int block, int cache) noexcept nogil:
        """Puts a block back on the shelf that it came from."""
        self.blocks[block].state = CACHED
        self.file(self.merge(block))

    cdef void trim(self, int pool) noexcept nogil:
        cdef int shelf, block
        cdef vector[int] found
        for shelf in range(<int>self.shelves.size()):
            if self.pools[self.cache_of(shelf)] == pool:
                found = self.on_shelf(shelf)
                for block in found:
                    self.release(block)

    cdef void release(self, int block) noexcept nogil:
        """Gives the driver what it can have of a free block: here all, if it is a whole segment."""
        if self.is_segment(block):
            self.unfile(block)
            self.unused.push_back(block)
            self.held -= self.blocks[block].nbytes

    cdef int cache_of(self, int shelf) noexcept nogil:
        return shelf // <int>(self.shelves.size() // self.pools.size())

    cdef int new_block(self, Block block) noexcept nogil:
        cdef int index = self.blocks.size()
        if self.unused.empty():
            self.blocks.push_back(block)
            self.entries.resize(index + 1)
        else:
            index = self.unused.back()
            self.unused.pop_back()
            self.blocks[index] = block
        return index

    cdef int new_segment(self, int64_t nbytes, int shelf, int64_t hint) noexcept nogil:
        """Returns its one block. With no hint it lies below the others, as Linux maps memory."""
        cdef int64_t start = hint if hint else self.lowest - nbytes
        self.lowest = min(self.lowest, start)
        self.held += nbytes
        return self.new_block(Block(start, nbytes, NONE, NONE, shelf, NONE, CACHED))

    cdef Key key(self, int block) noexcept nogil:
        """Orders cached blocks by size and then by address, and unmapped ones by address alone."""
        cdef Key key
        key.first.first = self.blocks[block].nbytes if self.blocks[block].state == CACHED else 0
        key.first.second, key.second = self.blocks[block].start, block
        return key

    cdef void file(self, int block) noexcept nogil:
        self.entries[block] = self.shelves[self.blocks[block].shelf].insert(self.key(block)).first

    cdef void unfile(self, int block) noexcept nogil:
        self.shelves[self.blocks[block].shelf].erase(self.entries[block])

    cdef int best_fit(self, int64_t nbytes, int shelf) noexcept nogil:
        cdef Key key
        key.first.first, key.first.second, key.second = nbytes, -((<int64_t>1) << 62) * 2, NONE
        cdef Entry found = self.shelves[shelf].lower_bound(key)
        return NONE if found == self.shelves[shelf].end() else dereference(found).second

    cdef int split(self, int block, int64_t nbytes) noexcept nogil:
        """Cuts a block that is on no shelf down to size, and returns the rest."""
        cdef int rest = self.new_block(self.blocks[block])
        self.blocks[rest].start += nbytes
        self.blocks[rest].nbytes -= nbytes
        self.blocks[rest].below = block
        if self.blocks[rest].above != NONE:
            self.blocks[self.blocks[rest].above].below = rest
        self.blocks[block].nbytes, self.blocks[block].above = nbytes, rest
        return rest

    cdef int hand_out(self, int block, int64_t nbytes, bint splits) noexcept nogil:
        """Makes a block that is on no shelf live."""
        if splits and self.blocks[block].nbytes > nbytes:
            self.file(self.split(block, nbytes))
        self.blocks[block].state = LIVE
        return block

    cdef int merge(self, int block) noexcept nogil:
        """Joins a block that is on no shelf with its neighbours on the one it is meant for."""
        cdef int side, other
        for side in range(2):
            other = self.blocks[block].above if side else self.blocks[block].below
            if (
                other != NONE
                and self.blocks[other].state == self.blocks[block].state
                and self.blocks[other].shelf == self.blocks[block].shelf
            ):
                self.unfile(other)
                block = block if side else other
                self.absorb_above(block)
        return block

    cdef void absorb_above(self, int block) noexcept nogil:
        cdef int above = self.blocks[block].above
        self.blocks[block].nbytes += self.blocks[above].nbytes
        self.blocks[block].above = self.blocks[above].above
        if self.blocks[block].above != NONE:
            self.blocks[self.blocks[block].above].below = block
        self.unused.push_back(above)

    cdef bint is_segment(self, int block) noexcept nogil:
        return self.blocks[block].below == NONE and self.blocks[block].above == NONE

    cdef vector[int] on_shelf(self, int shelf) noexcept nogil:
        cdef vector[int] found
        cdef Key key
        for key in self.shelves[shelf]:
            found.push_back(key.second)
        return found
