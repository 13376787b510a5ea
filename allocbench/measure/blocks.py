"""Blocks that a sequence will allocate, and references to addresses that aren't known yet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from allocators import Allocator, Memory
from allocators.native import Callbacks


@dataclass(frozen=True)
class Ref:
    """The 64-bit value in a cell, plus an offset, as it is when the loop gets there."""

    cell: int
    offset: int = 0

    def __add__(self, offset: int) -> Ref:
        return Ref(self.cell, self.offset + int(offset))


class Variable:
    """A number that can change between runs of a sequence, which must not outlive it."""

    def __init__(self) -> None:
        self._cell = np.zeros(1, np.uint64)
        self.ref = Ref(self._cell.ctypes.data)

    def set(self, value: int) -> None:
        self._cell[0] = self.value = value


class Blocks:
    """`pointers[i]` is the address of block i while it is live, and 0 otherwise."""

    def __init__(self, allocator: Allocator, sizes: ArrayLike) -> None:
        self.allocator = allocator
        self.native = allocator.native or Callbacks(allocator._allocate, allocator._free)
        self.sizes = np.atleast_1d(np.asarray(sizes)).astype(np.uint64)
        self.pointers = np.zeros(len(self.sizes), np.uint64)
        self.cells = self.pointers.ctypes.data

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Ref:
        return Ref(self.cells + 8 * range(len(self))[index])

    @property
    def memory(self) -> Memory:
        return self.allocator.traits.memory

    def release(self, stream: int) -> None:
        """Frees what is still live. No work may be using it."""
        with self.allocator._entered():
            for index in np.flatnonzero(self.pointers):
                pointer, self.pointers[index] = int(self.pointers[index]), 0
                self.native.free(pointer, int(self.sizes[index]), stream)
