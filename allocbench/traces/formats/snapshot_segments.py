"""What PyTorch's allocator held during a snapshot's history, and where it emptied its cache.

Here a place is the index of an entry in the history.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.formats.snapshot_loading import Entry, History, entries, number
from allocbench.traces.tables import BEFORE, DRIVER_SLACK_BYTES, NEVER, met_own_cap

TAKES = ("segment_alloc", "segment_map")
GIVES = ("segment_free", "segment_unmap")


class Piece(NamedTuple):
    """A range of addresses that was taken at one place, and given back at one."""

    start: int
    end: int
    stream: int
    pool: int
    last: int
    first: int = BEFORE


@dataclass(frozen=True)
class Held:
    pieces: list[Piece]
    reserved: NDArray[np.int64] | None
    """The bytes before each entry, and after the last. None if the entries don't add up."""


def undo(segments: list[Entry], history: History | None, pool_of: Callable[[Any], int]) -> Held:
    """Undoes the allocator's own calls, from the segments that it held at the end."""
    held = sorted(piece for each in segments if (piece := _at_the_end(each, pool_of)))
    total = sum(piece.end - piece.start for piece in held)
    if history is None:
        return Held(held, np.array([total]))
    takes, in_part = history.where(*TAKES), history.where("segment_map", "segment_unmap")
    at = np.flatnonzero(takes | history.where(*GIVES))
    starts, streams = (history.numbers(key, at, np.uint64, 0) for key in ("addr", "stream"))
    sizes = history.numbers("size", at, np.int64, 0)
    done: list[Piece] = []
    adds_up = bool((sizes > 0).all())
    calls = zip(at.tolist(), starts.tolist(), sizes.tolist(), streams.tolist(), strict=True)
    for place, start, size, stream in reversed([*calls]):
        if size <= 0:  # the entry doesn't tell, but a segment that lasted may
            lasted = held[bisect_left(held, (start,)) :][:1]
            if not (takes[place] and lasted and lasted[0].start == start):
                continue
            size = lasted[0].end - start
        found = _cut(held, start, start + size, bool(in_part[place]))
        done += [piece._replace(first=place) for piece in found]
        piece = Piece(start, start + size, stream, pool_of(history.value("pool_id", place)), NEVER)
        if takes[place]:
            adds_up &= sum(each.end - each.start for each in found) == size
            done += [] if found else [piece._replace(first=place)]
        else:
            adds_up &= not found
            insort(held, piece._replace(last=place))
    changes = np.zeros(len(history) + 1, np.int64)
    changes[at + 1] = np.where(takes[at], sizes, -sizes)
    reserved = np.cumsum(changes)
    return Held(held + done, reserved + (total - reserved[-1]) if adds_up else None)


def _at_the_end(segment: Entry, pool_of: Callable[[Any], int]) -> Piece | None:
    start, stream = number(segment, "address"), number(segment, "stream", 0)
    size = segment.get("total_size") and number(segment, "total_size")
    size = size or sum(number(block, "size") for block in entries(segment.get("blocks")))
    pool = pool_of(segment.get("segment_pool_id"))
    return (
        Piece(start, start + size, stream, pool, NEVER) if 0 < size < limits.REQUEST_BYTES else None
    )


def _cut(held: list[Piece], start: int, end: int, in_part: bool) -> list[Piece]:
    """Takes out and returns the sorted pieces that a range touches, or their parts within it."""
    low = bisect_left(held, (start,))
    low -= low > 0 and held[low - 1].end > start
    touched = held[low : (high := bisect_left(held, (end,)))]
    if not in_part:
        del held[low:high]
        return touched
    held[low:high] = [
        *(each._replace(end=start) for each in touched[:1] if each.start < start),
        *(each._replace(start=end) for each in touched[-1:] if each.end > end),
    ]
    return [each._replace(start=max(start, each.start), end=min(end, each.end)) for each in touched]


class Release(NamedTuple):
    """Entries in a row that give memory back."""

    first: int
    end: int
    is_retry: bool


def releases(
    history: History, reserved: NDArray[np.int64] | None, failures: NDArray[np.void]
) -> list[Release]:
    """Finds where the cache was emptied, other than in a request that then failed.

    A retry looks like `empty_cache()` before a new segment. It is taken for one if a failure shows
    that the process had a limit, and the new segment would not have fitted beside the cache.
    """
    edges = np.flatnonzero(np.diff(history.where(*GIVES), prepend=False, append=False))
    takes, fails = (np.append(history.where(*each), False) for each in (TAKES, ["oom"]))
    room = None
    if reserved is not None and len(failures):
        known = [each for each in failures if not met_own_cap(each)]
        rooms = (each["reserved"] + each["device_free"] - DRIVER_SLACK_BYTES for each in known)
        room = max(reserved.max(), min(rooms, default=0))
    found = []
    for first, end in edges.reshape(-1, 2).tolist():
        is_retry = False
        if reserved is not None and room is not None and takes[end]:
            after = end + int(takes[end:][:1000].argmin())
            is_retry = reserved[first] + reserved[after] - reserved[end] > room
        if not fails[end]:
            found.append(Release(first, end, bool(is_retry)))
    return found
