"""Writes down allocations, copies and launches for the native loop to play."""

import struct
import threading
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators import FreeOrder, cuda
from allocbench.measure import loop
from allocbench.measure.blocks import Blocks, Ref
from allocbench.measure.lane import Lane, Stream
from allocbench.measure.loop import Kind

Operand = int | Ref

THREADS_PER_BLOCK = 256
MOST_BLOCKS = 8192
_STOPS = 64
_pack_op = struct.Struct(f"{loop.OP.itemsize // 8}Q").pack


class OpSequence:
    """Operations for one thread. The right context is made current where it has to be."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self._parts: list[bytes] = []  # NumPy takes 50 µs to make and join each small record array
        self._operands: list[object] = []
        self._blocks: dict[int, Blocks] = {}
        self._names: dict[int, str] = {}
        self._context = 0
        self._busy: set[Stream] = set()
        self._timer: tuple[int, int] | None = None
        self._enter(lane)

    def allocate(self, blocks: Blocks, stream: Stream, which: ArrayLike | None = None) -> Self:
        """Allocates the blocks with those indices, or all."""
        self._enter(stream.lane)
        return self.calls(blocks, which, False, stream.handle)

    def free(
        self,
        blocks: Blocks,
        stream: Stream,
        which: ArrayLike | None = None,
        allocated_on: Stream | None = None,
    ) -> Self:
        """Frees blocks that were last used on `stream`, after the wait that their backend needs."""
        order = blocks.allocator.traits.free_order
        if not order.stream_ordered and stream in self._busy:
            self.wait(stream)
        if order is FreeOrder.ALLOCATING_STREAM and allocated_on and allocated_on != stream:
            self.after(allocated_on, stream)
            stream = allocated_on
        self._enter(stream.lane)
        return self.calls(blocks, which, True, stream.handle)

    def calls(
        self, blocks: Blocks, which: ArrayLike | None, frees: ArrayLike, streams: ArrayLike
    ) -> Self:
        """Adds allocations and frees in any mix, on the current lane's streams, with no waits."""
        self._blocks[id(blocks)] = blocks
        if isinstance(which, int) and isinstance(streams, int):
            kind, cell = Kind.FREE if frees else Kind.ALLOCATE, blocks[which].cell
            return self._add(
                _pack_op(kind, blocks.native.address, cell, blocks.sizes[which], streams)
            )
        indices = np.arange(len(blocks)) if which is None else np.atleast_1d(np.asarray(which, int))
        ops = np.empty(len(indices), loop.OP)
        ops["kind"] = np.where(frees, Kind.FREE, Kind.ALLOCATE)
        ops["target"] = blocks.native.address
        ops["cell"] = blocks.cells + 8 * indices
        ops["size"] = blocks.sizes[indices]
        ops["stream"] = streams
        return self._add(ops.tobytes())

    def copy(self, target: Operand, source: Operand, nbytes: int, stream: Stream) -> Self:
        return self.enqueue("cuMemcpyAsync", stream, target, source, nbytes)

    def copy_on_host(self, target: Operand, source: Operand, nbytes: int) -> Self:
        """Copies with `memcpy`, at once and in no stream's order."""
        return self._call(Kind.CALL, "memcpy", loop.HOST_COPY, (target, source, nbytes))

    def launch(self, kernel: str, stream: Stream, items: int, *arguments: Operand) -> Self:
        """Launches a kernel on enough threads for that many items."""
        grid = min(max(1, -(-items // THREADS_PER_BLOCK)), MOST_BLOCKS)
        head = (stream.lane.kernels[kernel], grid, min(max(1, items), THREADS_PER_BLOCK))
        self._enter(stream.lane)
        self._busy.add(stream)
        launch = cuda.address("cuLaunchKernel")
        return self._call(Kind.LAUNCH, "cuLaunchKernel", launch, head + arguments, stream.handle)

    def enqueue(self, function: str, stream: Stream, *arguments: Operand) -> Self:
        """Calls a driver function whose last argument is the stream."""
        self._busy.add(stream)
        return self.call(function, stream.lane, *arguments, stream.handle)

    def call(self, function: str, lane: Lane, *arguments: Operand) -> Self:
        """Calls a driver function of up to six integer arguments, as `cuda.ABI` declares it."""
        self._enter(lane)
        return self._call(Kind.CALL, function, cuda.address(function), arguments)

    def record(self, event: int, stream: Stream) -> Self:
        return self.call("cuEventRecord", stream.lane, event, stream.handle)

    def wait_for(self, stream: Stream, event: int) -> Self:
        self._busy.add(stream)
        return self.call("cuStreamWaitEvent", stream.lane, stream.handle, event, 0)

    def after(self, stream: Stream, earlier: Stream) -> Self:
        """Orders later work on `stream` after the work so far on `earlier`."""
        event = earlier.lane.event()
        return self.record(event, earlier).wait_for(stream, event)

    def wait(self, *streams: Stream) -> Self:
        """Blocks the thread until the streams have drained."""
        for stream in streams:
            self._busy.discard(stream)
            if stream.lane.gpu:
                self.call("cuStreamSynchronize", stream.lane, stream.handle)
        return self

    @contextmanager
    def timed_on(self, stream: Stream) -> Iterator[Self]:
        """Makes `run` return the time between two events around what is written inside."""
        self._timer = start, end = stream.lane.event(timing=True), stream.lane.event(timing=True)
        yield self.record(start, stream)
        self.record(end, stream).wait(stream)

    @cached_property
    def ops(self) -> NDArray[np.void]:
        return np.frombuffer(b"".join(self._parts), loop.OP)

    @property
    def allocator_calls(self) -> int:
        return int((self.ops["kind"] <= Kind.FREE).sum())

    def run(self) -> float:
        """Plays the sequence, and returns the seconds that it took."""
        start, end = self.play()
        if self._timer:
            return self.lane.seconds_between(*self._timer)
        return (end - start) / 1e9

    def play(self, not_before: int = 0, stamps: NDArray[np.int64] | None = None) -> tuple[int, int]:
        with self.explaining():
            return loop.play(self.ops, not_before, stamps)

    def slices(self, count: int) -> Iterator[float]:
        """Plays the sequence in that many even pieces, and yields the seconds of each."""
        count = min(count, len(self.ops))
        for first, last in pairwise(len(self.ops) * i // count for i in range(count + 1)):
            with self.explaining(first):
                start, end = loop.play(self.ops[first:last])
            yield (end - start) / 1e9

    def steps(self) -> Iterator[int]:
        """Plays the sequence untimed. At even steps, and where the most bytes are live, it stops
        and yields the requested bytes that it has live."""
        kinds, sizes = self.ops["kind"], self.ops["size"].astype(np.int64)
        live = np.cumsum(sizes * (kinds == Kind.ALLOCATE) - sizes * (kinds == Kind.FREE))
        stops = np.linspace(0, len(live) - 1, _STOPS).astype(int)
        start, context = 0, 0
        for last in np.union1d(stops, [live.argmax()]):
            if context:  # another sequence may have run on this thread meanwhile
                cuda.call("cuCtxSetCurrent", context)
            with self.explaining(start):
                loop.play(self.ops[start : last + 1])
            start, context = last + 1, self._context and int(cuda.call("cuCtxGetCurrent"))
            yield int(live[last])

    @contextmanager
    def explaining(self, offset: int = 0) -> Iterator[None]:
        """Turns the loop's failure into the exception that stands for it."""
        try:
            yield
        except loop.Failed as failure:
            raise self._error_at(offset + failure.args[0], failure.args[1]) from None

    def _error_at(self, index: int, code: int) -> BaseException:
        kind, target, _, size, _ = self.ops[index].item()
        if kind > Kind.FREE:
            return cuda.error_for(code, self._names[target])
        calls = int((self.ops["kind"][:index] <= Kind.FREE).sum())
        doing = f"{'freeing' if kind == Kind.FREE else 'allocating'} {size} bytes (call {calls})"
        native = next(b.native for b in self._blocks.values() if b.native.address == target)
        return native.error(code, doing)

    def _enter(self, lane: Lane) -> None:
        if lane.gpu and lane.gpu.context != self._context:
            self._context = lane.gpu.context
            self.call("cuCtxSetCurrent", lane, self._context)

    def _call(
        self, kind: Kind, name: str, function: int, operands: Sequence[Operand], stream: int = 0
    ) -> Self:
        if len(operands) > (6 if kind is Kind.CALL else 16):
            raise ValueError(f"too many arguments for {name}")
        table = array("Q")
        for operand in operands:
            cell, offset = (
                (operand.cell, operand.offset) if isinstance(operand, Ref) else (0, operand)
            )
            table.extend((cell, int(offset) % (1 << 64)))
        self._operands.append(table)
        self._names[function] = name
        return self._add(_pack_op(kind, function, table.buffer_info()[0], len(operands), stream))

    def _add(self, ops: bytes) -> Self:
        self.__dict__.pop("ops", None)
        self._parts.append(ops)
        return self


def run_together(
    sequences: Sequence[OpSequence], stamps: Sequence[NDArray[np.int64]] | None = None
) -> float:
    """Starts each sequence on a thread of its own at one instant. Returns the seconds until the
    last one ends. The threads hold no GIL between that instant and their end."""
    if len(sequences) == 1:
        start, end = sequences[0].play(0, stamps[0] if stamps else None)
        return (end - start) / 1e9
    instant: list[int] = []
    lead_ns = 300_000 * len(sequences)  # time for each thread to get through the GIL once more
    ready = threading.Barrier(len(sequences), lambda: instant.append(loop.now_ns() + lead_ns))

    def play(index: int) -> tuple[int, int]:
        sequence = sequences[index]
        try:
            sequence.lane.bind()
            with sequence.explaining():  # a thread's first CUDA call is slow
                loop.play(sequence.ops[: 1 if sequence.lane.gpu else 0])
        finally:
            ready.wait()
        return sequence.play(instant[0], stamps[index] if stamps else None)

    with ThreadPoolExecutor(len(sequences)) as pool:
        starts, ends = zip(*pool.map(play, range(len(sequences))), strict=True)
    return float(max(ends) - min(starts)) / 1e9
