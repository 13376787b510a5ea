"""An array that goes through the GPUs in chunks: allocate, copy in, compute, copy out, free."""

import mmap
from contextlib import suppress
from itertools import pairwise, zip_longest

import numpy as np

from allocators import Allocator, Memory, cuda
from allocators.sizes import GiB
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks, Variable
from allocbench.measure.lane import Lane
from allocbench.measure.meter import Meter
from allocbench.measure.sequence import OpSequence, run_together
from allocbench.measure.verify import WORD, Spans, new_seed

STREAMS = 4


def shares(elements: int, lanes: int) -> list[range]:
    """Splits elements evenly to within one. A share is empty if there are more lanes than those."""
    return [range(a, b) for a, b in pairwise(elements * i // lanes for i in range(lanes + 1))]


class Arrays:
    """The input and the output. Each lane's share lies on the NUMA node of its GPU."""

    def __init__(self, bench: Bench, elements: int) -> None:
        self._bench, self.memory, self.seed = bench, Memory.PAGEABLE, new_seed()
        self.nbytes, self.shares = elements * WORD, shares(elements, len(bench.lanes))
        self._pages = [mmap.mmap(-1, self.nbytes, mmap.MAP_PRIVATE) for _ in range(2)]
        for pages in self._pages:
            with suppress(OSError):  # as NumPy asks for its large arrays
                pages.madvise(mmap.MADV_HUGEPAGE)
        self.source, self.target = (np.frombuffer(p, np.uint8).ctypes.data for p in self._pages)
        for lane, share in zip(bench.lanes, self.shares, strict=True):
            starts = [self.source + share.start * WORD, self.target + share.start * WORD]
            firsts = [self.seed + share.start, new_seed()]
            lane.streams(STREAMS)
            with lane.nearby():
                Spans.at(lane, self.memory, starts, len(share) * WORD, firsts).fill()

    def pin(self, pinned: bool) -> None:
        if pinned != (self.memory is Memory.PINNED):
            device, portable = self._bench.lane.device, cuda.bindings().CU_MEMHOSTREGISTER_PORTABLE
            for address in (self.source, self.target):
                if pinned:
                    device.call("cuMemHostRegister", address, self.nbytes, portable)
                else:
                    device.call("cuMemHostUnregister", address)
            self.memory = Memory.PINNED if pinned else Memory.PAGEABLE

    def copy_both_ways(self) -> float:
        """Copies all pinned shares in and out at once. Returns that ceiling in seconds per GiB."""
        self.pin(True)
        sequences, arrived, seed = [], [], new_seed()
        for lane, share in zip(self._bench.lanes, self.shares, strict=True):
            if nbytes := len(share) * WORD:
                (inward, outward), first = lane.streams(2), share.start
                there, here = (self._bench.buffer("cuda-malloc", nbytes, lane, n) for n in "ab")
                Spans.at(lane, Memory.DEVICE, here, nbytes, seed + first).fill()
                sequence = OpSequence(lane).copy(there, self.source + first * WORD, nbytes, inward)
                sequence.copy(self.target + first * WORD, here, nbytes, outward)
                sequences.append(sequence.wait(inward, outward))
                arrived.append(Spans.at(lane, Memory.DEVICE, there, nbytes, self.seed + first))
        seconds = min(run_together(sequences) for _ in range(5))
        arrived.append(Spans.at(self._bench.lane, self.memory, self.target, self.nbytes, seed))
        for spans in arrived:
            spans.check("the plain copies")
        return seconds * GiB / self.nbytes


class ChunkedPass:
    """One pass over the arrays, with a thread for each lane. If it is `in_place`, the allocator
    holds the arrays themselves, and there are no copies."""

    def __init__(
        self,
        bench: Bench,
        arrays: Arrays,
        allocators: list[Allocator],
        chunk_bytes: int,
        in_place: bool,
    ) -> None:
        self._bench, self._arrays, chunk = bench, arrays, max(1, chunk_bytes // WORD)
        self._memory = Memory.MAPPED if in_place else arrays.memory
        self._result_seed, self._sequences, self._outputs = Variable(), [], []
        for lane, allocator, share in zip(bench.lanes, allocators, arrays.shares, strict=True):
            chunks = [share[i : i + chunk] for i in range(0, len(share), chunk)]
            blocks, source, target = None, arrays.source, arrays.target
            if not in_place:
                blocks = bench.blocks(allocator, [len(part) * WORD for part in chunks])
            elif share:
                source, target = self._mapped_share(lane, allocator, share)
            self._sequences.append(self._stages(lane, chunks, blocks, source, target))
            self._outputs.append((target + share.start * WORD, len(share) * WORD, share.start))

    def watch(self, meter: Meter) -> None:
        """Makes an untimed pass that reads the meter along the way, and checks its output."""
        self._result_seed.set(new_seed())
        for _ in zip_longest(*(sequence.steps() for sequence in self._sequences)):
            meter.read()
        self.check()

    def run(self) -> float:
        """Makes a pass with a new result, and returns its seconds per GiB."""
        self._result_seed.set(new_seed())
        return run_together(self._sequences) * GiB / self._arrays.nbytes

    def check(self) -> None:
        starts, sizes, firsts = np.transpose(self._outputs)
        seeds = self._result_seed.value + firsts
        Spans.at(self._bench.lane, self._memory, starts, sizes, seeds).check("the output array")

    def _mapped_share(self, lane: Lane, allocator: Allocator, share: range) -> list[int]:
        """Allocates a lane's input and output near its GPU. Returns the whole arrays' starts."""
        mapped, first = self._bench.blocks(allocator, [len(share) * WORD] * 2), share.start
        with lane.nearby():
            OpSequence(lane).allocate(mapped, lane.stream).run()
        seed = self._arrays.seed + first
        Spans.at(lane, Memory.MAPPED, mapped.pointers[0], mapped.sizes[0], seed).fill()
        return [pointer - first * WORD for pointer in mapped.pointers.tolist()]

    def _stages(
        self, lane: Lane, chunks: list[range], blocks: Blocks | None, source: int, target: int
    ) -> OpSequence:
        """Writes down one lane's work. With no blocks, kernels go straight from array to array."""
        sequence, streams = OpSequence(lane), lane.streams(STREAMS)

        def finish(index: int) -> None:
            if blocks is not None:
                stream, part = streams[index % STREAMS], chunks[index]
                if blocks.memory.on_host:
                    sequence.wait(stream)
                    sequence.copy_on_host(
                        target + part.start * WORD, blocks[index], len(part) * WORD
                    )
                sequence.free(blocks, stream, index)

        for index, part in enumerate(chunks):
            stream, offset, nbytes = streams[index % STREAMS], part.start * WORD, len(part) * WORD
            work = (len(part), self._arrays.seed + part.start, self._result_seed.ref + part.start)
            if index >= STREAMS:
                finish(index - STREAMS)
            if blocks is None:
                sequence.launch(
                    "transform", stream, len(part), target + offset, source + offset, *work
                )
                continue
            block = blocks[index]
            sequence.allocate(blocks, stream, index)
            if blocks.memory.on_host:
                sequence.copy_on_host(block, source + offset, nbytes)
            else:
                sequence.copy(block, source + offset, nbytes, stream)
            sequence.launch("transform", stream, len(part), block, block, *work)
            if not blocks.memory.on_host:
                sequence.copy(target + offset, block, nbytes, stream)
        for index in range(len(chunks))[-STREAMS:]:
            finish(index)
        return sequence.wait(*streams)
