import mmap
from contextlib import suppress
from itertools import pairwise, zip_longest

import numpy as np

from allocators import Allocator, FreeOrder, Memory, Unsupported, cuda
from allocators.settings import positive_size, whole
from allocators.sizes import GiB, MiB
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks, Variable
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence, run_together
from allocbench.measure.suite import (
    HEADLINE_SECONDS,
    MAIN_STRATEGIES,
    MEMORY_METRICS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures, repeats
from allocbench.measure.verify import WORD, Spans, new_seed
from allocbench.runner.tracking import tracked
from allocbench.store.run import Metric, Role
from allocbench.workloads.weights import copy_exponent

STREAMS = 4
ELEMENTS_PER_LANE = 128 * MiB // WORD


def element_count(setup: Setup) -> int:
    return int(setup.settings.get("elements", ELEMENTS_PER_LANE * len(setup.devices)))


def shares(elements: int, lanes: int) -> list[range]:
    """Even to within one element, and empty where there are more lanes than elements."""
    return [range(a, b) for a, b in pairwise(elements * i // lanes for i in range(lanes + 1))]


@tracked
class Pipeline(Suite):
    """How fast does an array go through the GPUs in chunks: allocate, copy in, compute, copy out,
    free?

    Each device has a thread and four streams. A stream's block is freed when its turn comes round
    again, so that copies overlap kernels even where a free has to wait. With pinned arrays,
    zero-copy holds the arrays themselves, and kernels work on them in place.
    """

    version = "1"
    metrics = {
        "seconds_per_gib": HEADLINE_SECONDS,
        "ceiling_share": Metric("ratio", Role.CONTEXT),
        **MEMORY_METRICS,
    }
    ranked_by = ("seconds_per_gib",)
    columns = ("ceiling_share", "peak_bytes")
    quick = MAIN_STRATEGIES
    parsers = {"elements": whole(1), "chunk_bytes": positive_size}
    uses_all_lanes = True

    def cases(self, setup: Setup) -> list[Case]:
        if not setup.traits.memory.for_kernels:
            raise Unsupported("kernels don't work on this kind of memory")
        if setup.traits.free_order is FreeOrder.TOGETHER:
            raise Unsupported("it can't free one chunk at a time")
        chosen = setup.settings.get("chunk_bytes")
        return [
            Case({"host": host, "chunk_bytes": chunk}, headline=chunk in (chosen, 4 * MiB))
            for host in ("pinned", "pageable")
            for chunk in ([chosen] if chosen else [MiB, 4 * MiB, 16 * MiB])
        ]

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        nbytes = element_count(setup) * WORD
        in_flight = min(STREAMS * case["chunk_bytes"], nbytes)
        arrays = (4 if setup.traits.memory.on_host else 2) * nbytes
        return Footprint(in_flight + 2 * nbytes // len(setup.devices), arrays)

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        arrays = bench.once("arrays", lambda: Arrays(bench))
        ceiling = bench.once("ceiling", arrays.copy_both_ways)
        pinned, chunk = case["host"] == "pinned", max(1, case["chunk_bytes"] // WORD)
        arrays.pin(pinned)

        meter = bench.meter()
        allocators = bench.start_on_all()
        if len(bench.lanes) > 1:
            bench.need_threads()
            figures.needed_cores(len(bench.lanes))
        in_place = pinned and bench.traits.memory is Memory.MAPPED
        memory = Memory.MAPPED if in_place else arrays.memory
        if in_place:
            figures.remark("its peak is the arrays")

        result_seed, programs, outputs = Variable(), [], []
        for lane, allocator, share in zip(bench.lanes, allocators, arrays.shares, strict=True):
            chunks = [share[i : i + chunk] for i in range(0, len(share), chunk)]
            blocks, source, target = None, arrays.source, arrays.target
            if not in_place:
                blocks = bench.blocks(allocator, [len(part) * WORD for part in chunks])
            elif share:
                source, target = mapped_share(bench, lane, allocator, share, arrays.seed)
            programs.append(stages(lane, chunks, blocks, source, target, arrays.seed, result_seed))
            outputs.append((target + share.start * WORD, len(share) * WORD, share.start))

        def check(seed: int) -> None:
            starts, sizes, firsts = np.transpose(outputs)
            Spans.at(bench.lane, memory, starts, sizes, seed + firsts).check("the output array")

        result_seed.set(seed := new_seed())
        for _ in zip_longest(*(program.steps() for program in programs)):
            meter.read()
        check(seed)
        figures.memory(meter)

        cpu_exponent = GPU_BOUND if in_place else copy_exponent(bench.traits) if pinned else SYSTEM
        for _ in repeats(0.05):
            result_seed.set(seed := new_seed())
            with figures.batch(cpu_exponent) as times:
                times["seconds_per_gib"] = run_together(programs) * GiB / arrays.nbytes
            check(seed)
        figures.set("ceiling_share", ceiling / figures["seconds_per_gib"].value)


def mapped_share(
    bench: Bench, lane: Lane, allocator: Allocator, share: range, seed: int
) -> list[int]:
    """A lane's input and output, near its GPU. Returns where the whole arrays would start."""
    mapped = bench.blocks(allocator, [len(share) * WORD] * 2)
    with lane.nearby():
        OpSequence(lane).allocate(mapped, lane.stream).run()
    Spans.at(lane, Memory.MAPPED, mapped.pointers[0], mapped.sizes[0], seed + share.start).fill()
    return [pointer - share.start * WORD for pointer in mapped.pointers.tolist()]


def stages(
    lane: Lane,
    chunks: list[range],
    blocks: Blocks | None,
    source: int,
    target: int,
    seed: int,
    result_seed: Variable,
) -> OpSequence:
    """One lane's work. With no blocks, kernels go straight from array to array."""
    program, streams = OpSequence(lane), lane.streams(STREAMS)

    def finish(index: int) -> None:
        if blocks is not None:
            stream, part = streams[index % STREAMS], chunks[index]
            if blocks.memory.on_host:
                program.wait(stream)
                program.copy_on_host(target + part.start * WORD, blocks[index], len(part) * WORD)
            program.free(blocks, stream, index)

    for index, part in enumerate(chunks):
        stream, offset, nbytes = streams[index % STREAMS], part.start * WORD, len(part) * WORD
        work = (len(part), seed + part.start, result_seed.ref + part.start)
        if index >= STREAMS:
            finish(index - STREAMS)
        if blocks is None:
            program.launch("transform", stream, len(part), target + offset, source + offset, *work)
            continue
        block = blocks[index]
        program.allocate(blocks, stream, index)
        if blocks.memory.on_host:
            program.copy_on_host(block, source + offset, nbytes)
        else:
            program.copy(block, source + offset, nbytes, stream)
        program.launch("transform", stream, len(part), block, block, *work)
        if not blocks.memory.on_host:
            program.copy(target + offset, block, nbytes, stream)
    for index in range(len(chunks))[-STREAMS:]:
        finish(index)
    return program.wait(*streams)


class Arrays:
    """The input and the output. Each lane's share lies on the NUMA node of its GPU."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self.memory, self.seed = bench, Memory.PAGEABLE, new_seed()
        self.nbytes = element_count(bench.setup) * WORD
        self.shares = shares(element_count(bench.setup), len(bench.lanes))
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
            portable = cuda.bindings().CU_MEMHOSTREGISTER_PORTABLE
            for address in (self.source, self.target):
                if pinned:
                    self._bench.lane.device.call(
                        "cuMemHostRegister", address, self.nbytes, portable
                    )
                else:
                    self._bench.lane.device.call("cuMemHostUnregister", address)
            self.memory = Memory.PINNED if pinned else Memory.PAGEABLE

    def copy_both_ways(self) -> float:
        """The ceiling, in seconds per GiB: all lanes copy their pinned share in and out at once."""
        self.pin(True)
        programs, arrived, seed = [], [], new_seed()
        for lane, share in zip(self._bench.lanes, self.shares, strict=True):
            if nbytes := len(share) * WORD:
                inward, outward = lane.streams(2)
                there, here = (self._bench.buffer("cuda-malloc", nbytes, lane, n) for n in "ab")
                Spans.at(lane, Memory.DEVICE, here, nbytes, seed + share.start).fill()
                program = OpSequence(lane).copy(
                    there, self.source + share.start * WORD, nbytes, inward
                )
                program.copy(self.target + share.start * WORD, here, nbytes, outward)
                programs.append(program.wait(inward, outward))
                arrived.append(
                    Spans.at(lane, Memory.DEVICE, there, nbytes, self.seed + share.start)
                )
        seconds = min(run_together(programs) for _ in range(5))
        for spans in (
            *arrived,
            Spans.at(self._bench.lane, self.memory, self.target, self.nbytes, seed),
        ):
            spans.check("the plain copies")
        return seconds * GiB / self.nbytes
