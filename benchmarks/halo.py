from dataclasses import dataclass

from allocators import Memory, Unsupported, cuda
from allocators.backends.managed import SET_ACCESSED_BY, SET_PREFERRED_LOCATION
from allocators.settings import positive_size, whole
from allocators.sizes import MiB, round_up
from allocbench.measure.bench import Bench
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence
from allocbench.measure.suite import (
    HEADLINE_SECONDS,
    MEMORY_METRICS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures, repeats
from allocbench.measure.verify import WORD, Spans, new_seed
from allocbench.runner.tracking import tracked
from allocbench.store.run import NO_PEER_ACCESS
from allocbench.workloads.routes import (
    CLOSED_TO_PEERS,
    THROUGH_HOST,
    PeerCopy,
    Route,
    enable_peer_access,
    lane_blocks,
    refusable,
)

HINTS = ("plain", "advised", "prefetched")
MOST_LANES_GPU_BOUND = 4  # with more, the one thread that issues the calls sets the pace


def sizes(setup: Setup) -> list[int]:
    """Of a lane's interior, of the edge that it sends, and of the ghost slice that it receives."""
    edge = round_up(setup.settings.get("slice_bytes", 2 * MiB), WORD)
    return [round_up(setup.settings.get("interior_bytes", 128 * MiB), WORD), edge, edge]


@dataclass
class Part:
    """A lane's share of the ring, with the places in the pattern that it should hold."""

    lane: Lane
    interior: int
    edge: int
    ghost: int
    interior_seed: int = 0
    edge_seed: int = 0


@tracked
class Halo(Suite):
    """How long does a step take when each GPU passes a boundary slice to its neighbour, and then
    updates its own part?

    Device memory is copied. With zero-copy and managed memory, a kernel writes straight into the
    neighbour's part. Each edge is computed from the slice that came in, so a wrong word in any
    step is still wrong after the last.
    """

    version = "1"
    metrics = {"step": HEADLINE_SECONDS, **MEMORY_METRICS}
    ranked_by = ("step",)
    ranked_across = ("hint",)
    columns = ("peak_bytes",)
    parsers = {
        "interior_bytes": positive_size,
        "slice_bytes": positive_size,
        "steps": whole(1, 10_000),
    }
    least_lanes = 2
    uses_all_lanes = True

    def cases(self, setup: Setup) -> list[Case]:
        if not setup.traits.memory.for_kernels:
            raise Unsupported("kernels don't work on this kind of memory")
        if setup.traits.memory is not Memory.MANAGED:
            return [Case()]
        if any(setup.spec.settings.values()):
            raise Unsupported("halo gives its own advice and prefetches; name `managed` alone")
        return [Case({"hint": hint}) for hint in HINTS]

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        lanes, nbytes = len(setup.devices), sum(sizes(setup))
        if setup.traits.memory.on_host:
            return Footprint(host=lanes * nbytes)
        return Footprint(nbytes, lanes * sizes(setup)[1])

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        interior_bytes, slice_bytes, _ = sizes(bench.setup)
        memory, hint = bench.traits.memory, case.params.get("hint")
        steps = bench.setup.settings.get("steps", 12)
        passages = ring(bench, figures, slice_bytes)

        meter = bench.meter()
        blocks = lane_blocks(bench, sizes(bench.setup))
        if not blocks[0].allocator.open_to_peers and len(set(bench.setup.devices)) > 1:
            figures.notes.setdefault("remark", CLOSED_TO_PEERS)
        parts = [Part(a, *b.pointers.tolist()) for a, b in zip(bench.lanes, blocks, strict=True)]
        concurrent = (lane.device.attribute("CONCURRENT_MANAGED_ACCESS") for lane in bench.lanes)
        if hint in HINTS[1:] and not all(concurrent):
            raise Unsupported("hints need concurrent managed access")
        if hint == "advised":
            advise(parts, sizes(bench.setup))

        def contents(part: Part) -> Spans:
            pointers, seeds = [part.interior, part.edge], [part.interior_seed, part.edge_seed]
            return Spans.at(part.lane, memory, pointers, [interior_bytes, slice_bytes], seeds)

        def run(count: int) -> float:
            program = exchange(parts, passages, sizes(bench.setup), count, hint == "prefetched")
            with refusable("the ring's copies"):
                seconds = program.run()
            for number, part in enumerate(parts):
                contents(part).check(f"lane {number} after {count} steps")
            return seconds / count

        for part in parts:
            part.interior_seed, part.edge_seed = new_seed(), new_seed()
            contents(part).fill()
        run(2)
        meter.read()
        figures.memory(meter)
        steady = memory is not Memory.MANAGED and len(parts) <= MOST_LANES_GPU_BOUND
        for _ in repeats(0.1, most=9):
            figures.time("step", GPU_BOUND if steady else SYSTEM, lambda: run(steps))


def ring(bench: Bench, figures: Figures, nbytes: int) -> list[PeerCopy]:
    """From each lane to the next. Only neighbours become peers, of which a GPU can have few."""
    passages, memory = [], bench.traits.memory
    for number, lane in enumerate(bench.lanes):
        following = (number + 1) % len(bench.lanes)
        enable_peer_access([lane, bench.lanes[following]])
        route = Route.PEER_API if memory is Memory.DEVICE else Route.KERNEL
        if bench.setup.links[number, following] == NO_PEER_ACCESS and not memory.on_host:
            figures.notes["remark"] = THROUGH_HOST  # as managed pages do by themselves
            route = Route.HOST if memory is Memory.DEVICE else route
        passages.append(PeerCopy.open(bench, route, lane, bench.lanes[following], nbytes))
    return passages


def advise(parts: list[Part], nbytes: list[int]) -> None:
    """Each part stays with its owner, and its ghost slice is mapped for the lane that writes it."""
    for number, part in enumerate(parts):
        owner, writer = part.lane.device, parts[number - 1].lane.device
        with owner.current():
            for block in zip((part.interior, part.edge, part.ghost), nbytes, strict=True):
                cuda.call_stable("cuMemAdvise", *block, SET_PREFERRED_LOCATION, owner.index)
            cuda.call_stable("cuMemAdvise", part.ghost, nbytes[2], SET_ACCESSED_BY, writer.index)


def exchange(
    parts: list[Part], passages: list[PeerCopy], nbytes: list[int], steps: int, prefetch: bool
) -> OpSequence:
    """Writes down the steps, and moves each part's seeds on to what it will hold after them."""
    program, (interior_bytes, slice_bytes, _) = OpSequence(parts[0].lane), nbytes
    sent, consumed = ([part.lane.event() for part in parts] for _ in range(2))

    def fetch(pointer: int, lane: Lane) -> None:
        if prefetch:
            program.enqueue(
                "cuMemPrefetchAsync", lane.stream, pointer, slice_bytes, lane.device.index
            )

    def update(lane: Lane, target: int, source: int, size: int, seed: int) -> int:
        words, result = size // WORD, new_seed()
        program.launch("transform", lane.stream, words, target, source, words, seed, result)
        return result

    for step in range(steps):
        for number, part in enumerate(parts):
            following = (number + 1) % len(parts)
            if step:
                program.wait_for(part.lane.stream, consumed[following])
            fetch(parts[following].ghost, part.lane)
            passages[number].depart(program, parts[following].ghost, part.edge, slice_bytes)
            program.record(sent[number], part.lane.stream)
        incoming = [parts[number - 1].edge_seed for number in range(len(parts))]
        for number, part in enumerate(parts):
            lane = part.lane
            program.wait_for(lane.stream, sent[number - 1])
            passages[number - 1].arrive(program, part.ghost, slice_bytes)
            fetch(part.ghost, lane)
            part.edge_seed = update(lane, part.edge, part.ghost, slice_bytes, incoming[number])
            part.interior_seed = update(
                lane, part.interior, part.interior, interior_bytes, part.interior_seed
            )
            program.record(consumed[number], lane.stream)
    return program.wait(*(part.lane.stream for part in parts))
