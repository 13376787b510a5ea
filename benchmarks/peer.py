from dataclasses import replace

from allocators import Memory, Unsupported
from allocators.settings import positive_size
from allocators.sizes import GiB, KiB, MiB, round_up
from allocbench.measure.bench import Bench
from allocbench.measure.lane import PAGE_BYTES
from allocbench.measure.sequence import OpSequence
from allocbench.measure.suite import (
    HEADLINE_SECONDS,
    MAIN_STRATEGIES,
    SECONDS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures, repeats
from allocbench.measure.verify import WORD, Spans, check_disjoint, new_seed
from allocbench.runner.tracking import tracked
from allocbench.store.run import NO_PEER_ACCESS, SAME_DEVICE
from allocbench.workloads.routes import (
    CLOSED_TO_PEERS,
    THROUGH_HOST,
    PeerCopy,
    Route,
    enable_peer_access,
    lane_blocks,
    refusable,
)

ROUTES = (Route.DIRECT, Route.PEER_API, Route.STAGED, Route.HOST)
SMALL_BYTES = 4 * KiB
CHECKED_BYTES = MiB + WORD  # on the pairs that are not timed
ALLOCATIONS = 16


def copy_bytes(setup: Setup) -> int:
    return round_up(setup.settings.get("copy_bytes", 128 * MiB), WORD)


@tracked
class Peer(Suite):
    """Which route should bytes take from one GPU to another, and what does peer access add to the
    cost of allocating?

    Both ends of a copy come from the allocator. The bytes are checked on every pair of lanes, and
    the first pair of each kind of link is timed.
    """

    version = "1"
    metrics = {
        "seconds_per_gib": HEADLINE_SECONDS,
        "latency": SECONDS,
        "allocate": SECONDS,
        "allocate_no_peers": SECONDS,
    }
    ranked_by = ("seconds_per_gib", "allocate")
    ranked_across = ("route",)
    columns = ("latency", "allocate_no_peers")
    standard = tuple(spec for spec in MAIN_STRATEGIES if spec != "zero-copy")
    parsers = {"copy_bytes": positive_size}
    least_lanes = 2
    uses_all_lanes = True

    def cases(self, setup: Setup) -> list[Case]:
        if setup.traits.memory is not Memory.DEVICE:
            raise Unsupported("its memory doesn't belong to one GPU; `halo` measures sharing it")
        links = dict.fromkeys(setup.links.values())
        copies = [Case({"link": link, "route": route.value}) for link in links for route in ROUTES]
        # Allocating goes first, because it starts with peer access off.
        return [Case({"work": "allocate"}, headline=False), *copies]

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        if "route" not in case.params:
            return Footprint(ALLOCATIONS * PAGE_BYTES)
        return Footprint(4 * copy_bytes(setup), len(setup.devices) * copy_bytes(setup))

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        if "route" not in case.params:
            measure_allocating(bench, figures)
            return
        bench.once("peer access", lambda: enable_peer_access(bench.lanes))
        route, nbytes = Route(case["route"]), copy_bytes(bench.setup)
        pairs = [pair for pair, link in bench.setup.links.items() if link == case["link"]]
        figures.notes["pairs"] = " ".join(f"{a}>{b}" for a, b in pairs)
        if case["link"] == NO_PEER_ACCESS and route is not Route.HOST:
            figures.notes["remark"] = THROUGH_HOST  # the driver does so for `cudaMemcpyPeerAsync`
            route = Route.HOST if route is Route.DIRECT else route
        blocks = lane_blocks(bench, [nbytes, nbytes])
        closed = not blocks[0].allocator.open_to_peers and case["link"] != SAME_DEVICE
        if closed and route in (Route.DIRECT, Route.PEER_API):
            figures.notes.setdefault("remark", CLOSED_TO_PEERS)

        def send(pair: tuple[int, int], size: int, room: int) -> float:
            sender, receiver = (bench.lanes[index] for index in pair)
            source, target = int(blocks[pair[0]].pointers[0]), int(blocks[pair[1]].pointers[1])
            size, seed = min(size, nbytes), new_seed()
            passage = PeerCopy.open(bench, route, sender, receiver, room)
            Spans.at(sender, Memory.DEVICE, source, size, seed).fill()
            where = f"the {case['route']} route from lane {pair[0]} to lane {pair[1]}"
            with refusable(where):
                seconds = passage.send(target, source, size)
            Spans.at(receiver, Memory.DEVICE, target, size, seed).check(where)
            return seconds

        for pair in pairs[1:]:
            send(pair, CHECKED_BYTES, CHECKED_BYTES)
        send(pairs[0], nbytes, nbytes)
        for _ in repeats(0.02, least=3, most=7):
            with figures.batch(GPU_BOUND) as times:
                times["seconds_per_gib"] = send(pairs[0], nbytes, nbytes) * GiB / nbytes
        for _ in range(9):
            figures.time("latency", SYSTEM, lambda: send(pairs[0], SMALL_BYTES, nbytes))


def measure_allocating(bench: Bench, figures: Figures) -> None:
    """The time per block on a new allocator, whose memory has yet to be mapped for the peers."""
    if not bench.traits.resets:
        raise Unsupported("it can't be started afresh, with peer access off and then on")

    def measure_cold(metric: str, **settings: bool) -> None:
        spec = replace(bench.spec, settings={**bench.spec.settings, **settings})
        stream = bench.lane.stream
        for _ in repeats(0.05, least=3, most=5):
            with bench.scope():
                allocator = spec.create(bench.lane.gpu, ALLOCATIONS * PAGE_BYTES)
                bench.defer(allocator.close)
                blocks = bench.blocks(allocator, [PAGE_BYTES] * ALLOCATIONS)
                program = OpSequence(bench.lane).allocate(blocks, stream).wait(stream)
                with figures.batch(SYSTEM) as times:
                    times[metric] = program.run() / ALLOCATIONS
                check_disjoint(blocks)
                figures.notes["call_path"] = "native" if allocator.native else "python"

    closed = {"peers": False} if "peers" in bench.spec.backend.parsers else {}
    measure_cold("allocate_no_peers", **closed)
    bench.once("peer access", lambda: enable_peer_access(bench.lanes))
    measure_cold("allocate")
    links, lanes = bench.setup.links, range(len(bench.lanes))
    figures.notes["links"] = [[links.get((a, b), "") for b in lanes] for a in lanes]
    if not any(lane.device.can_access(bench.lane.device) for lane in bench.lanes):
        figures.notes["remark"] = "there was no peer access to turn on"
