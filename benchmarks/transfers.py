from collections.abc import Callable

from allocators import Memory, Unsupported, cuda
from allocators.settings import positive_size
from allocators.sizes import GiB, KiB, MiB
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Variable
from allocbench.measure.sequence import OpSequence
from allocbench.measure.suite import (
    HEADLINE_SECONDS,
    MEMORY_METRICS,
    SECONDS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures, repeats
from allocbench.measure.verify import WORD, Spans, Tally, new_seed
from allocbench.runner.tracking import tracked
from allocbench.store.run import Metric, Role

SIZES = (4 * KiB, 64 * KiB, MiB, 16 * MiB, 256 * MiB, GiB)
REUSED_BYTES = 256 * MiB  # well over any GPU's L2 cache
PINNED_BYTES = (33 * MiB, 129 * MiB)  # just above a power of two, where rounding wastes most
READS = (1, 2, 4, 8)
CLEAR_WIN = 0.9  # a single read crosses the link once either way, and would win by chance


def buffer_bytes(setup: Setup) -> int:
    usual = REUSED_BYTES if setup.traits.memory is Memory.MAPPED else GiB
    return max(1, int(setup.settings.get("max_bytes", usual)) // (2 * WORD)) * 2 * WORD


def sizes(setup: Setup) -> list[int]:
    top = buffer_bytes(setup)
    return [size for size in SIZES if size < top] + [top]


@tracked
class Transfers(Suite):
    """What does it cost to move bytes from each kind of memory, to pin them, or to leave them on
    the host for a kernel to read?

    Each copy is timed alone, between two events. `both` moves half of its bytes each way at once.
    """

    version = "1"
    metrics = {
        "latency": HEADLINE_SECONDS,
        "seconds_per_gib": Metric("seconds", Role.CONTEXT),
        "duplex_seconds_per_gib": Metric("seconds", Role.CONTEXT),
        "allocate": SECONDS,
        "register": SECONDS,
        "free": SECONDS,
        **MEMORY_METRICS,
        "in_place": SECONDS,
        "copy_first": SECONDS,
        "copy_wins_at": Metric("count", Role.CONTEXT),
    }
    ranked_by = ("latency", "allocate", "in_place")
    columns = ("seconds_per_gib", "peak_bytes", "copy_first", "copy_wins_at")
    quick = ("pageable", "pinned", "registered", "zero-copy", "cuda-malloc")
    standard = (*quick, "cupy-pinned", "host-caching:upstream=pinned")
    parsers = {"max_bytes": positive_size}

    def cases(self, setup: Setup) -> list[Case]:
        def moves(works: tuple[str, ...], among: list[int]) -> list[Case]:
            return [Case({"work": w, "bytes": n}, n == among[-1]) for w in works for n in among]

        memory = setup.traits.memory
        if memory is Memory.MANAGED:
            raise Unsupported("managed memory moves by page faults, which `halo` measures")
        if memory is Memory.DEVICE:
            return moves(("d2d",), sizes(setup))
        pinned = sorted({min(nbytes, buffer_bytes(setup)) for nbytes in PINNED_BYTES})
        pins = moves(("pin",), pinned) if memory is not Memory.PAGEABLE else []
        if memory is Memory.MAPPED:
            among = sizes(setup)
            reuse = [Case({"work": "reuse", "bytes": among[-1], "reads": n}, n == 1) for n in READS]
            return [*moves(("kernel-read", "kernel-write"), among), *reuse]
        if setup.traits.caches and pins:
            return pins  # its blocks copy as its upstream's do
        return pins + moves(("h2d", "d2h", "both"), sizes(setup))

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        if case["work"] == "pin":
            return Footprint(host=2 * case["bytes"])
        nbytes = buffer_bytes(setup)
        return Footprint.of(nbytes, setup.traits.memory, device=nbytes)

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        if case["work"] == "pin":
            pin(bench, case["bytes"], figures)
            return
        ends = Ends(bench)
        if case["work"] == "reuse":
            for metric in ("in_place", "copy_first"):
                reads = ends.reader(case["bytes"], case["reads"], metric == "copy_first")
                figures.time(metric, GPU_BOUND, reads)
            if case["reads"] == 1:
                break_even(ends, case["bytes"], figures)
        else:
            move = ends.mover(case["work"], case["bytes"])
            by_cpu = bench.traits.memory is Memory.PAGEABLE or case["bytes"] < MiB
            for _ in repeats(0.02, least=1 if by_cpu else 3, most=25):
                move(figures, SYSTEM if by_cpu else GPU_BOUND)
            figures.derive("seconds_per_gib", "latency", GiB / case["bytes"])
            if case["work"] == "both" and case.headline and not by_cpu:
                figures.time("duplex_seconds_per_gib", GPU_BOUND, ends.duplex(case["bytes"] // 2))


def break_even(ends: "Ends", nbytes: int, figures: Figures) -> None:
    for reads in (1, 2, 4, 8, 16, 32):
        copied, in_place = (ends.reader(nbytes, reads, copy)() for copy in (True, False))
        if copied < CLEAR_WIN * in_place:
            figures.set("copy_wins_at", reads)
            return
    figures.remark(f"copying first does not win within {reads} reads")


def pin(bench: Bench, nbytes: int, figures: Figures) -> None:
    lane, stream = bench.lane, bench.lane.stream
    meter = bench.meter()
    block = bench.blocks(bench.start(), nbytes)
    figures.time("allocate", SYSTEM, OpSequence(lane).allocate(block, stream).run)
    meter.read()
    figures.memory(meter)
    if bench.spec.name == "registered":  # `allocate` also touched the pages
        OpSequence(lane).call("cuMemHostUnregister", lane, block[0]).run()
        portable = cuda.bindings().CU_MEMHOSTREGISTER_PORTABLE
        register = OpSequence(lane).call("cuMemHostRegister", lane, block[0], nbytes, portable)
        figures.time("register", SYSTEM, register.run)
    Spans.of(lane, block).fill().check("the pinned block")
    figures.time("free", SYSTEM, OpSequence(lane).free(block, stream).run)


class Ends:
    """A buffer from the allocator under test, and one on the device. All cases share them."""

    def __init__(self, bench: Bench) -> None:
        nbytes = buffer_bytes(bench.setup)
        self._lane, self._memory = bench.lane, bench.traits.memory
        self._ours = bench.buffer(bench.setup.allocator, nbytes, name="under test")
        self._device = bench.buffer("cuda-malloc", nbytes)
        bench.once("touched", self._ours_at(0, nbytes, new_seed()).fill)  # no copy pays the faults

    def _ours_at(self, offset: int, nbytes: int, seed: int) -> Spans:
        return Spans.at(self._lane, self._memory, self._ours + offset, nbytes, seed)

    def _device_at(self, offset: int, nbytes: int, seed: int) -> Spans:
        return Spans.at(self._lane, Memory.DEVICE, self._device + offset, nbytes, seed)

    def mover(self, work: str, nbytes: int) -> Callable[[Figures, float], None]:
        """The first `inward` bytes go to the device's buffer, and the rest come from it."""
        inward = {"d2h": 0, "kernel-write": 0, "both": nbytes // 2}.get(work, nbytes)
        outward, seed, result = nbytes - inward, new_seed(), Variable()
        stream, second = self._lane.streams(2)
        self._ours_at(0, inward, seed).fill()
        with OpSequence(self._lane).timed_on(stream) as program:
            if work == "kernel-read":
                words = nbytes // WORD
                program.launch("transform", stream, words, self._device, self._ours, words, 0, 0)
            elif work == "kernel-write":
                program.launch("fill", stream, nbytes // WORD, self._ours, nbytes, result.ref)
            elif work == "both":
                program.after(second, stream).copy(self._device, self._ours, inward, stream)
                program.copy(self._ours + inward, self._device + inward, outward, second)
                program.after(stream, second)
            elif inward:
                program.copy(self._device, self._ours, nbytes, stream)
            else:
                program.copy(self._ours, self._device, nbytes, stream)

        def move(figures: Figures, cpu_exponent: float) -> None:
            result.set(fresh := new_seed())
            self._device_at(0, nbytes, fresh).fill()
            figures.time("latency", cpu_exponent, program.run)
            self._device_at(0, inward, seed).check("the bytes sent to the device")
            self._ours_at(inward, outward, fresh + inward // WORD).check("the bytes sent back")

        return move

    def duplex(self, nbytes: int) -> Callable[[], float]:
        """Seconds per GiB at the sum of both directions' rates. Each copies twice and times its
        first copy, so that the slower one never has the link to itself."""
        sent, returned, program = new_seed(), new_seed(), OpSequence(self._lane)
        self._ours_at(0, nbytes, sent).fill()
        self._device_at(nbytes, nbytes, returned).fill()
        streams = self._lane.streams(2)
        ways = (self._device, self._ours), (self._ours + nbytes, self._device + nbytes)
        timers = [[self._lane.event(timing=True) for _ in range(2)] for _ in ways]
        for stream, way, (start, end) in zip(streams, ways, timers, strict=True):
            program.record(start, stream).copy(*way, nbytes, stream).record(end, stream)
            program.copy(*way, nbytes, stream)
        program.wait(*streams)

        def run() -> float:
            program.run()
            self._device_at(0, nbytes, sent).check("the bytes sent to the device")
            self._ours_at(nbytes, nbytes, returned).check("the bytes sent back")
            return GiB / sum(nbytes / self._lane.seconds_between(*timer) for timer in timers)

        return run

    def reader(self, nbytes: int, reads: int, copy_first: bool) -> Callable[[], float]:
        """A kernel that reads, and so checks, the host's bytes that many times."""
        stream, seed = self._lane.stream, new_seed()
        self._ours_at(0, nbytes, seed).fill()
        tally, read = Tally(self._lane), self._device if copy_first else self._ours
        with OpSequence(self._lane).timed_on(stream) as program:
            if copy_first:
                program.copy(self._device, self._ours, nbytes, stream)
            for _ in range(reads):
                program.launch("check", stream, nbytes // WORD, read, nbytes, seed, tally.address)

        def run() -> float:
            seconds = program.run()
            tally.check("the bytes that the kernel read")
            return seconds

        return run
