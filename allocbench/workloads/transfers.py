"""Timed and checked copies between the allocator's memory and the device."""

from collections.abc import Callable
from contextlib import ExitStack

from allocators import Memory, OutOfMemory
from allocators.sizes import GiB, format_size, round_up
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Variable
from allocbench.measure.lane import PAGE_BYTES
from allocbench.measure.sequence import OpSequence
from allocbench.measure.timing import Figures
from allocbench.measure.verify import WORD, Spans, Tally, new_seed


def _largest_pair(bench: Bench, nbytes: int, needed_bytes: int) -> tuple[int, int, int]:
    """Returns the two buffers and their size, which is halved until both fit."""
    under_test, plain = bench.helper(bench.setup.allocator), bench.helper("cuda-malloc")
    while True:
        size = round_up(nbytes, PAGE_BYTES)
        try:
            with bench.lane.nearby(), ExitStack() as undo:
                ours = under_test.allocate(size)
                undo.callback(under_test.trim)
                undo.callback(under_test.free, ours, size)
                device = plain.allocate(size)
                undo.pop_all()
        except OutOfMemory:
            if nbytes <= needed_bytes:
                raise
            nbytes = max(nbytes // (2 * WORD) * WORD, needed_bytes)
        else:
            bench.drain()  # a pool's block is ready only for the stream that it was taken on
            return ours, device, nbytes


class Buffers:
    """A buffer from the allocator under test, and one on the device. All cases share them."""

    def __init__(self, bench: Bench, most_bytes: int, needed_bytes: int) -> None:
        """They have `most_bytes` if there is room, and else serve the cases that need less."""
        self._lane, self._memory = bench.lane, bench.traits.memory
        self._ours, self._device, nbytes = bench.once(
            "buffers", lambda: _largest_pair(bench, most_bytes, needed_bytes)
        )
        if nbytes < needed_bytes:
            raise OutOfMemory(f"there is room for buffers of {format_size(nbytes)} only")
        bench.once("touched", self._ours_at(0, nbytes, new_seed()).fill)  # no copy pays the faults

    def _ours_at(self, offset: int, nbytes: int, seed: int) -> Spans:
        return Spans.at(self._lane, self._memory, self._ours + offset, nbytes, seed)

    def _device_at(self, offset: int, nbytes: int, seed: int) -> Spans:
        return Spans.at(self._lane, Memory.DEVICE, self._device + offset, nbytes, seed)

    def mover(self, work: str, nbytes: int) -> Callable[[Figures, float], None]:
        """Returns a function that times one move as `latency`, and checks both ends. The first
        `inward` bytes go to the device's buffer, and the rest come from it."""
        inward = {"d2h": 0, "kernel-write": 0, "both": nbytes // 2}.get(work, nbytes)
        outward, seed, result = nbytes - inward, new_seed(), Variable()
        stream, second = self._lane.streams(2)
        self._ours_at(0, inward, seed).fill()
        with OpSequence(self._lane).timed_on(stream) as sequence:
            if work == "kernel-read":
                words = nbytes // WORD
                sequence.launch("transform", stream, words, self._device, self._ours, words, 0, 0)
            elif work == "kernel-write":
                sequence.launch("fill", stream, nbytes // WORD, self._ours, nbytes, result.ref)
            elif work == "both":
                sequence.after(second, stream).copy(self._device, self._ours, inward, stream)
                sequence.copy(self._ours + inward, self._device + inward, outward, second)
                sequence.after(stream, second)
            elif inward:
                sequence.copy(self._device, self._ours, nbytes, stream)
            else:
                sequence.copy(self._ours, self._device, nbytes, stream)

        def move(figures: Figures, cpu_exponent: float) -> None:
            result.set(fresh := new_seed())
            self._device_at(0, nbytes, fresh).fill()
            figures.time("latency", cpu_exponent, sequence.run)
            self._device_at(0, inward, seed).check("the bytes sent to the device")
            self._ours_at(inward, outward, fresh + inward // WORD).check("the bytes sent back")

        return move

    def duplex(self, nbytes: int) -> Callable[[], float]:
        """Returns a function that gives the seconds per GiB at the sum of both directions' rates.
        Each times the first of two copies, so that the slower never has the link to itself."""
        sent, returned, sequence = new_seed(), new_seed(), OpSequence(self._lane)
        self._ours_at(0, nbytes, sent).fill()
        self._device_at(nbytes, nbytes, returned).fill()
        streams = self._lane.streams(2)
        ways = (self._device, self._ours), (self._ours + nbytes, self._device + nbytes)
        timers = [[self._lane.event(timing=True) for _ in range(2)] for _ in ways]
        for stream, way, (start, end) in zip(streams, ways, timers, strict=True):
            sequence.record(start, stream).copy(*way, nbytes, stream).record(end, stream)
            sequence.copy(*way, nbytes, stream)
        sequence.wait(*streams)

        def run() -> float:
            sequence.run()
            self._device_at(0, nbytes, sent).check("the bytes sent to the device")
            self._ours_at(nbytes, nbytes, returned).check("the bytes sent back")
            return GiB / sum(nbytes / self._lane.seconds_between(*timer) for timer in timers)

        return run

    def reader(self, nbytes: int, reads: int, copy_first: bool) -> Callable[[], float]:
        """Returns a function that times that many kernels, each reading and checking the bytes."""
        stream, seed = self._lane.stream, new_seed()
        self._ours_at(0, nbytes, seed).fill()
        tally, read = Tally(self._lane), self._device if copy_first else self._ours
        with OpSequence(self._lane).timed_on(stream) as sequence:
            if copy_first:
                sequence.copy(self._device, self._ours, nbytes, stream)
            for _ in range(reads):
                sequence.launch("check", stream, nbytes // WORD, read, nbytes, seed, tally.address)

        def run() -> float:
            seconds = sequence.run()
            tally.check("the bytes that the kernel read")
            return seconds

        return run
