"""The ways of making room for arrays that grow."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from allocators import OutOfMemory, cuda
from allocators.backends.vmm import Reservation
from allocators.sizes import MiB, format_size, round_up
from allocbench.measure import loop
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import PAGE_BYTES
from allocbench.measure.timing import GPU_BOUND, SYSTEM
from allocbench.measure.verify import WORD, cut
from allocbench.workloads.growth.base import Strategy
from allocbench.workloads.growth.steps import CHUNK_BYTES, GrowthSteps, Ints, starts


class OverAllocate(Strategy):
    """One block in which every array has room for the most that it could reach."""

    grow_exponent = GPU_BOUND

    def _make_room(self, step: int) -> None:
        if not self._owned:
            limits = self.growth.limits
            self.addresses = self._take(int(limits.sum())) + starts(limits)


class Managed(OverAllocate):
    """The same in managed memory, where only the pages that are touched take room."""

    grow_exponent = SYSTEM


class Reallocate(Strategy):
    """A block for each array. To grow is to allocate, copy and free, with calls for each."""

    def start(self) -> float:
        seconds = super().start()
        self._versions = self._blocks(self.growth.versions)
        self._current, self._used = np.zeros_like(self.addresses), 0
        return seconds

    def _make_room(self, step: int) -> None:
        arrays, before, _ = self.growth.growing(step)
        fresh = self._used + np.arange(len(arrays))
        addresses = self._allocate(self._versions, fresh)
        if self._used:
            copies = self._sequence()
            for copy in np.stack([addresses, self.addresses[arrays], before], 1).tolist():
                copies.enqueue("cuMemcpyAsync", self.stream, *copy)
            self._run(copies)
            self._free(self._versions, self._current[arrays])
        self.addresses[arrays], self._current[arrays] = addresses, fresh
        self._used += len(arrays)


class Repack(Strategy):
    """All arrays packed in one block. Each step moves them to a new one with one batched copy."""

    def _make_room(self, step: int) -> None:
        before, after = self.growth.sizes[step - 1 : step + 1]
        addresses = self._take(int(after.sum())) + starts(after)
        if len(self._owned) > 1:
            self._move(addresses, self.addresses, before)
            self._free(self._owned.pop(0))
        self.addresses = addresses


class ChunkTable(Strategy):
    """Each array is a list of fixed-size chunks, so nothing moves. A step takes one block for all
    its new chunks."""

    def __init__(self, bench: Bench, growth: GrowthSteps) -> None:
        self._chunk = np.full_like(growth.final, CHUNK_BYTES)
        self._chunk[0] = PAGE_BYTES
        counts = -(-growth.final // self._chunk)
        self._first_chunk, self._chunks = starts(counts), np.zeros(counts.sum(), np.int64)
        super().__init__(bench, growth)

    def _numbers(self, arrays: Ints, first: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
        """For each chunk from `first` up to the one that holds the byte before `end`: the position
        of its array in `arrays`, its number in that array, and its row in the table."""
        owners, numbers, _ = cut(-(-end // self._chunk[arrays]) - first, 1)
        numbers += first[owners]
        return owners, numbers, self._first_chunk[arrays[owners]] + numbers

    def _make_room(self, step: int) -> None:
        arrays, before, after = self.growth.growing(step)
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
        device, limits = self.bench.lane.device, self.growth.limits
        chunk = self.bench.spec.settings.get("chunk", PAGE_BYTES)
        self._ranges, self._end = list[Reservation](), 0
        self.bench.call_path = "python"
        with self._timed():
            for nbytes in (limits[0], len(self.growth.steps) * limits[1:].sum()):
                self._ranges.append(Reservation(device, int(nbytes), chunk))
                self.bench.defer(self._close, self._ranges[-1])
        return self._seconds

    def _make_room(self, step: int) -> None:
        large, shared = self._ranges
        arrays, before, after = self.growth.growing_small(step)
        addresses, end = shared.base + self._end + starts(after), self._end + int(after.sum())
        with self._timed():
            large.back(0, int(self.growth.sizes[step, 0]))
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

    remark = "in-kernel malloc"
    _large: Blocks | None = None

    def start(self) -> float:
        super().start()
        seconds = self._reserve()
        self.bench.defer(self._each, "free_each", self.addresses[1:])
        return seconds

    @property
    def _heap_bytes(self) -> int:
        """The heap's size. It can't grow once used, so this allows for headers and for holes."""
        plan = self.growth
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
        self._run(self._sequence().launch(kernel, self.stream, count, self._table, count))
        return cells.copy()

    def _make_room(self, step: int) -> None:
        self._grow_large(*self.growth.sizes[step - 1 : step + 1, 0].tolist())
        arrays, before, after = self.growth.growing_small(step)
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
                self._run(self._sequence().copy(address, outgrown[0], before, self.stream))
                self._free(outgrown)
            self.addresses[0] = address


class StagedHeap(Heap):
    """The same, with the heap's new bytes first copied to a buffer on the device."""

    _staging = 0

    def _deliver(self, owners: Ints, sizes: Ints) -> Ints:
        sources, small = super()._deliver(owners, sizes), owners > 0
        if not self._staging:
            self._staging = self._take(int(np.diff(self.growth.sizes[:, 1:].sum(axis=1)).max()))
        if small.any():
            first, nbytes = int(sources[small][0]), int(sizes[small].sum())
            self._run(self._sequence().copy(self._staging, first, nbytes, self.stream))
            sources[small] += self._staging - first
        return sources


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
