"""A ring of lanes, in which each passes a boundary slice to the next and updates its own part."""

from dataclasses import dataclass

from allocators import Memory, cuda
from allocators.backends.managed import SET_ACCESSED_BY, SET_PREFERRED_LOCATION
from allocbench.measure.bench import Bench
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence
from allocbench.measure.timing import Figures
from allocbench.measure.verify import WORD, Spans, new_seed
from allocbench.store.run import NO_PEER_ACCESS
from allocbench.workloads import routes
from allocbench.workloads.routes import PeerCopy, Route


@dataclass
class Part:
    """A lane's share of the ring, with the places in the pattern that it should hold."""

    lane: Lane
    interior: int
    edge: int
    """The slice that it sends."""
    ghost: int
    """The slice that it receives."""
    interior_seed: int = 0
    edge_seed: int = 0


class Ring:
    """Allocates a part for each lane from the allocator under test, and runs steps on them."""

    def __init__(self, bench: Bench, figures: Figures, interior_bytes: int, slice_bytes: int):
        self._memory, self._slice_bytes = bench.traits.memory, slice_bytes
        self._sizes = [interior_bytes, slice_bytes, slice_bytes]
        self._copies = [self._connect(bench, figures, n) for n in range(len(bench.lanes))]
        self.meter = bench.meter()
        blocks = routes.lane_blocks(bench, self._sizes)
        if not blocks[0].allocator.open_to_peers and len(set(bench.setup.devices)) > 1:
            figures.notes.setdefault("remark", routes.CLOSED_TO_PEERS)
        self._parts = [
            Part(a, *b.pointers.tolist()) for a, b in zip(bench.lanes, blocks, strict=True)
        ]

    def _connect(self, bench: Bench, figures: Figures, number: int) -> PeerCopy:
        """Opens the route to the next lane. Only neighbours become peers, as a GPU can have few."""
        following, on_device = (number + 1) % len(bench.lanes), self._memory is Memory.DEVICE
        ends = bench.lanes[number], bench.lanes[following]
        routes.enable_peer_access(ends)
        route = Route.PEER_API if on_device else Route.KERNEL
        if bench.setup.links[number, following] == NO_PEER_ACCESS and not self._memory.on_host:
            figures.notes["remark"] = routes.THROUGH_HOST  # as managed pages do by themselves
            route = Route.HOST if on_device else route
        return PeerCopy.open(bench, route, *ends, self._slice_bytes)

    def advise(self) -> None:
        """Keeps each managed part with its owner, and maps its ghost slice for its writer."""
        for number, part in enumerate(self._parts):
            owner, writer = part.lane.device, self._parts[number - 1].lane.device
            blocks = list(zip((part.interior, part.edge, part.ghost), self._sizes, strict=True))
            with owner.current():
                for block in blocks:
                    cuda.call_stable("cuMemAdvise", *block, SET_PREFERRED_LOCATION, owner.index)
                cuda.call_stable("cuMemAdvise", *blocks[-1], SET_ACCESSED_BY, writer.index)

    def fill(self) -> None:
        for part in self._parts:
            part.interior_seed, part.edge_seed = new_seed(), new_seed()
            self._contents(part).fill()

    def run(self, steps: int, prefetch: bool) -> float:
        """Runs that many steps and checks every part. Returns the seconds of one step."""
        sequence = self._exchange(steps, prefetch)
        with routes.refusable("the ring's copies"):
            seconds = sequence.run()
        for number, part in enumerate(self._parts):
            self._contents(part).check(f"lane {number} after {steps} steps")
        return seconds / steps

    def _contents(self, part: Part) -> Spans:
        pointers, seeds = [part.interior, part.edge], [part.interior_seed, part.edge_seed]
        return Spans.at(part.lane, self._memory, pointers, self._sizes[:2], seeds)

    def _exchange(self, steps: int, prefetch: bool) -> OpSequence:
        """Writes down the steps, and moves each part's seeds on to what it will hold after them."""
        parts, copies, (interior_bytes, slice_bytes, _) = self._parts, self._copies, self._sizes
        sequence = OpSequence(parts[0].lane)
        sent, consumed = ([part.lane.event() for part in parts] for _ in range(2))

        def fetch(pointer: int, lane: Lane) -> None:
            if prefetch:
                sequence.enqueue(
                    "cuMemPrefetchAsync", lane.stream, pointer, slice_bytes, lane.device.index
                )

        def update(lane: Lane, target: int, source: int, size: int, seed: int) -> int:
            words, result = size // WORD, new_seed()
            sequence.launch("transform", lane.stream, words, target, source, words, seed, result)
            return result

        for step in range(steps):
            for number, part in enumerate(parts):
                following = (number + 1) % len(parts)
                if step:
                    sequence.wait_for(part.lane.stream, consumed[following])
                fetch(parts[following].ghost, part.lane)
                copies[number].depart(sequence, parts[following].ghost, part.edge, slice_bytes)
                sequence.record(sent[number], part.lane.stream)
            incoming = [parts[number - 1].edge_seed for number in range(len(parts))]
            for number, part in enumerate(parts):
                lane = part.lane
                sequence.wait_for(lane.stream, sent[number - 1])
                copies[number - 1].arrive(sequence, part.ghost, slice_bytes)
                fetch(part.ghost, lane)
                part.edge_seed = update(lane, part.edge, part.ghost, slice_bytes, incoming[number])
                part.interior_seed = update(
                    lane, part.interior, part.interior, interior_bytes, part.interior_seed
                )
                sequence.record(consumed[number], lane.stream)
        return sequence.wait(*(part.lane.stream for part in parts))
