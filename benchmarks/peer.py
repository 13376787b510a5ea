from dataclasses import replace

import allocbench.suite as ab

ROUTES = ("direct", "peer-api", "staged", "host")
SMALL_BYTES = 4 * ab.KiB
CHECKED_BYTES = ab.MiB + ab.WORD  # on the pairs that are not timed
ALLOCATIONS = 16


def copy_bytes(setup: ab.Setup) -> int:
    return ab.round_up(setup.settings.get("copy_bytes", 128 * ab.MiB), ab.WORD)


@ab.tracked
class Peer(ab.Suite):
    """Which route should bytes take from one GPU to another, and what does peer access add to the
    cost of allocating?

    Both ends of a copy come from the allocator. The bytes are checked on every pair of lanes, and
    the first pair of each kind of link is timed.
    """

    title = "GPU to GPU"
    order = 60
    charts = (ab.Chart.PEER_MATRIX,)
    version = "1"
    metrics = {
        "seconds_per_gib": ab.HEADLINE_SECONDS,
        "latency": ab.SECONDS,
        "allocate": ab.SECONDS,
        "allocate_no_peers": ab.SECONDS,
    }
    ranked_by = ("seconds_per_gib", "allocate")
    ranked_across = ("route",)
    columns = ("latency", "allocate_no_peers")
    standard = tuple(spec for spec in ab.MAIN_STRATEGIES if spec != "zero-copy")
    parsers = {"copy_bytes": ab.positive_size}
    least_lanes = 2
    uses_all_lanes = True
    measures_links = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        if setup.traits.memory is not ab.Memory.DEVICE:
            raise ab.Unsupported("its memory doesn't belong to one GPU; `halo` measures sharing it")
        links = dict.fromkeys(setup.links.values())
        copies = [ab.Case({"link": link, "route": route}) for link in links for route in ROUTES]
        # Allocating goes first, because it starts with peer access off.
        return [ab.Case({"work": "allocate"}, headline=False), *copies]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        if "route" not in case.params:
            return ab.Footprint(ALLOCATIONS * ab.PAGE_BYTES)
        return ab.Footprint(4 * copy_bytes(setup), len(setup.devices) * copy_bytes(setup))

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        if "route" not in case.params:
            measure_allocating(bench, figures)
            return
        bench.once("peer access", lambda: ab.routes.enable_peer_access(bench.lanes))
        route, nbytes = ab.Route(case["route"]), copy_bytes(bench.setup)
        pairs = [pair for pair, link in bench.setup.links.items() if link == case["link"]]
        figures.notes["pairs"] = " ".join(f"{a}>{b}" for a, b in pairs)
        if case["link"] == ab.NO_PEER_ACCESS and route is not ab.Route.HOST:
            figures.notes["remark"] = ab.routes.THROUGH_HOST  # as `cudaMemcpyPeerAsync` does too
            route = ab.Route.HOST if route is ab.Route.DIRECT else route
        blocks = ab.routes.lane_blocks(bench, [nbytes, nbytes])
        closed = not blocks[0].allocator.open_to_peers and case["link"] != ab.SAME_DEVICE
        if closed and route in (ab.Route.DIRECT, ab.Route.PEER_API):
            figures.notes.setdefault("remark", ab.routes.CLOSED_TO_PEERS)

        def send(pair: tuple[int, int], size: int, room: int) -> float:
            sender, receiver = (bench.lanes[index] for index in pair)
            source, target = int(blocks[pair[0]].pointers[0]), int(blocks[pair[1]].pointers[1])
            size, seed = min(size, nbytes), ab.new_seed()
            copy = ab.PeerCopy.open(bench, route, sender, receiver, room)
            ab.Spans.at(sender, ab.Memory.DEVICE, source, size, seed).fill()
            where = f"the {case['route']} route from lane {pair[0]} to lane {pair[1]}"
            with ab.routes.refusable(where):
                seconds = copy.send(target, source, size)
            ab.Spans.at(receiver, ab.Memory.DEVICE, target, size, seed).check(where)
            return seconds

        for pair in pairs[1:]:
            send(pair, CHECKED_BYTES, CHECKED_BYTES)
        send(pairs[0], nbytes, nbytes)
        for _ in ab.repeats(0.02, least=3, most=7):
            with figures.batch(ab.GPU_BOUND) as times:
                times["seconds_per_gib"] = send(pairs[0], nbytes, nbytes) * ab.GiB / nbytes
        for _ in range(9):
            figures.time("latency", ab.SYSTEM, lambda: send(pairs[0], SMALL_BYTES, nbytes))


def measure_allocating(bench: ab.Bench, figures: ab.Figures) -> None:
    """Times each block on a new allocator, whose memory has yet to be mapped for the peers."""
    if not bench.traits.resets:
        raise ab.Unsupported("it can't be started afresh, with peer access off and then on")

    def measure_cold(metric: str, **settings: bool) -> None:
        spec = replace(bench.spec, settings={**bench.spec.settings, **settings})
        stream = bench.lane.stream
        for _ in ab.repeats(0.05, least=3, most=5):
            with bench.scope():
                allocator = spec.create(bench.lane.gpu, ALLOCATIONS * ab.PAGE_BYTES)
                bench.defer(allocator.close)
                blocks = bench.blocks(allocator, [ab.PAGE_BYTES] * ALLOCATIONS)
                sequence = ab.OpSequence(bench.lane).allocate(blocks, stream).wait(stream)
                with figures.batch(ab.SYSTEM) as times:
                    times[metric] = sequence.run() / ALLOCATIONS
                ab.check_disjoint(blocks)
                figures.notes["call_path"] = "native" if allocator.native else "python"

    closed = {"peers": False} if "peers" in bench.spec.backend.parsers else {}
    measure_cold("allocate_no_peers", **closed)
    bench.once("peer access", lambda: ab.routes.enable_peer_access(bench.lanes))
    measure_cold("allocate")
    links, lanes = bench.setup.links, range(len(bench.lanes))
    figures.notes["links"] = [[links.get((a, b), "") for b in lanes] for a in lanes]
    if not any(lane.device.can_access(bench.lane.device) for lane in bench.lanes):
        figures.notes["remark"] = "there was no peer access to turn on"
