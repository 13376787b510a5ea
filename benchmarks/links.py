import allocbench.suite as ab

DIRECTIONS = ("h2d", "d2h")


def copy_bytes(setup: ab.Setup) -> int:
    return ab.round_up(setup.settings.get("copy_bytes", 32 * ab.MiB), ab.WORD)


@ab.tracked
class Links(ab.Suite):
    """Does every GPU copy to and from the host as fast as its siblings?

    The devices take turns, each with host memory on its own NUMA node. A figure is the fastest of
    a few copies, since other traffic can only slow one down.
    """

    title = "Each GPU's link"
    order = 55
    version = "1"
    metrics = {f"{direction}_seconds_per_gib": ab.HEADLINE_SECONDS for direction in DIRECTIONS}
    ranked_by = ("h2d_seconds_per_gib",)
    ranked_across = ("device",)
    columns = ("d2h_seconds_per_gib",)
    standard = ("pinned",)
    parsers = {"copy_bytes": ab.positive_size}
    steady = True
    compares_allocators = False
    uses_all_lanes = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        if setup.traits.memory not in (ab.Memory.PINNED, ab.Memory.MAPPED):
            raise ab.Unsupported("only pinned memory is copied at the link's own speed")
        return [ab.Case({"device": index}) for index in dict.fromkeys(setup.devices)]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        return ab.Footprint(copy_bytes(setup), len(setup.devices) * copy_bytes(setup))

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        lane, nbytes = (
            bench.lanes[bench.setup.devices.index(case["device"])],
            copy_bytes(bench.setup),
        )
        ends = [
            (bench.traits.memory, bench.buffer(bench.setup.allocator, nbytes, lane)),
            (ab.Memory.DEVICE, bench.buffer("cuda-malloc", nbytes, lane)),
        ]
        ab.host_link(lane.device)  # NVML starts now, and not while the link goes idle
        for direction, (source, target) in zip(DIRECTIONS, (ends, ends[::-1]), strict=True):
            ab.Spans.at(lane, *source, nbytes, seed := ab.new_seed()).fill()
            with ab.OpSequence(lane).timed_on(lane.stream) as copy:
                copy.copy(target[1], source[1], nbytes, lane.stream)
            with lane.nearby(), figures.batch(ab.GPU_BOUND) as times:
                seconds = min(copy.run() for _ in ab.repeats(0.02, least=5))
                times[f"{direction}_seconds_per_gib"] = seconds * ab.GiB / nbytes
            link = ab.host_link(lane.device)  # an idle link drops to a lower generation
            ab.Spans.at(lane, *target, nbytes, seed).check(f"the {direction} copy")
        figures.notes |= link._asdict()
        figures.remark(str(link))
