"""Collects one process's figures for one row, each time beside the CPU reference."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from allocators import Traits
from allocbench.measure import loop
from allocbench.measure.meter import Meter
from allocbench.store.run import Value

REFERENCE_VERSION = getattr(loop, "REFERENCE_VERSION", 1)
"""That of the compiled task, which in a checkout can be older than its source."""

# How far a time follows the CPU's speed: the cpu_exponent in time / reference**cpu_exponent.
USER_SPACE = 1.0
SYSTEM = 0.5
GPU_BOUND = 0.0


def warm_exponent(traits: Traits) -> float:
    """Returns the CPU exponent of an allocator's calls once it has seen the workload."""
    return USER_SPACE if traits.caches else SYSTEM


def repeats(seconds: float, least: int = 1, most: int = 50) -> Iterator[int]:
    """Counts at least to `least`, and on for as long as another turn would fit in the time."""
    start = time.monotonic()
    for turn in range(most):
        if turn >= least and (time.monotonic() - start) * (turn + 1) / turn > seconds:
            return
        yield turn


class Figures:
    """Collects a case's figures. A metric that is timed several times reports its middle batch."""

    def __init__(self) -> None:
        self._batches: dict[str, list[Value]] = {}
        self.notes: dict[str, Any] = {}
        self.curves: dict[str, list[list[float]]] = {}

    @contextmanager
    def batch(self, cpu_exponent: float) -> Iterator[dict[str, float]]:
        """Brackets a batch with the reference. Put its times, by metric, into the dict."""
        times: dict[str, float] = {}
        before = loop.reference_ns()
        yield times
        reference = math.sqrt(before * loop.reference_ns()) / 1e9
        for metric, seconds in times.items():
            self._add(metric, seconds, reference, cpu_exponent)

    def _add(self, metric: str, *parts: float) -> None:
        self.add(metric, Value(*map(float, parts)))

    def add(self, metric: str, batch: Value) -> None:
        """Reports a batch that was timed elsewhere."""
        self._batches.setdefault(metric, []).append(batch)

    def time(self, metric: str, cpu_exponent: float, action: Callable[[], float]) -> float:
        """Times a batch of one metric. `action` returns the seconds that it took."""
        with self.batch(cpu_exponent) as times:
            times[metric] = action()
        return times[metric]

    def sliced_batch(self, metric: str, cpu_exponent: float, slices: Iterable[float]) -> float:
        """Times a batch that lasts longer than the CPU keeps one speed. `slices` does the work in
        pieces and yields each one's seconds, and the reference runs between them."""
        references, times = [loop.reference_ns()], []
        for seconds in slices:
            references.append(loop.reference_ns())
            times.append(seconds)
        beside = [math.sqrt(before * after) / 1e9 for before, after in pairwise(references)]
        # The one reference at which the whole compares as the sum of its slices does.
        speed = np.average(np.power(beside, -cpu_exponent), weights=times)
        self._add(metric, sum(times), speed ** (-1 / cpu_exponent), cpu_exponent)
        return sum(times)

    def set(self, metric: str, value: float) -> None:
        """Reports a figure that is not a time."""
        self._batches[metric] = [Value(value.item() if isinstance(value, np.generic) else value)]

    def derive(self, metric: str, source: str, factor: float) -> None:
        """Reports the same time in another unit."""
        value = self[source]
        self._batches[metric] = [value._replace(value=value.value * factor)]

    def memory(self, meter: Meter, **others: float) -> None:
        """Reports the meter's peak, and other figures that rest on its readings."""
        if not meter.reliable:
            self.notes["memory"] = f"not measured: {meter.flaw}"
            return
        figures = {"peak_bytes": meter.peak.total, **others}
        if meter.on_host:
            figures["host_bytes"] = meter.peak.host
        for metric, value in figures.items():
            self.set(metric, value)

    def remark(self, text: str) -> None:
        """Adds something that a reader of the figures must know."""
        self.notes["remark"] = "; ".join(filter(None, (self.notes.get("remark"), text)))

    def needed_cores(self, threads: int) -> None:
        """Remarks on too few cores for threads that spin, whose times the scheduler then sets."""
        if (cores := len(os.sched_getaffinity(0))) < threads:
            self.remark(f"{threads} threads shared {cores} core{'s' * (cores > 1)}")

    def curve(self, name: str, *columns: ArrayLike) -> None:
        """Stores columns of equal length for the report. Keep them to about a hundred points."""
        self.curves[name] = [[float(f"{x:.4g}") for x in np.ravel(column)] for column in columns]

    def __getitem__(self, metric: str) -> Value:
        batches = sorted(self._batches[metric], key=lambda batch: batch.at(1))
        return batches[(len(batches) - 1) // 2]

    def metrics(self) -> dict[str, Value]:
        return {metric: self[metric] for metric in self._batches}
