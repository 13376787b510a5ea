import allocbench.suite as ab

SIZES = (4 * ab.KiB, 64 * ab.KiB, ab.MiB, 16 * ab.MiB, 256 * ab.MiB, ab.GiB)
REUSED_BYTES = 256 * ab.MiB  # well over any GPU's L2 cache
PINNED_BYTES = (33 * ab.MiB, 129 * ab.MiB)  # just above a power of two, where rounding wastes most
READS = (1, 2, 4, 8)
CLEAR_WIN = 0.9  # a single read crosses the link once either way, and would win by chance


def buffer_bytes(setup: ab.Setup) -> int:
    usual = REUSED_BYTES if setup.traits.memory is ab.Memory.MAPPED else ab.GiB
    return max(1, int(setup.settings.get("max_bytes", usual)) // (2 * ab.WORD)) * 2 * ab.WORD


def room_bytes(setup: ab.Setup) -> int:
    """The largest size that the host can hold. Its buffers serve every case that fits."""
    share = setup.traits.rounding if setup.traits.memory.on_host else 0
    return max((n for n in sizes(setup) if n * share <= setup.most_host_bytes), default=0)


def sizes(setup: ab.Setup) -> list[int]:
    top = buffer_bytes(setup)
    return [size for size in SIZES if size < top] + [top]


@ab.tracked
class Transfers(ab.Suite):
    """What does it cost to move bytes from each kind of memory, to pin them, or to leave them on
    the host for a kernel to read?

    Each copy is timed alone, between two events. `both` moves half of its bytes each way at once.
    """

    title = "Copying"
    order = 50
    charts = (ab.Chart.BANDWIDTH, ab.Chart.READING_IN_PLACE)
    version = "1"
    metrics = {
        "latency": ab.HEADLINE_SECONDS,
        "seconds_per_gib": ab.CONTEXT_SECONDS,
        "duplex_seconds_per_gib": ab.CONTEXT_SECONDS,
        "allocate": ab.SECONDS,
        "register": ab.SECONDS,
        "free": ab.SECONDS,
        **ab.MEMORY_METRICS,
        "in_place": ab.SECONDS,
        "copy_first": ab.SECONDS,
        "copy_wins_at": ab.Metric("count", ab.Role.CONTEXT),
    }
    ranked_by = ("latency", "allocate", "in_place")
    columns = ("seconds_per_gib", "peak_bytes", "copy_first", "copy_wins_at")
    quick = ("pageable", "pinned", "registered", "zero-copy", "cuda-malloc")
    standard = (*quick, "cupy-pinned", "host-caching:upstream=pinned", "torch-pinned", "host-pool")
    steady = True
    parsers = {"max_bytes": ab.positive_size}

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        def moves(works: tuple[str, ...], among: list[int]) -> list[ab.Case]:
            return [ab.Case({"work": w, "bytes": n}, n == among[-1]) for w in works for n in among]

        memory = setup.traits.memory
        if memory is ab.Memory.MANAGED:
            raise ab.Unsupported("managed memory moves by page faults, which `halo` measures")
        if memory is ab.Memory.DEVICE:
            return moves(("d2d",), sizes(setup))
        pinned = sorted({min(nbytes, buffer_bytes(setup)) for nbytes in PINNED_BYTES})
        pins = moves(("pin",), pinned) if memory is not ab.Memory.PAGEABLE else []
        if memory is ab.Memory.MAPPED:
            among = sizes(setup)
            reuse = [
                ab.Case({"work": "reuse", "bytes": among[-1], "reads": n}, n == 1) for n in READS
            ]
            return [*moves(("kernel-read", "kernel-write"), among), *reuse]
        if setup.traits.caches and pins:
            return pins  # its blocks copy as its upstream's do
        return pins + moves(("h2d", "d2h", "both"), sizes(setup))

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        if case["work"] == "pin":
            return ab.Footprint(host=2 * case["bytes"])
        nbytes = max(case["bytes"], room_bytes(setup) if setup.traits.memory.on_host else 0)
        return ab.Footprint.of(nbytes, setup.traits.memory, device=case["bytes"])

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        if case["work"] == "pin":
            pin(bench, case["bytes"], figures)
            return
        buffers = ab.transfers.Buffers(bench, room_bytes(bench.setup), case["bytes"])
        if case["work"] == "reuse":
            for metric in ("in_place", "copy_first"):
                reads = buffers.reader(case["bytes"], case["reads"], metric == "copy_first")
                figures.time(metric, ab.GPU_BOUND, reads)
            if case["reads"] == 1:
                break_even(buffers, case["bytes"], figures)
        else:
            move = buffers.mover(case["work"], case["bytes"])
            by_cpu = bench.traits.memory is ab.Memory.PAGEABLE or case["bytes"] < ab.MiB
            for _ in ab.repeats(0.02, least=1 if by_cpu else 3, most=25):
                move(figures, ab.SYSTEM if by_cpu else ab.GPU_BOUND)
            figures.derive("seconds_per_gib", "latency", ab.GiB / case["bytes"])
            if case["work"] == "both" and case.headline and not by_cpu:
                figures.time(
                    "duplex_seconds_per_gib", ab.GPU_BOUND, buffers.duplex(case["bytes"] // 2)
                )


def break_even(buffers: ab.transfers.Buffers, nbytes: int, figures: ab.Figures) -> None:
    for reads in (1, 2, 4, 8, 16, 32):
        copied, in_place = (buffers.reader(nbytes, reads, copy)() for copy in (True, False))
        if copied < CLEAR_WIN * in_place:
            figures.set("copy_wins_at", reads)
            return
    figures.remark(f"copying first does not win within {reads} reads")


def pin(bench: ab.Bench, nbytes: int, figures: ab.Figures) -> None:
    lane, stream = bench.lane, bench.lane.stream
    meter = bench.meter()
    block = bench.blocks(bench.start(), nbytes)
    ready = [stream] if bench.traits.cpu_must_wait else []
    allocate = ab.OpSequence(lane).allocate(block, stream).wait(*ready)
    figures.time("allocate", ab.SYSTEM, allocate.run)
    meter.read()
    figures.memory(meter)
    if bench.spec.name == "registered":  # `allocate` also touched the pages
        ab.OpSequence(lane).call("cuMemHostUnregister", lane, block[0]).run()
        portable = ab.cuda.bindings().CU_MEMHOSTREGISTER_PORTABLE
        register = ab.OpSequence(lane).call("cuMemHostRegister", lane, block[0], nbytes, portable)
        figures.time("register", ab.SYSTEM, register.run)
    ab.Spans.of(lane, block).fill().check("the pinned block")
    figures.time("free", ab.SYSTEM, ab.OpSequence(lane).free(block, stream).run)
