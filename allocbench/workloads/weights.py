"""Loading and unloading a model's tensors, with or without their weights."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from allocators import Allocator, Memory, Traits
from allocators.sizes import MiB
from allocbench.measure.batch import BatchBuilder
from allocbench.measure.bench import Bench
from allocbench.measure.sequence import OpSequence
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures
from allocbench.measure.verify import WORD, Spans, check_disjoint, cut, new_seed

ALIGNMENT = 256


def padded(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return -(-sizes // ALIGNMENT) * ALIGNMENT


def slab_bytes(sizes: NDArray[np.int64]) -> int:
    """What the tensors take when packed end to end."""
    return int(padded(sizes).sum())


def copy_exponent(traits: Traits) -> float:
    """Returns the CPU exponent of a load with copies. The link bounds it, unless the calls wait."""
    return SYSTEM if traits.calls_wait or traits.memory.on_host else GPU_BOUND


class Staging:
    """The pinned buffer that weights are copied from, a piece at a time and each from its own
    offset, so that a model of any size needs no more host memory than this."""

    PIECE = 16 * MiB
    BYTES = 2 * PIECE

    def __init__(self, bench: Bench) -> None:
        self._lane = bench.lane
        self._memory = Memory.PINNED if bench.lane.gpu else Memory.PAGEABLE
        self.address = bench.buffer(self._memory.value, self.BYTES)
        self.renew()

    def renew(self) -> None:
        """Fills it with new weights, which no earlier load can have left behind."""
        self.seed = new_seed()
        Spans.at(self._lane, self._memory, self.address, self.BYTES, self.seed).fill()

    def offsets(self, count: int) -> NDArray[np.int64]:
        return np.arange(count) * 7919 * ALIGNMENT % self.PIECE


class ModelLoader:
    """Loads and unloads one model's tensors. Each sequence ends when the stream has drained."""

    def __init__(
        self, bench: Bench, allocator: Allocator, sizes: NDArray[np.int64], staging: Staging
    ) -> None:
        self._lane, self._staging = bench.lane, staging
        self._stream = stream = bench.lane.stream
        self.blocks = bench.blocks(allocator, sizes)
        self.load = OpSequence(self._lane).allocate(self.blocks, stream).wait(stream)
        self.unload = OpSequence(self._lane).free(self.blocks, stream).wait(stream)
        self._owners, self._offsets, self._sizes = cut(sizes, staging.PIECE)
        self._sources = staging.offsets(len(self._owners))

    @cached_property
    def load_with_weights(self) -> OpSequence:
        return self._copying(allocates=True)

    def _copying(self, allocates: bool) -> OpSequence:
        sequence, blocks, stream = BatchBuilder(self._lane), self.blocks, self._stream
        places, sources = np.arange(len(self._owners)), self._staging.address + self._sources
        if allocates:
            firsts = places[self._offsets == 0]
            sequence.calls_at(firsts, blocks, self._owners[firsts], False, stream.handle)
            if blocks.allocator.traits.cpu_must_wait:
                sequence.driver_at(firsts, "cuStreamSynchronize", stream.handle)
        cells = blocks.cells + 8 * self._owners
        on = None if blocks.memory.on_host else stream.handle
        sequence.copy_at(places, cells, self._offsets, sources, self._sizes, on)
        return sequence.woven().wait(stream)

    def measure_weights(
        self, figures: Figures, metric: str, loaded_in: float | None = None
    ) -> None:
        """Times a load with weights; or, given the seconds that a load has just taken, copies the
        weights into its blocks and reports the sum."""
        if loaded_in is not None:
            self.check_disjoint()
        sequence = self.load_with_weights if loaded_in is None else self._copying(allocates=False)
        self._staging.renew()
        cpu_exponent = copy_exponent(self.blocks.allocator.traits)
        figures.time(metric, cpu_exponent, lambda: (loaded_in or 0) + sequence.run())

    def check_disjoint(self) -> None:
        check_disjoint(self.blocks)

    def weights(self) -> Spans:
        """What the latest copy should have left in the blocks."""
        self.check_disjoint()
        pointers = self.blocks.pointers[self._owners] + self._offsets.astype(np.uint64)
        firsts = self._staging.seed + self._sources // WORD
        return Spans.at(self._lane, self.blocks.memory, pointers, self._sizes, firsts)

    def check_weights(self) -> None:
        self.weights().check("the copied weights")
