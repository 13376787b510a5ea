"""What all strategies share: delivering a step's bytes, timing it, and owning blocks."""

import ctypes
from abc import ABC, abstractmethod

import numpy as np

from allocators import Allocator, Memory
from allocators.backends.pageable import trim_heap
from allocators.sizes import KiB
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.sequence import THREADS_PER_BLOCK, OpSequence
from allocbench.measure.timing import SYSTEM
from allocbench.measure.verify import WORD, Spans, check_disjoint, cut, new_seed
from allocbench.workloads.growth.steps import GrowthSteps, Ints, starts

_MOVE_BYTES = 16 * KiB
_WARP = 32


class Strategy(ABC):
    """A way to keep growing arrays. `start`, `fill` and `grow` return the seconds they took."""

    grow_exponent = SYSTEM
    remark = ""
    allocator: Allocator

    def __init__(self, bench: Bench, growth: GrowthSteps) -> None:
        self.bench, self.growth, self.stream = bench, growth, bench.lane.stream
        self.addresses = np.zeros_like(growth.final)
        self._firsts = new_seed() + starts(growth.final) // WORD
        self._seconds, self.allocator_calls = 0.0, 0
        self._owned: list[Blocks] = []
        self._source = bench.buffer("zero-copy", int(growth.final.sum()), name="source")
        self._table = bench.buffer("zero-copy", growth.table_bytes, name="table")
        bench.load_kernels("moves")
        self._sequence().launch("move_each", self.stream, 1, self._table, 0).wait(self.stream).run()
        self.meter = bench.meter()

    def start(self) -> float:
        self.allocator = self.bench.start()
        return self.bench.startup_seconds

    def fill(self) -> float:
        return self._step(self.growth.steps[0])

    def grow(self) -> float:
        self.allocator_calls = 0
        return sum(self._step(step) for step in self.growth.steps[1:])

    def contents(self) -> Spans:
        """Where every byte is after the last step, and what it should be."""
        if self._owned:
            check_disjoint(*self._owned)
        final = self.growth.final
        owners, offsets, sizes, addresses = self._pieces(np.arange(len(final)), 0 * final, final)
        firsts = self._firsts[owners] + offsets // WORD
        return Spans.at(self.bench.lane, Memory.DEVICE, addresses, sizes, firsts)

    def release(self) -> None:
        """Frees the blocks in order of address, which keeps a pool's free list short."""
        for blocks in self._owned:
            live = np.flatnonzero(blocks.pointers)
            self._free(blocks, live[np.argsort(blocks.pointers[live])])

    @abstractmethod
    def _make_room(self, step: int) -> None:
        """Makes room for the sizes after this step, keeping what the arrays hold."""

    def _pieces(self, arrays: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Where those bytes of those arrays lie: each piece's array, offset, size and address."""
        return arrays, begin, end - begin, self.addresses[arrays] + begin

    def _deliver(self, owners: Ints, sizes: Ints) -> Ints:
        """Where the kernel finds a step's new bytes, for pieces of these arrays."""
        return self._source + starts(sizes)

    def _step(self, step: int) -> float:
        arrays, before, after = self.growth.growing(step)
        added, firsts = after - before, self._firsts[arrays] + before // WORD
        Spans.at(self.bench.lane, Memory.MAPPED, self._source + starts(added), added, firsts).fill()
        self._seconds = 0.0
        self._make_room(step)
        owners, _, sizes, addresses = self._pieces(arrays, before, after)
        self._move(addresses, self._deliver(owners, sizes), sizes)
        self._weigh()
        return self._seconds

    def _sequence(self) -> OpSequence:
        return OpSequence(self.bench.lane)

    def _run(self, sequence: OpSequence) -> None:
        self._seconds += sequence.wait(self.stream).run()
        self.allocator_calls += sequence.allocator_calls

    def _weigh(self) -> None:
        if self.meter.on_host:
            trim_heap()  # or NumPy's freed temporaries would count
        self.meter.read()

    def _blocks(self, sizes: Ints | int) -> Blocks:
        self._owned.append(self.bench.blocks(self.allocator, sizes))
        return self._owned[-1]

    def _allocate(self, blocks: Blocks, which: Ints | None = None) -> Ints:
        self._run(self._sequence().allocate(blocks, self.stream, which))
        self._weigh()
        return (blocks.pointers if which is None else blocks.pointers[which]).astype(np.int64)

    def _free(self, blocks: Blocks, which: Ints | None = None) -> None:
        self._run(self._sequence().free(blocks, self.stream, which))

    def _take(self, nbytes: int) -> int:
        return int(self._allocate(self._blocks(nbytes))[0])

    def _write_table(self, values: Ints) -> Ints:
        """Puts words where a kernel can read and change them, and returns them there."""
        room = (ctypes.c_int64 * (self.growth.table_bytes // WORD)).from_address(self._table)
        table: Ints = np.ctypeslib.as_array(room)[: values.size]
        table[:] = values.ravel()
        return table

    def _move(self, targets: Ints, sources: Ints, sizes: Ints) -> None:
        """Moves the pieces with one batched copy."""
        owners, offsets, pieces = cut(sizes, _MOVE_BYTES)
        if rows := len(pieces):
            self._write_table(
                np.stack([targets[owners] + offsets, sources[owners] + offsets, pieces], 1)
            )
            threads = max(rows * _WARP, THREADS_PER_BLOCK)
            self._run(self._sequence().launch("move_each", self.stream, threads, self._table, rows))
