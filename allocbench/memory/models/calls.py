"""One device's trace as the steps that a model plays, and what comes of playing them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocbench.memory.models._heap import Heap, Step
from allocbench.traces import limits
from allocbench.traces.splicing import graphs_pinned
from allocbench.traces.tables import TRIM
from allocbench.traces.trace import Trace


class Cap(NamedTuple):
    """The most that an allocator may hold."""

    nbytes: int = limits.TOTAL_BYTES
    is_own: bool = False
    """The process set it for itself. Otherwise it is all that the device had."""


@dataclass(frozen=True)
class Prediction:
    held: NDArray[np.int64]
    """The bytes that the allocator holds after each step."""
    places: NDArray[np.int64]
    """The number of events that are done after each step."""
    fits: bool
    """It stayed within the cap. If not, `held` goes on as if it had been given what it lacked."""
    last_fits: bool
    """The last allocation did."""
    flushes: int
    """How often it had to empty its cache to make room."""

    @property
    def peak_bytes(self) -> int:
        return int(self.held.max(initial=0))


class Calls:
    """Where a request failed the cache is emptied, as any allocator does before it gives up.
    The recorded allocator's `retries` are played only on request."""

    def __init__(self, trace: Trace, retries: bool = False) -> None:
        self.trace, events = trace, trace.events
        trims = np.empty(0, TRIM) if trace.trims is None else trace.trims
        trims = trims if retries else trims[trims["retry"] == 0]
        failures = np.empty(0, np.int64) if trace.failures is None else trace.failures["place"]
        at = np.concatenate([trims["place"], failures])

        def spliced(
            column: ArrayLike, of_trims: ArrayLike, of_failures: int = 0
        ) -> NDArray[np.uint32]:
            added = np.append(of_trims, np.full(len(failures), of_failures)).astype(np.uint32)
            return np.insert(np.asarray(column, np.uint32), at, added)

        kinds = np.where(trims["retry"], Step.RETRY, Step.TRIM)
        self.steps = spliced(events["frees"], kinds, Step.TRIM).astype(np.uint8)
        self.blocks = spliced(events["block"], trims["pool"])

        keys = events["stream"].astype(np.uint32)
        if trace.pools is not None:
            keys |= trace.pools[events["block"]].astype(np.uint32) << 16
        distinct = [np.flatnonzero(np.bincount(keys))] if trace.pools is None else [np.unique(keys)]
        if trace.segments is not None:
            distinct.append(
                trace.segments["pool"].astype(np.uint32) << 16 | trace.segments["stream"]
            )
        self._keys: NDArray[Any] = np.unique(np.concatenate(distinct))
        self.caches = spliced(np.searchsorted(self._keys, keys), np.zeros(len(trims)))
        """For each step, the number of its stream and pool."""
        self.pools: list[int] = (self._keys >> 16).tolist()
        """The pool of each cache."""

    @cached_property
    def places(self) -> NDArray[np.int64]:
        return np.cumsum(self.steps <= Step.FREE)

    @cached_property
    def last_allocation(self) -> int:
        return len(self.steps) - 1 - int((self.steps[::-1] == Step.ALLOCATE).argmax())

    @cached_property
    def without_pools(self) -> Self:
        """The same calls for an allocator that has no private pools."""
        return self if self.trace.pools is None else type(self)(graphs_pinned(self.trace))

    def cache_of(self, stream: int, pool: int) -> int:
        return int(np.searchsorted(self._keys, pool << 16 | stream))

    def play(
        self,
        heap: Heap,
        hints: NDArray[np.int64] | None = None,
        caches: NDArray[np.uint32] | None = None,
    ) -> Prediction:
        sizes = np.ascontiguousarray(self.trace.sizes, np.int64)
        hints = np.zeros(len(sizes), np.int64) if hints is None else hints
        caches = self.caches if caches is None else caches
        held = np.frombuffer(heap.play(self.steps, self.blocks, caches, sizes, hints), np.int64)
        fits = heap.first_over < 0, heap.last_over != self.last_allocation
        return Prediction(held, self.places, *fits, heap.flushes)
