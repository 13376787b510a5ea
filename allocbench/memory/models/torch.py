"""PyTorch's caching allocator, from the segments that it held when the recording began."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from allocators import Spec
from allocators.sizes import round_up
from allocbench.memory.models._heap import CACHED, LIVE, UNMAPPED
from allocbench.memory.models._torch import LARGE_SEGMENT, SMALL, SMALL_SEGMENT, Expandable, Fixed
from allocbench.memory.models.calls import Calls, Cap, Prediction
from allocbench.traces.tables import BEFORE

SETTINGS = ("expandable", "max_split", "roundup")

_ADDRESS_MASK = (1 << 56) - 1
Part = tuple[int, int, int]
"""As `Fixed.lay` takes it."""


def predict(calls: Calls, spec: Spec, cap: Cap, recorded: Spec | None) -> Prediction:
    """Starts from the recorded segments if they are of the spec's kind, and otherwise empty.

    A history that shows no segment being taken, or doesn't add up, may lack those entries. Memory
    that may have been taken later then counts only if it puts more blocks where they were.
    """
    trace = calls.trace
    if not recorded or recorded.name != spec.name or trace.addresses is None:
        return calls.play(_heap(calls, spec, cap))
    start = _Start(calls, recorded)
    hints = start.addresses if recorded.settings == spec.settings else None
    if trace.segments is None or start.expandable != spec.settings.get("expandable", False):
        return calls.play(_heap(calls, spec, cap), hints)
    whole = True
    if trace.reserved_bytes is None or (trace.segments["first"] == BEFORE).all():
        full, bare = (start.laid(_heap(calls, recorded, Cap()), each) for each in (True, False))
        calls.play(full, start.addresses), calls.play(bare, start.addresses)
        whole = full.matches > bare.matches
    return calls.play(start.laid(_heap(calls, spec, cap), whole), hints)


def _heap(calls: Calls, spec: Spec, cap: Cap) -> Fixed:
    kind = Expandable if spec.settings.get("expandable") else Fixed
    max_split, divisions = spec.settings.get("max_split", 0), int(spec.settings.get("roundup", 0))
    return kind(calls.pools, *cap, max_split, divisions)


class _Span(NamedTuple):
    """Addresses that were held before the recording."""

    segment: tuple[int, bool, int]
    """Its cache, whether it is for small blocks, and what tells it from the cache's others."""
    start: int
    end: int
    blocks: list[int]
    """Those that were live in it then, by address."""
    next_block: int | None
    """The first that the recording puts in it."""


class _Start:
    """The state of the recorded allocator when the recording began."""

    def __init__(self, calls: Calls, recorded: Spec) -> None:
        assert calls.trace.addresses is not None
        self._calls, self._trace = calls, calls.trace
        self._rules = _heap(calls, recorded, Cap())
        self.expandable = isinstance(self._rules, Expandable)
        self.addresses = (calls.trace.addresses & _ADDRESS_MASK).astype(np.int64)

    def laid(self, heap: Fixed, whole: bool) -> Fixed:
        """Lays it out in a heap. Unless `whole`, without what a recorded call may have taken."""
        spans = sorted(self._spans(), key=attrgetter("segment", "start"))
        for (cache, small, _), group in groupby(spans, attrgetter("segment")):
            parts, first = list[Part](), (own := [*group])[0].start
            reached = first
            for span in own:
                end = span.end if whole else self._surely_held_until(span, small)
                if reached <= span.start < end:
                    parts += [(span.start - reached, UNMAPPED, 0)] * (span.start > reached)
                    parts += self._parts(span, reached := end, small)
            if parts:
                heap.lay(cache, small, first, parts + [(0, UNMAPPED, 0)] * self.expandable)
        return heap

    def _spans(self) -> Iterator[_Span]:
        trace = self._trace
        assert trace.segments is not None
        pieces = trace.segments[trace.segments["first"] == BEFORE]
        joined: list[list[int]] = []
        for row in sorted(pieces[["stream", "pool", "address", "size", "last"]].tolist()):
            stream, pool, start, size, last = row
            cache, start = self._calls.cache_of(stream, pool), start & _ADDRESS_MASK
            if self.expandable and joined and (joined[-1][0], joined[-1][2]) == (cache, start):
                joined[-1][2:] = start + size, max(last, joined[-1][3])
            else:
                joined.append([cache, start, start + size, last])
        order = np.argsort(self.addresses, kind="stable") if joined else np.empty(0, np.intp)
        starts, born = self.addresses[order], trace.lifetimes[0]
        for cache, start, end, last in joined:
            inside = order[slice(*np.searchsorted(starts, (start, end)))]
            later = inside[(inside >= trace.preexisting) & (born[inside] < last)]
            small = end - start <= SMALL_SEGMENT
            if self.expandable:
                small = bool((end - start) % LARGE_SEGMENT)
                small = bool(trace.sizes[inside.min()] <= SMALL) if len(inside) else small
            segment = cache, small, 0 if self.expandable else start
            live = inside[inside < trace.preexisting].tolist()
            yield _Span(segment, start, end, live, int(later.min()) if len(later) else None)

    def _surely_held_until(self, span: _Span, small: bool) -> int:
        """A new segment is used at once and from its start, by a request that gives its size."""
        if span.next_block is None:
            return span.end
        if self.expandable:
            top = max((self.addresses[b] + self._trace.sizes[b] for b in span.blocks), default=0)
            page = SMALL_SEGMENT if small else LARGE_SEGMENT
            return min(span.end, span.start + round_up(max(0, int(top) - span.start), page))
        nbytes = self._rules.segment_for(int(self._trace.sizes[span.next_block]))
        may_be_new = (self.addresses[span.next_block], nbytes) == (
            span.start,
            span.end - span.start,
        )
        return span.start if may_be_new and not span.blocks else span.end

    def _parts(self, span: _Span, end: int, small: bool) -> list[Part]:
        """Fills a span with its live blocks and the gaps between them. In a large segment, a gap of
        up to 1 MiB was never split off the block before it."""
        unsplit, extents = 0 if small or self.expandable else SMALL, self._trace.extents
        edges = [*self.addresses[span.blocks].tolist(), end]
        parts = [(edges[0] - span.start, CACHED, 0)] * (edges[0] > span.start)
        for block, address, limit in zip(span.blocks, edges, edges[1:], strict=False):
            nbytes = 0 if extents is None else int(extents[block])
            nbytes = nbytes or self._rules.rounded(int(self._trace.sizes[block]))
            if (gap := limit - address - nbytes) > unsplit:
                parts += [(nbytes, LIVE, block), (gap, CACHED, 0)]
            elif limit > address:
                parts.append((limit - address, LIVE, block))
        return parts
