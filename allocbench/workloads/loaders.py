"""The ways in which loaders bring weights from a mapped file to the device."""

import mmap
from collections.abc import Callable
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from allocators import Memory, cuda
from allocators.sizes import MiB
from allocbench.measure import loop
from allocbench.measure.batch import BatchBuilder
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WORD, Spans, check_disjoint, new_seed
from allocbench.workloads.weights import ALIGNMENT, padded

WAYS = ("pageable", "registered", "ring", "pinned")
"""The last is the floor for the others: the weights are pinned before the load begins."""
RING_BUFFERS, RING_BUFFER_BYTES = 4, 8 * MiB
RING_BYTES = RING_BUFFERS * RING_BUFFER_BYTES
_SHIFTS = 16


class MappedWeights:
    """A model's tensors end to end in pageable memory, resident as a file's cached pages are."""

    def __init__(self, bench: Bench, sizes: NDArray[np.int64]) -> None:
        self._bench, self._lane, self._sizes, self._seed = bench, bench.lane, sizes, new_seed()
        self._starts = np.cumsum(padded(sizes)) - padded(sizes)
        self._nbytes = int(padded(sizes).sum()) + _SHIFTS * ALIGNMENT
        self._pages = mmap.mmap(-1, self._nbytes, mmap.MAP_PRIVATE)
        self._address = np.frombuffer(self._pages, np.uint8).ctypes.data
        self._shifts, self._shift = cycle(range(0, _SHIFTS * ALIGNMENT, ALIGNMENT)), 0
        Spans.at(self._lane, Memory.PAGEABLE, self._address, self._nbytes, self._seed).fill()

    def loader(self, way: str, blocks: Blocks) -> Callable[[], float]:
        """Returns a function that allocates the blocks and copies the weights in, once, and gives
        its seconds. Each reads from a place of its own, so that no earlier load's data can pass."""
        self._shift = next(self._shifts)
        load = self._through_ring(blocks) if way == "ring" else self._direct(blocks)
        if way in ("pageable", "ring"):
            return load.run
        lane, portable = self._lane, cuda.bindings().CU_MEMHOSTREGISTER_PORTABLE
        pin = OpSequence(lane).call(
            "cuMemHostRegister", lane, self._address, self._nbytes, portable
        )
        unpin = OpSequence(lane).call("cuMemHostUnregister", lane, self._address)

        def run() -> float:
            pinning = pin.run()
            try:
                loading = load.run()
            finally:
                lane.stream.wait()  # a load that failed has left copies under way
                pinning += unpin.run()
            return loading + pinning if way == "registered" else loading

        return run

    def check(self, blocks: Blocks) -> None:
        """Raises WrongData unless the blocks hold the latest loader's weights."""
        check_disjoint(blocks)
        firsts = self._seed + (self._shift + self._starts) // WORD
        spans = Spans.at(self._lane, blocks.memory, blocks.pointers, self._sizes, firsts)
        spans.check("the copied weights")

    def _direct(self, blocks: Blocks) -> OpSequence:
        sequence, stream = BatchBuilder(self._lane), self._lane.stream
        each, sources = np.arange(len(blocks)), self._address + self._shift + self._starts
        sequence.calls_at(each, blocks, each, False, stream.handle)
        sequence.copy_at(each, blocks.cells + 8 * each, 0, sources, self._sizes, stream.handle)
        return sequence.woven().wait(stream)

    def _through_ring(self, blocks: Blocks) -> OpSequence:
        """One thread copies a piece of the file into the next buffer, once that has been sent, and
        then sends each tensor's part of it."""
        bench, lane, stream, size = self._bench, self._lane, self._lane.stream, RING_BUFFER_BYTES
        starts, ends = self._starts, self._starts + self._sizes
        pieces = np.arange(-(-ends[-1] // size))
        slots = pieces % RING_BUFFERS
        buffers = bench.buffer("pinned", RING_BYTES, name="ring") + slots * size
        events = bench.once("ring", lambda: np.array([lane.event() for _ in range(RING_BUFFERS)]))

        # A part lies in one tensor and in one piece.
        lows = np.union1d(starts, pieces * size)
        owners, places = np.searchsorted(starts, lows, "right") - 1, lows // size
        highs, is_first = np.minimum(ends[owners], (places + 1) * size), lows == starts[owners]

        sequence, source = BatchBuilder(lane), self._address + self._shift + pieces * size
        sequence.driver_at(pieces, "cuEventSynchronize", events[slots])
        lengths = np.minimum(size, ends[-1] - pieces * size)
        sequence.function_at(pieces, loop.HOST_COPY, buffers, source, lengths)
        sequence.calls_at(places[is_first], blocks, owners[is_first], False, stream.handle)
        parts = lows - starts[owners], buffers[places] + lows % size, highs - lows
        sequence.copy_at(places, blocks.cells + 8 * owners, *parts, stream.handle)
        sequence.driver_at(pieces, "cuEventRecord", events[slots], stream.handle)
        return sequence.woven().wait(stream)
