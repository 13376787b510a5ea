import allocbench.suite as ab

ELEMENTS_PER_LANE = 128 * ab.MiB // ab.WORD


def element_count(setup: ab.Setup) -> int:
    return int(setup.settings.get("elements", ELEMENTS_PER_LANE * len(setup.devices)))


@ab.tracked
class Pipeline(ab.Suite):
    """How fast does an array go through the GPUs in chunks: allocate, copy in, compute, copy out,
    free?

    Each device has a thread and four streams. A stream's block is freed when its turn comes round
    again, so that copies overlap kernels even where a free has to wait. With pinned arrays,
    zero-copy holds the arrays themselves, and kernels work on them in place.
    """

    title = "Chunked pipeline"
    order = 40
    version = "1"
    metrics = {
        "seconds_per_gib": ab.HEADLINE_SECONDS,
        "ceiling_share": ab.Metric("ratio", ab.Role.CONTEXT),
        **ab.MEMORY_METRICS,
    }
    ranked_by = ("seconds_per_gib",)
    columns = ("ceiling_share", "peak_bytes")
    quick = ab.MAIN_STRATEGIES
    steady = True
    parsers = {"elements": ab.whole(1), "chunk_bytes": ab.positive_size}
    uses_all_lanes = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        setup.need_kernels()
        setup.need_single_frees("chunk")
        chosen = setup.settings.get("chunk_bytes")
        return [
            ab.Case({"host": host, "chunk_bytes": chunk}, headline=chunk in (chosen, 4 * ab.MiB))
            for host in ("pinned", "pageable")
            for chunk in ([chosen] if chosen else [ab.MiB, 4 * ab.MiB, 16 * ab.MiB])
        ]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        nbytes = element_count(setup) * ab.WORD
        in_flight = min(ab.pipeline.STREAMS * case["chunk_bytes"], nbytes)
        arrays = (4 if setup.traits.memory.on_host else 2) * nbytes
        return ab.Footprint(in_flight + 2 * nbytes // len(setup.devices), arrays)

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        arrays = bench.once("arrays", lambda: ab.pipeline.Arrays(bench, element_count(bench.setup)))
        ceiling = bench.once("ceiling", arrays.copy_both_ways)
        arrays.pin(pinned := case["host"] == "pinned")

        meter = bench.meter()
        allocators = bench.start_on_all()
        if len(bench.lanes) > 1:
            bench.need_threads()
            figures.needed_cores(len(bench.lanes))
        if in_place := pinned and bench.traits.memory is ab.Memory.MAPPED:
            figures.remark("its peak is the arrays")
        chunks = ab.pipeline.ChunkedPass(bench, arrays, allocators, case["chunk_bytes"], in_place)
        chunks.watch(meter)
        figures.memory(meter)

        copying = ab.copy_exponent(bench.traits) if pinned else ab.SYSTEM
        for _ in ab.repeats(0.05):
            figures.time("seconds_per_gib", ab.GPU_BOUND if in_place else copying, chunks.run)
            chunks.check()
        figures.set("ceiling_share", ceiling / figures["seconds_per_gib"].value)
