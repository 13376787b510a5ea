"""Where the recorded allocator had its segments and blocks at one place in a trace."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from allocbench.traces.trace import Trace

_ALIGNMENT = 512


@dataclass(frozen=True)
class Layout:
    segments: NDArray[np.void]
    """By address, with the pieces of an expandable segment joined."""
    owners: NDArray[np.intp]
    """For each live block that lies in a segment, by address, the index of that."""
    offsets: NDArray[np.int64]
    nbytes: NDArray[np.int64]
    """What each takes of its segment."""

    @classmethod
    def at(cls, trace: Trace, place: int, device: int) -> Self | None:
        if trace.segments is None or trace.addresses is None:
            return None
        first, last = trace.segments["first"], trace.segments["last"]
        is_held = ((first < place) | (place == len(trace.events))) & (last > place)
        segments = np.sort(
            trace.segments[is_held & (trace.segments["device"] == device)], order="address"
        )
        if "expandable=true" in (trace.allocator or ""):
            segments = _joined(segments)
        blocks = trace.live_blocks(place, device)
        blocks = blocks[np.argsort(trace.addresses[blocks])]
        starts, addresses = (
            segments["address"].astype(np.int64),
            trace.addresses[blocks].astype(np.int64),
        )
        owners = np.searchsorted(starts, addresses, "right") - 1
        offsets = addresses - np.append(starts, 0)[owners]
        inside = (owners >= 0) & (offsets < np.append(segments["size"], 0)[owners])
        nbytes = -(-trace.sizes[blocks] // _ALIGNMENT) * _ALIGNMENT
        if trace.extents is not None:
            nbytes = np.maximum(nbytes, trace.extents[blocks])
        return cls(segments, owners[inside], offsets[inside], nbytes[inside])

    @property
    def used_bytes(self) -> NDArray[np.int64]:
        """Of each segment."""
        return np.bincount(self.owners, self.nbytes, len(self.segments)).astype(np.int64)

    @property
    def largest_free_bytes(self) -> NDArray[np.int64]:
        """Of each segment."""
        largest = self.segments["size"].copy()
        is_last = np.diff(self.owners, append=-1) != 0
        is_first = np.roll(is_last, 1)
        ends = np.where(is_last, largest[self.owners], np.roll(self.offsets, -1))
        largest[self.owners[is_first]] = self.offsets[is_first]
        np.maximum.at(largest, self.owners, ends - self.offsets - self.nbytes)
        return largest


def _joined(pieces: NDArray[np.void]) -> NDArray[np.void]:
    if not len(pieces):
        return pieces
    ends = pieces["address"] + pieces["size"].astype(np.uint64)
    apart = pieces["address"][1:] != ends[:-1]
    apart |= pieces[["stream", "pool"]][1:] != pieces[["stream", "pool"]][:-1]
    firsts = np.flatnonzero(np.append(True, apart))
    joined = pieces[firsts]
    joined["size"] = np.add.reduceat(pieces["size"], firsts)
    return joined
