import allocbench.suite as ab

HINTS = ("plain", "advised", "prefetched")
MOST_LANES_GPU_BOUND = 4  # with more, the one thread that issues the calls sets the pace


def sizes(setup: ab.Setup) -> tuple[int, int]:
    """The bytes of a lane's interior, and of the slice that it sends and the one it receives."""
    interior = ab.round_up(setup.settings.get("interior_bytes", 128 * ab.MiB), ab.WORD)
    return interior, ab.round_up(setup.settings.get("slice_bytes", 2 * ab.MiB), ab.WORD)


@ab.tracked
class Halo(ab.Suite):
    """How long does a step take when each GPU passes a boundary slice to its neighbour, and then
    updates its own part?

    Device memory is copied. With zero-copy and managed memory, a kernel writes straight into the
    neighbour's part. Each edge is computed from the slice that came in, so a wrong word in any
    step is still wrong after the last.
    """

    title = "Neighbour exchange"
    order = 70
    version = "1"
    metrics = {"step": ab.HEADLINE_SECONDS, **ab.MEMORY_METRICS}
    ranked_by = ("step",)
    ranked_across = ("hint",)
    columns = ("peak_bytes",)
    parsers = {
        "interior_bytes": ab.positive_size,
        "slice_bytes": ab.positive_size,
        "steps": ab.whole(1, 10_000),
    }
    least_lanes = 2
    uses_all_lanes = True
    measures_links = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        setup.need_kernels()
        if setup.traits.memory is not ab.Memory.MANAGED:
            return [ab.Case()]
        if any(setup.spec.settings.values()):
            raise ab.Unsupported("halo gives its own advice and prefetches; name `managed` alone")
        return [ab.Case({"hint": hint}) for hint in HINTS]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        lanes, (interior, edge) = len(setup.devices), sizes(setup)
        if setup.traits.memory.on_host:
            return ab.Footprint(host=lanes * (interior + 2 * edge))
        return ab.Footprint(interior + 2 * edge, lanes * edge)

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        hint, steps = case.params.get("hint"), bench.setup.settings.get("steps", 12)
        ring = ab.halo.Ring(bench, figures, *sizes(bench.setup))
        concurrent = (lane.device.attribute("CONCURRENT_MANAGED_ACCESS") for lane in bench.lanes)
        if hint in HINTS[1:] and not all(concurrent):
            raise ab.Unsupported("hints need concurrent managed access")
        if hint == "advised":
            ring.advise()
        ring.fill()
        ring.run(2, prefetch := hint == "prefetched")
        ring.meter.read()
        figures.memory(ring.meter)
        steady = not hint and len(bench.lanes) <= MOST_LANES_GPU_BOUND
        cpu_exponent = ab.GPU_BOUND if steady else ab.SYSTEM
        for _ in ab.repeats(0.1, most=9):
            figures.time("step", cpu_exponent, lambda: ring.run(steps, prefetch))
