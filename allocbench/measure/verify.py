"""Checks that blocks don't overlap, and that memory holds the bytes that it should."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators import Memory
from allocators.sizes import MiB
from allocbench.measure import loop
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import SCRATCH_BYTES, Lane
from allocbench.measure.sequence import THREADS_PER_BLOCK, OpSequence

WORD = 8
_TABLE_OFFSET = 256
_TABLE_ROWS = (SCRATCH_BYTES - _TABLE_OFFSET) // (3 * WORD)
_MOST_THREADS = 8
_BYTES_A_THREAD = 16 * MiB
_seeds = itertools.count(1)

T = TypeVar("T")


class WrongData(Exception):
    """Memory does not hold what it should. The row then has no timing."""


def new_seed() -> int:
    """Returns a place in the pattern that this process has not used, so stale data can't pass."""
    return next(_seeds) << 38


def check_disjoint(*groups: Blocks) -> None:
    """Raises WrongData if two live blocks overlap, or if one is not aligned for the checks."""
    pointers = np.concatenate([blocks.pointers for blocks in groups])
    check_addresses(pointers, np.concatenate([blocks.sizes for blocks in groups]))


def check_addresses(pointers: NDArray[np.uint64], sizes: NDArray[np.uint64]) -> None:
    order = np.argsort(pointers)[np.count_nonzero(pointers == 0) :]
    pointers, sizes = pointers[order], sizes[order]
    if overlaps := np.count_nonzero(pointers[:-1] + sizes[:-1] > pointers[1:]):
        raise WrongData(f"{overlaps} of {len(pointers)} live blocks overlap the next one")
    if misaligned := np.count_nonzero(pointers % WORD):
        raise WrongData(f"{misaligned} blocks are not aligned to {WORD} bytes")


def cut(sizes: ArrayLike, limit: int) -> tuple[NDArray[np.int64], ...]:
    """Cuts sizes into pieces of at most `limit`. Returns each piece's owner, offset and size."""
    sizes = np.asarray(sizes).astype(np.int64)
    counts = -(-sizes // limit)
    owners = np.repeat(np.arange(len(sizes)), counts)
    offsets = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) * limit
    return owners, offsets, np.minimum(sizes[owners] - offsets, limit)


@dataclass(frozen=True)
class Spans:
    """Stretches of memory, each with the place in the pattern at which its contents start."""

    lane: Lane
    memory: Memory
    table: NDArray[np.uint64]

    @classmethod
    def at(
        cls, lane: Lane, memory: Memory, pointers: ArrayLike, sizes: ArrayLike, firsts: ArrayLike
    ) -> Self:
        columns = [np.atleast_1d(np.asarray(part, np.uint64)) for part in (pointers, sizes, firsts)]
        table = np.stack(np.broadcast_arrays(*columns), axis=1)
        # One block of threads takes one row, so long rows would leave most of the GPU idle.
        owners, offsets, pieces = (part.astype(np.uint64) for part in cut(table[:, 1], MiB // 4))
        pieces_table = [table[owners, 0] + offsets, pieces, table[owners, 2] + offsets // WORD]
        return cls(lane, memory, np.stack(pieces_table, axis=1))

    @classmethod
    def of(cls, lane: Lane, blocks: Blocks) -> Self:
        """Gives each live block a stretch of a new pattern."""
        check_disjoint(blocks)
        live = blocks.pointers != 0
        words = (blocks.sizes[live] + WORD - 1) // WORD
        firsts = new_seed() + np.cumsum(words) - words
        return cls.at(lane, blocks.memory, blocks.pointers[live], blocks.sizes[live], firsts)

    def fill(self) -> Self:
        if self.by_kernel:
            self._launch("fill_spans")
        else:
            self._on_host(loop.fill)
        return self

    def check(self, what: str) -> float:
        """Raises WrongData unless every byte is right. Returns the seconds spent reading them."""
        if self.by_kernel:
            wrong = Tally(self.lane)
            seconds = self._launch("check_spans", wrong.address)
            wrong.check(what)
            return seconds
        start = loop.now_ns()
        expect_none(sum(self._on_host(loop.check)), what)
        return (loop.now_ns() - start) / 1e9

    @property
    def by_kernel(self) -> bool:
        if self.memory is Memory.PINNED:
            return bool(self.lane.device.attribute("CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"))
        return self.memory.for_kernels

    def _on_host(self, work: Callable[[NDArray[np.uint64]], T]) -> list[T]:
        """Shares the work among threads, as one would take longer than the suite itself does."""
        ends = np.cumsum(self.table[:, 1])
        total = int(ends[-1]) if len(ends) else 0
        threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)), total // _BYTES_A_THREAD)
        if threads < 2:
            return [work(self.table)]
        cuts = np.searchsorted(ends, np.arange(1, threads) * total // threads)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, np.split(self.table, cuts)))

    def _launch(self, kernel: str, *arguments: int) -> float:
        stream, table, seconds = self.lane.stream, self.lane.scratch + _TABLE_OFFSET, 0.0
        for start in range(0, len(self.table), _TABLE_ROWS):
            rows = self.table[start : start + _TABLE_ROWS]
            OpSequence(self.lane).copy(table, rows.ctypes.data, rows.nbytes, stream).run()
            _confirm_upload(self.lane, table, rows)
            with OpSequence(self.lane).timed_on(stream) as sequence:
                threads = len(rows) * THREADS_PER_BLOCK
                sequence.launch(kernel, stream, threads, table, len(rows), *arguments)
            seconds += sequence.run()
        return seconds


def _copy(lane: Lane, target: int, source: int, nbytes: int = WORD) -> None:
    OpSequence(lane).copy(target, source, nbytes, lane.stream).wait(lane.stream).run()


def _confirm_upload(lane: Lane, table: int, rows: NDArray[np.uint64]) -> None:
    """Reads a table back, so that no kernel follows pointers that a faulty copy left stale."""
    back = np.zeros_like(rows)
    _copy(lane, back.ctypes.data, table, rows.nbytes)
    if not np.array_equal(back, rows):
        raise WrongData("a table copied to the device and back came back different")


class Tally:
    """The counter at `address` that the check kernels add to. A lane has one at a time."""

    # The count starts above zero, so that a copy which writes nothing doesn't read as no errors.
    _START = 1 << 62

    def __init__(self, lane: Lane) -> None:
        self._lane, self.address = lane, lane.scratch
        self._host = np.array([self._START], np.uint64)
        _copy(self._lane, self.address, self._host.ctypes.data)

    def check(self, what: str) -> None:
        """Raises WrongData if a kernel counted any. Call it once their streams have drained."""
        self._host[0] = 0
        _copy(self._lane, self._host.ctypes.data, self.address)
        if self._host[0] < self._START:
            raise WrongData(f"{what}: a copy to or from the device wrote nothing")
        expect_none(int(self._host[0]) - self._START, what)


def expect_none(wrong: int, what: str) -> None:
    if wrong:
        raise WrongData(f"{what}: {wrong:,} words are wrong")
