"""Keeps streams busy during an untimed pass, except where the recorded program found them idle.

`cudaMallocAsync` can remap a freed block only once the GPU has reached its free, so it holds more
beside a busy GPU than beside the idle one of a plain replay.
"""

import numpy as np
from numpy.typing import NDArray

from allocbench.measure import loop
from allocbench.measure.batch import BatchBuilder, Places
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Variable
from allocbench.measure.lane import Lane
from allocbench.measure.verify import WORD, new_seed

_MOST_NS = 50_000_000  # so that an allocator which waits for the GPU is only delayed
_SHARED_NS = 10e9
MOST_SECONDS = 2 * _SHARED_NS / 1e9
"""By which all holds on one lane can delay a pass."""


def longest_holds(places: Places, calls: int) -> NDArray[np.int64]:
    """Gives each hold its nanoseconds: an even share, or that of its calls if that is more."""
    shares = np.maximum(np.diff(places, append=calls) / calls, 1 / max(1, len(places)))
    return np.minimum(_MOST_NS, _SHARED_NS * shares).astype(np.int64)


class Backlog:
    """Holds streams with a kernel until a word in host memory changes. Make it before the meter."""

    def __init__(self, bench: Bench, calls: int) -> None:
        self._calls = calls
        self._word = bench.once("backlog", Variable)
        self._word.set(bench.buffer("zero-copy", WORD, name="backlog"))
        self._seed = new_seed()

    def catch_up(
        self, sequence: BatchBuilder, lane: Lane, places: Places, streams: NDArray[np.uint64]
    ) -> None:
        """At each place: lets all streams go, waits for that one, and holds it again."""
        firsts = self._seed + 1 + places
        self._write(sequence, places, firsts)
        sequence.driver_at(places, "cuStreamSynchronize", streams)
        hold, cell = lane.kernels["hold"], self._word.ref.cell
        longest_ns = longest_holds(places, self._calls)
        sequence.launch_at(places, hold, streams, 0, cell, firsts, longest_ns)

    def end(self, sequence: BatchBuilder, places: Places) -> None:
        self._write(sequence, places[-1:], np.array([self._seed]))

    def _write(self, sequence: BatchBuilder, places: Places, firsts: Places) -> None:
        sequence.host_at(places, loop.HOST_FILL, self._word.ref.cell, WORD, firsts)
