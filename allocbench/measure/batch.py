"""Writes a long sequence a kind of operation at a time, with no Python work for each operation."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators import cuda
from allocbench.measure import loop
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane
from allocbench.measure.loop import Kind
from allocbench.measure.sequence import MOST_BLOCKS, THREADS_PER_BLOCK, OpSequence

Places = NDArray[np.intp]


class BatchBuilder(OpSequence):
    """Each `…_at` method adds one operation at each of its places, and `woven` sorts them by place.
    Those at one place stay in the order in which they were added.

    An operand is one value for all places, or one for each. Contexts are the caller's to change.
    """

    def __init__(self, lane: Lane) -> None:
        super().__init__(lane)
        self._places: list[Places] = [np.full(len(self.ops), -1)]

    def calls_at(
        self, places: Places, blocks: Blocks, which: ArrayLike, frees: ArrayLike, streams: ArrayLike
    ) -> None:
        self._places.append(places)
        self.calls(blocks, which, frees, streams)

    def driver_at(self, places: Places, function: str, *operands: ArrayLike) -> None:
        if self.lane.gpu:
            self._add_at(places, Kind.CALL, function, cuda.address(function), operands)

    def host_at(
        self, places: Places, function: int, cells: ArrayLike, *operands: ArrayLike
    ) -> None:
        """Calls a host function, whose first argument is the pointer that the cell then holds."""
        table = self._add_at(places, Kind.CALL, "a host function", function, (0, *operands))
        table[:, 0, 0] = cells

    def function_at(self, places: Places, function: int, *operands: ArrayLike) -> None:
        """Calls a host function of numbers, which returns 0 if it succeeds."""
        self._add_at(places, Kind.CALL, "a host function", function, operands)

    def copy_at(
        self,
        places: Places,
        cells: ArrayLike,
        offsets: ArrayLike,
        sources: ArrayLike,
        sizes: ArrayLike,
        stream: int | None,
    ) -> None:
        """Copies to an offset from the pointer in each cell. With no stream, it uses `memcpy`."""
        name = "memcpy" if stream is None else "cuMemcpyAsync"
        function = loop.HOST_COPY if stream is None else cuda.address(name)
        operands = (offsets, sources, sizes, stream or 0)
        self._add_at(places, Kind.CALL, name, function, operands)[:, 0, 0] = cells

    def launch_at(
        self,
        places: Places,
        kernel: int,
        streams: ArrayLike,
        items: ArrayLike,
        cells: ArrayLike,
        *operands: ArrayLike,
    ) -> None:
        """Launches a kernel on enough threads for that many items, with arguments as `host_at`."""
        grids = np.minimum(np.asarray(items) // THREADS_PER_BLOCK + 1, MOST_BLOCKS)
        head, launch = (kernel, grids, THREADS_PER_BLOCK), cuda.address("cuLaunchKernel")
        table = self._add_at(
            places, Kind.LAUNCH, "cuLaunchKernel", launch, (*head, 0, *operands), streams
        )
        table[:, len(head), 0] = cells

    def woven(self) -> OpSequence:
        """Sorts the operations by place. More can then be appended, as to any sequence."""
        ops = self.ops[np.argsort(np.concatenate(self._places), kind="stable")]
        self._parts, self._places, self._context = [], [], 0
        return self._add(ops.tobytes())

    def _add_at(
        self,
        places: Places,
        kind: Kind,
        name: str,
        function: int,
        operands: tuple[ArrayLike, ...],
        streams: ArrayLike = 0,
    ) -> NDArray[np.uint64]:
        """Returns the operands' table: for each place and operand, a cell and an offset."""
        table = np.zeros((len(places), len(operands), 2), np.uint64)
        for column, operand in enumerate(operands):
            table[:, column, 1] = operand
        ops = np.empty(len(places), loop.OP)
        ops["kind"], ops["target"], ops["size"] = kind, function, len(operands)
        ops["cell"] = table.ctypes.data + table.strides[0] * np.arange(len(places))
        ops["stream"] = streams
        self._operands.append(table)
        self._names[function] = name
        self._places.append(places)
        self._add(ops.tobytes())
        return table
