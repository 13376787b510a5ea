"""The rules of PyTorch 2.11's caching allocator, with fixed segments and with expandable ones."""

from cython.operator cimport dereference, preincrement
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from allocbench.memory.models._heap cimport (
    CACHED, LIVE, NONE, UNMAPPED, Block, Entry, Heap, Key, round_up)

cdef extern from *:
    int __builtin_clzll(unsigned long long) nogil

cpdef enum:
    ALIGNMENT = 512
    SMALL = 1 << 20  # the largest request that the small pool serves
    SMALL_SEGMENT = 2 << 20  # also the unit of large segments
    SHARING = 10 << 20  # large requests under this size share a segment
    LARGE_SEGMENT = 20 << 20  # also the page of a large expandable segment

# A cache has four shelves. These bits of a shelf's number tell them apart.
cdef enum:
    FOR_UNMAPPED = 1
    FOR_SMALL = 2

cdef int64_t RANGE = (<int64_t>3) << 61  # of an expandable segment: more than any trace asks for


cdef class Fixed(Heap):
    """`own_cap` says that the cap is PyTorch's memory fraction, and not the device's memory."""

    cdef int64_t max_split, divisions
    cdef bint own_cap

    def __init__(self, pools, cap, bint own_cap, int64_t max_split, int64_t divisions):
        super().__init__(pools, cap, 4)
        self.own_cap, self.max_split, self.divisions = own_cap, max_split or RANGE, divisions

    def lay(self, int cache, bint small, int64_t start, parts):
        """Adds a segment, from the size and state of each part and the number of each live one."""
        cdef int below = NONE, block, shelf, state
        for nbytes, state, number in parts:
            shelf = 4 * cache + FOR_SMALL * small + FOR_UNMAPPED * (state == UNMAPPED)
            block = self.new_block(Block(start, nbytes or RANGE, below, NONE, shelf, NONE, state))
            if below != NONE:
                self.blocks[below].above = block
            if state == LIVE:
                self.placed.resize(max(self.placed.size(), number + 1), NONE)
                self.placed[number] = block
            else:
                self.file(block)
            self.held += nbytes * (state != UNMAPPED)
            self.lowest = min(self.lowest, start)
            below, start = block, start + nbytes

    def rounded(self, int64_t nbytes):
        return rounded(nbytes, self.divisions)

    def segment_for(self, int64_t nbytes):
        return segment_bytes(rounded(nbytes, self.divisions))

    cdef int take(self, int64_t nbytes, int cache, int64_t hint) noexcept nogil:
        nbytes = rounded(nbytes, self.divisions)
        cdef int shelf = 4 * cache + FOR_SMALL * (nbytes <= SMALL)
        cdef int block = self.find(nbytes, shelf)
        if block != NONE and self.may_serve(block, nbytes):
            self.unfile(block)
        else:
            if self.must_retry or not self.has_room(nbytes, shelf):
                self.make_room(nbytes, shelf)
            block = self.grow(nbytes, shelf, hint)
        return self.hand_out(block, nbytes, self.splits(block, nbytes))

    cdef bint may_serve(self, int block, int64_t nbytes) noexcept nogil:
        """A block of `max_split` or more serves only a request of nearly its size."""
        if nbytes < self.max_split:
            return self.blocks[block].nbytes < self.max_split
        return self.blocks[block].nbytes < nbytes + LARGE_SEGMENT

    cdef void make_room(self, int64_t nbytes, int shelf) noexcept nogil:
        self.flushes += 1
        if self.release_oversize(nbytes, shelf) and self.has_room(nbytes, shelf):
            return
        if not self.pools[self.cache_of(shelf)]:  # a capture forbids the wait that this needs
            self.trim(0)
        self.is_over = not self.has_room(nbytes, shelf)

    cdef bint release_oversize(self, int64_t nbytes, int shelf) noexcept nogil:
        """Gives back one block that `max_split` kept whole, or else several, from the largest."""
        if self.max_split == RANGE:
            return False
        cdef int64_t wanted = max(nbytes, self.max_split), before = self.held
        cdef int block = self.best_fit(wanted, shelf)
        cdef vector[int] found = self.on_shelf(shelf)
        if block != NONE:
            found.assign(1, block)
        while not found.empty() and before - self.held < wanted:
            if self.blocks[found.back()].nbytes >= self.max_split:
                Heap.release(self, found.back())
            found.pop_back()
        return before - self.held >= wanted

    cdef int find(self, int64_t nbytes, int shelf) noexcept nogil:
        return self.best_fit(nbytes, shelf)

    cdef bint has_room(self, int64_t nbytes, int shelf) noexcept nogil:
        return self.held + segment_bytes(nbytes) <= self.cap

    cdef int grow(self, int64_t nbytes, int shelf, int64_t hint) noexcept nogil:
        return self.new_segment(segment_bytes(nbytes), shelf, hint)

    cdef bint splits(self, int block, int64_t nbytes) noexcept nogil:
        return nbytes <= SMALL or (
            nbytes < self.max_split and self.blocks[block].nbytes - nbytes > SMALL)


cdef int64_t rounded(int64_t nbytes, int64_t divisions) noexcept nogil:
    """With `divisions`, there are that many sizes from one power of two to the next."""
    cdef int64_t power = (<int64_t>1) << (63 - __builtin_clzll(nbytes))
    if divisions > 1 and nbytes > ALIGNMENT * divisions:
        return round_up(nbytes, power // divisions)
    return round_up(nbytes, ALIGNMENT)


cdef int64_t segment_bytes(int64_t nbytes) noexcept nogil:
    return LARGE_SEGMENT if SMALL < nbytes < SHARING else round_up(nbytes, SMALL_SEGMENT)


cdef int64_t page_of(int shelf) noexcept nogil:
    return SMALL_SEGMENT if shelf & FOR_SMALL else LARGE_SEGMENT


cdef class Expandable(Fixed):
    """A shelf's blocks lie in one range of addresses, whose pages are mapped as they are needed."""

    cdef int find(self, int64_t nbytes, int shelf) noexcept nogil:
        """Takes the best fit, but passes over blocks that could grow to more than the next."""
        cdef int block = self.best_fit(nbytes, shelf)
        if block == NONE or self.reach(block) == self.blocks[block].nbytes:
            return block
        cdef Entry larger = self.entries[block]
        while preincrement(larger) != self.shelves[shelf].end():
            if self.reach(dereference(larger).second) >= self.reach(block):
                break
            block = dereference(larger).second
        return block

    cdef int64_t reach(self, int block) noexcept nogil:
        cdef int above = self.blocks[block].above
        cdef bint can_grow = above != NONE and self.blocks[above].state == UNMAPPED
        return self.blocks[block].nbytes + (self.blocks[above].nbytes if can_grow else 0)

    cdef int lowest_gap(self, int64_t nbytes, int shelf, int64_t* missing) noexcept nogil:
        """Finds the lowest run of free and unmapped blocks that is long enough, and the bytes that
        it needs mapped. Returns NONE if the shelf has no range yet."""
        cdef int first, block
        cdef int64_t length, part
        cdef Key key
        for key in self.shelves[shelf | FOR_UNMAPPED]:
            block = self.blocks[key.second].below
            if block == NONE or self.blocks[block].state != CACHED:
                block = key.second
            first = block
            length = missing[0] = 0
            while length < nbytes and block != NONE and self.blocks[block].state != LIVE:
                part = self.blocks[block].nbytes
                if self.blocks[block].state == UNMAPPED:
                    part = min(part, round_up(nbytes - length, page_of(shelf)))
                    missing[0] += part
                length, block = length + part, self.blocks[block].above
            if length >= nbytes:
                return first
        missing[0] = round_up(nbytes, page_of(shelf))
        return NONE

    cdef bint has_room(self, int64_t nbytes, int shelf) noexcept nogil:
        """PyTorch holds a whole new segment against its own cap, however few pages it lacks."""
        cdef int64_t missing
        if self.own_cap:
            return Fixed.has_room(self, nbytes, shelf)
        self.lowest_gap(nbytes, shelf, &missing)
        return self.held + missing <= self.cap

    cdef int grow(self, int64_t nbytes, int shelf, int64_t hint) noexcept nogil:
        cdef int64_t missing
        cdef int block = self.lowest_gap(nbytes, shelf, &missing)
        if block == NONE:
            shelf |= FOR_UNMAPPED
            block = self.new_block(Block(hint, RANGE, NONE, NONE, shelf, NONE, UNMAPPED))
            self.file(block)
        if self.blocks[block].state == UNMAPPED:
            block = self.map(block, nbytes)
        while self.blocks[block].nbytes < nbytes:
            block = self.map(self.blocks[block].above, nbytes - self.blocks[block].nbytes)
        self.unfile(block)
        return block

    cdef int map(self, int block, int64_t nbytes) noexcept nogil:
        """Maps the start of an unmapped block, and returns the free block that it joins."""
        nbytes = round_up(nbytes, page_of(self.blocks[block].shelf))
        self.unfile(block)
        if nbytes < self.blocks[block].nbytes:
            self.file(self.split(block, nbytes))
        self.held += self.blocks[block].nbytes
        return self.turn(block, CACHED)

    cdef void release(self, int block) noexcept nogil:
        """Unmaps the pages that lie wholly in a free block."""
        cdef Block whole = self.blocks[block]
        if whole.state != CACHED:
            return
        # The unmapped end of the range starts on a page, wherever the range itself does.
        cdef int64_t page = page_of(whole.shelf)
        cdef int end = dereference(self.shelves[whole.shelf | FOR_UNMAPPED].rbegin()).second
        cdef int64_t before = (self.blocks[end].start - whole.start) % page
        cdef int64_t nbytes = (whole.nbytes - before) // page * page
        if nbytes <= 0:
            return
        self.unfile(block)
        cdef int pages = self.split(block, before) if before else block
        if before:
            self.file(block)
        if nbytes < self.blocks[pages].nbytes:
            self.file(self.split(pages, nbytes))
        self.held -= nbytes
        self.turn(pages, UNMAPPED)

    cdef int turn(self, int block, int state) noexcept nogil:
        """Moves a block that is on no shelf between the cached and the unmapped ones."""
        self.blocks[block].state = state
        self.blocks[block].shelf ^= FOR_UNMAPPED
        block = self.merge(block)
        self.file(block)
        return block

    cdef bint splits(self, int block, int64_t nbytes) noexcept nogil:
        return True
