import allocbench.suite as ab

STEPS = ("init", "context", "module_load", "first_launch")
CALLS = ("pointer_query", "mem_get_info", "event_create", "event_record", "event_query", "launch")


@ab.tracked
class Overheads(ab.Suite):
    """How long does CUDA take to start, and what do the cheap calls round an allocation cost?

    The start runs from `cuInit` to the end of the first kernel. The allocator gives only the block
    whose pointer is asked about.
    """

    title = "CUDA's own costs"
    order = 95
    version = "1"
    metrics = {"start": ab.HEADLINE_SECONDS, **dict.fromkeys(STEPS + CALLS, ab.SECONDS)}
    ranked_by = ("start", "pointer_query")
    columns = STEPS + CALLS
    standard = ("cuda-malloc",)
    compares_allocators = False
    times_start = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        if setup.traits.memory is ab.Memory.PAGEABLE:
            raise ab.Unsupported("the driver knows nothing of its pointers")
        return [ab.Case({"work": "start"}), ab.Case({"work": "calls"})]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        return ab.Footprint.of(ab.PAGE_BYTES, setup.traits.memory)

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        if case["work"] == "start":
            for metric, value in bench.cold_start.metrics().items():
                figures.add(metric, value)
            return
        lane, block = bench.lane, bench.blocks(bench.start(), ab.PAGE_BYTES)
        ab.OpSequence(lane).allocate(block, lane.stream).wait(lane.stream).run()
        calls = ab.CheapCalls(lane, block[0])
        for name in CALLS:
            batch = calls.timer(name)
            for _ in ab.repeats(0.005, least=3):
                figures.time(name, ab.SYSTEM if name == "mem_get_info" else ab.USER_SPACE, batch)
        calls.check()
