"""Arrays that grow, and the ways of keeping them on a GPU.

Every strategy gets the same new bytes from the same mapped host buffer, through the same kernel.
They differ in how they make room. Calls and GPU work are timed; working out addresses on the host
is not, since that would measure NumPy.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from allocators import Allocator, Memory, OutOfMemory, cuda
from allocators.backends.pageable import trim_heap
from allocators.backends.vmm import Reservation
from allocators.sizes import KiB, MiB, format_size, round_up
from allocbench.measure import loop
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import PAGE_BYTES
from allocbench.measure.memory import Meter
from allocbench.measure.program import THREADS_PER_BLOCK, Program
from allocbench.measure.timing import GPU_BOUND, SYSTEM
from allocbench.measure.verify import WORD, Spans, check_disjoint, cut, new_seed

Ints = NDArray[np.int64]

STEPS = 4
GROWING_SHARE = 0.02
FIRST_SMALL_BYTES = 512
CHUNK_BYTES = 256
_MOVE_BYTES = 16 * KiB
_WARP = 32


def starts(sizes: Ints) -> Ints:
    """Where each lies when they are packed."""
    return np.cumsum(sizes) - sizes


class Schedule:
    """`sizes[step, array]` in bytes. Array 0 is the large one, and step 0 is before the first fill.

    In each of `STEPS` steps after the fill, the large array and a random few of the small ones
    grow, to at most twice their size.
    """

    def __init__(self, small_arrays: int, large_bytes: int) -> None:
        random = np.random.RandomState(1)
        words = np.zeros((STEPS + 2, small_arrays + 1), np.int64)
        words[1] = random.randint(1, FIRST_SMALL_BYTES // WORD + 1, small_arrays + 1)
        words[1, 0] = -(-large_bytes // WORD)
        # What a program could know beforehand: no array gets beyond these.
        self.limits = np.full(small_arrays + 1, 4 * FIRST_SMALL_BYTES)
        self.limits[0] = 8 * words[1, 0] * WORD
        for step in range(2, len(words)):
            chosen = random.randint(1, small_arrays + 1, int(small_arrays * GROWING_SHARE) + 1)
            growing = np.union1d([0], chosen)
            words[step] = words[step - 1]
            words[step, growing] += random.randint(1, words[step, growing] + 1)
            words[step] = np.minimum(words[step], self.limits // WORD)
        self.sizes: Ints = words * WORD
        self.final: Ints = self.sizes[-1]
        self.steps = range(1, len(words))

    def growing(self, step: int) -> tuple[Ints, Ints, Ints]:
        """The arrays that grow in a step, with their sizes before and after it."""
        arrays = np.flatnonzero(self.sizes[step] != self.sizes[step - 1])
        return arrays, self.sizes[step - 1, arrays], self.sizes[step, arrays]

    def growing_small(self, step: int) -> tuple[Ints, Ints, Ints]:
        """The same without the large array."""
        arrays, before, after = self.growing(step)
        return arrays[arrays > 0], before[arrays > 0], after[arrays > 0]

    @cached_property
    def versions(self) -> Ints:
        """Every size that any array takes, in order."""
        return np.concatenate([self.growing(step)[2] for step in self.steps])

    @property
    def table_bytes(self) -> int:
        """Enough for the moves of any step of any strategy."""
        rows = 3 * len(self.final) + self.final[1:].sum() // CHUNK_BYTES + self.final[0] // KiB
        return 3 * WORD * int(rows)


class Strategy(ABC):
    """`fill` and `grow` return the seconds that they took."""

    grow_k = SYSTEM
    remark = ""
    allocator: Allocator

    def __init__(self, bench: Bench, schedule: Schedule) -> None:
        self.bench, self.schedule, self.stream = bench, schedule, bench.lane.stream
        self.addresses = np.zeros_like(schedule.final)
        self._firsts = new_seed() + starts(schedule.final) // WORD
        self._seconds, self.allocator_calls = 0.0, 0
        self._owned: list[Blocks] = []
        self._source = bench.buffer("zero-copy", int(schedule.final.sum()), name="source")
        self._table = bench.buffer("zero-copy", schedule.table_bytes, name="table")
        bench.load_kernels("moves")
        self._program().launch("move_each", self.stream, 1, self._table, 0).wait(self.stream).run()
        self.meter = self._new_meter()

    def start(self) -> float:
        """Returns the seconds that it took."""
        self.allocator = self.bench.start()
        return self.bench.startup_seconds

    def fill(self) -> float:
        return self._step(self.schedule.steps[0])

    def grow(self) -> float:
        self.allocator_calls = 0
        return sum(self._step(step) for step in self.schedule.steps[1:])

    def contents(self) -> Spans:
        """Where every byte is after the last step, and what it should be."""
        if self._owned:
            check_disjoint(*self._owned)
        final = self.schedule.final
        owners, offsets, sizes, addresses = self._pieces(np.arange(len(final)), 0 * final, final)
        firsts = self._firsts[owners] + offsets // WORD
        return Spans.at(self.bench.lane, Memory.DEVICE, addresses, sizes, firsts)

    def release(self) -> None:
        """In order of address, which keeps a pool's free list short."""
        for blocks in self._owned:
            live = np.flatnonzero(blocks.pointers)
            self._free(blocks, live[np.argsort(blocks.pointers[live])])

    @abstractmethod
    def _make_room(self, step: int) -> None:
        """For the sizes after this step, keeping what the arrays hold."""

    def _pieces(self, arrays: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Where those bytes of those arrays lie: each piece's array, offset, size and address."""
        return arrays, begin, end - begin, self.addresses[arrays] + begin

    def _deliver(self, nbytes: int) -> int:
        """Where the kernel finds a step's new bytes."""
        return self._source

    def _new_meter(self) -> Meter:
        return self.bench.meter()

    def _step(self, step: int) -> float:
        arrays, before, after = self.schedule.growing(step)
        added, firsts = after - before, self._firsts[arrays] + before // WORD
        Spans.at(self.bench.lane, Memory.MAPPED, self._source + starts(added), added, firsts).fill()
        self._seconds = 0.0
        self._make_room(step)
        source = self._deliver(int(added.sum()))
        _, _, sizes, addresses = self._pieces(arrays, before, after)
        self._move(addresses, source + starts(sizes), sizes)
        self._weigh()
        return self._seconds

    def _program(self) -> Program:
        return Program(self.bench.lane)

    def _run(self, program: Program) -> None:
        self._seconds += program.wait(self.stream).run()
        self.allocator_calls += program.allocator_calls

    def _weigh(self) -> None:
        if self.meter.on_host:
            trim_heap()  # or NumPy's freed temporaries would count
        self.meter.read()

    def _blocks(self, sizes: Ints | int) -> Blocks:
        self._owned.append(self.bench.blocks(self.allocator, sizes))
        return self._owned[-1]

    def _allocate(self, blocks: Blocks, which: Ints | None = None) -> Ints:
        self._run(self._program().allocate(blocks, self.stream, which))
        self._weigh()
        return (blocks.pointers if which is None else blocks.pointers[which]).astype(np.int64)

    def _free(self, blocks: Blocks, which: Ints | None = None) -> None:
        self._run(self._program().free(blocks, self.stream, which))

    def _take(self, nbytes: int) -> int:
        return int(self._allocate(self._blocks(nbytes))[0])

    def _write_table(self, values: Ints) -> Ints:
        """Puts words where a kernel can read and change them, and returns them there."""
        room = (ctypes.c_int64 * (self.schedule.table_bytes // WORD)).from_address(self._table)
        table: Ints = np.ctypeslib.as_array(room)[: values.size]
        table[:] = values.ravel()
        return table

    def _move(self, targets: Ints, sources: Ints, sizes: Ints) -> None:
        """One batched copy."""
        owners, offsets, pieces = cut(sizes, _MOVE_BYTES)
        if rows := len(pieces):
            self._write_table(
                np.stack([targets[owners] + offsets, sources[owners] + offsets, pieces], 1)
            )
            threads = max(rows * _WARP, THREADS_PER_BLOCK)
            self._run(self._program().launch("move_each", self.stream, threads, self._table, rows))


class OverAllocate(Strategy):
    """One block in which every array has room for the most that it could reach."""

    grow_k = GPU_BOUND

    def _make_room(self, step: int) -> None:
        if not self._owned:
            limits = self.schedule.limits
            self.addresses = self._take(int(limits.sum())) + starts(limits)


class Managed(OverAllocate):
    """The same in managed memory, where only the pages that are touched take room."""

    grow_k = SYSTEM


class Reallocate(Strategy):
    """A block for each array. To grow is to allocate, copy and free, with calls for each."""

    def start(self) -> float:
        seconds = super().start()
        self._versions = self._blocks(self.schedule.versions)
        self._current, self._used = np.zeros_like(self.addresses), 0
        return seconds

    def _make_room(self, step: int) -> None:
        arrays, before, _ = self.schedule.growing(step)
        fresh = self._used + np.arange(len(arrays))
        addresses = self._allocate(self._versions, fresh)
        if self._used:
            copies = self._program()
            for copy in np.stack([addresses, self.addresses[arrays], before], 1).tolist():
                copies.enqueue("cuMemcpyAsync", self.stream, *copy)
            self._run(copies)
            self._free(self._versions, self._current[arrays])
        self.addresses[arrays], self._current[arrays] = addresses, fresh
        self._used += len(arrays)


class Repack(Strategy):
    """All arrays packed in one block. Each step moves them to a new one with one batched copy."""

    def _make_room(self, step: int) -> None:
        before, after = self.schedule.sizes[step - 1 : step + 1]
        addresses = self._take(int(after.sum())) + starts(after)
        if len(self._owned) > 1:
            self._move(addresses, self.addresses, before)
            self._free(self._owned.pop(0))
        self.addresses = addresses


class ChunkTable(Strategy):
    """Each array is a list of fixed-size chunks, so nothing moves. A step takes one block for all
    its new chunks."""

    def __init__(self, bench: Bench, schedule: Schedule) -> None:
        self._chunk = np.full_like(schedule.final, CHUNK_BYTES)
        self._chunk[0] = PAGE_BYTES
        counts = -(-schedule.final // self._chunk)
        self._first_chunk, self._chunks = starts(counts), np.zeros(counts.sum(), np.int64)
        super().__init__(bench, schedule)

    def _numbers(self, arrays: Ints, first: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
        """For each chunk from `first` up to the one that holds the byte before `end`: the position
        of its array in `arrays`, its number in that array, and its row in the table."""
        owners, numbers, _ = cut(-(-end // self._chunk[arrays]) - first, 1)
        numbers += first[owners]
        return owners, numbers, self._first_chunk[arrays[owners]] + numbers

    def _make_room(self, step: int) -> None:
        arrays, before, after = self.schedule.growing(step)
        owners, _, rows = self._numbers(arrays, -(-before // self._chunk[arrays]), after)
        if len(rows):
            sizes = self._chunk[arrays[owners]]
            self._chunks[rows] = self._take(int(sizes.sum())) + starts(sizes)

    def _pieces(self, arrays: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        owners, numbers, rows = self._numbers(arrays, begin // self._chunk[arrays], end)
        chunk = self._chunk[arrays[owners]]
        low = np.maximum(begin[owners], numbers * chunk)
        high = np.minimum(end[owners], (numbers + 1) * chunk)
        return arrays[owners], low, high - low, self._chunks[rows] + low % chunk


class Vmm(Strategy):
    """The large array grows in place, as memory is mapped behind it. A small one is far less than
    can be mapped, so it moves to the end of a second range, which they all share."""

    def start(self) -> float:
        device, limits = self.bench.lane.device, self.schedule.limits
        chunk = self.bench.spec.settings.get("chunk", PAGE_BYTES)
        self._ranges, self._end = list[Reservation](), 0
        self.bench.call_path = "python"
        with self._timed():
            for nbytes in (limits[0], len(self.schedule.steps) * limits[1:].sum()):
                self._ranges.append(Reservation(device, int(nbytes), chunk))
                self.bench.defer(self._close, self._ranges[-1])
        return self._seconds

    def _make_room(self, step: int) -> None:
        large, shared = self._ranges
        arrays, before, after = self.schedule.growing_small(step)
        addresses, end = shared.base + self._end + starts(after), self._end + int(after.sum())
        with self._timed():
            large.back(0, int(self.schedule.sizes[step, 0]))
            shared.back(self._end, end)
        self._move(addresses, self.addresses[arrays], before)
        self.addresses[0], self.addresses[arrays], self._end = large.base, addresses, end

    @contextmanager
    def _timed(self) -> Iterator[None]:
        with self.bench.lane.device.current():
            began = loop.now_ns()
            yield
            self._seconds += (loop.now_ns() - began) / 1e9

    def _close(self, reservation: Reservation) -> None:
        self.bench.drain()
        with self.bench.lane.device.current():
            reservation.close()


class Heap(Strategy):
    """`malloc` and `free` in kernels, a thread for each small array. No copy can reach this memory,
    so a kernel fills it, here straight from zero-copy memory.

    The large array is reallocated from the host, since a heap that holds the small ones refuses it.
    """

    grow_k = GPU_BOUND
    remark = "in-kernel malloc"
    _large: Blocks | None = None

    def _new_meter(self) -> Meter:
        # A heap lasts as long as its process, so later cases count from before the first.
        return self.bench.once("heap meter", self.bench.meter)

    def start(self) -> float:
        super().start()
        seconds = self.bench.once("heap", self._reserve)
        self.bench.defer(self._each, "free_each", self.addresses[1:])
        return seconds

    @property
    def _heap_bytes(self) -> int:
        """It can't be enlarged once used, so this allows for headers and for holes never reused."""
        plan = self.schedule
        needed = sum(int((plan.growing_small(step)[2] + 128).sum()) for step in plan.steps)
        return round_up(4 * needed + 64 * MiB, PAGE_BYTES)

    def _reserve(self) -> float:
        began, limit = loop.now_ns(), cuda.bindings().CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
        self.bench.lane.device.call("cuCtxSetLimit", limit, self._heap_bytes)
        self.bench.load_kernels("heap")
        self._each("free_each", self._each("malloc_each", np.array([WORD])))
        return (loop.now_ns() - began) / 1e9

    def _each(self, kernel: str, values: Ints) -> Ints:
        cells, count = self._write_table(values), len(values)
        self._run(self._program().launch(kernel, self.stream, count, self._table, count))
        return cells.copy()

    def _make_room(self, step: int) -> None:
        self._grow_large(*self.schedule.sizes[step - 1 : step + 1, 0].tolist())
        arrays, before, after = self.schedule.growing_small(step)
        addresses, old = self._each("malloc_each", after), self.addresses[arrays]
        if not addresses.all():
            self._each("free_each", addresses)
            failed = after[addresses == 0]
            raise OutOfMemory(
                f"malloc in a kernel failed for {len(failed):,} blocks of up to "
                f"{format_size(failed.max())}, in a heap of {format_size(self._heap_bytes)}"
            )
        if before.any():
            self._move(addresses, old, before)
            self._each("free_each", old)
        self.addresses[arrays] = addresses

    def _grow_large(self, before: int, after: int) -> None:
        if after > before:
            outgrown, self._large = self._large, self._blocks(after)
            address = int(self._allocate(self._large)[0])
            if outgrown:
                self._run(self._program().copy(address, outgrown[0], before, self.stream))
                self._free(outgrown)
            self.addresses[0] = address


class StagedHeap(Heap):
    """The same, with the new bytes first copied to a buffer on the device."""

    _staging = 0

    def _deliver(self, nbytes: int) -> int:
        if not self._staging:
            self._staging = self._take(int(np.diff(self.schedule.sizes.sum(axis=1)).max()))
        self._run(self._program().copy(self._staging, self._source, nbytes, self.stream))
        return self._staging


STRATEGIES: dict[str, type[Strategy]] = {
    "reallocate": Reallocate,
    "repack": Repack,
    "over-allocate": OverAllocate,
    "chunk-table": ChunkTable,
    "heap-zero-copy": Heap,
    "heap-staged": StagedHeap,
    "map-in-place": Vmm,
    "on-demand": Managed,
}
