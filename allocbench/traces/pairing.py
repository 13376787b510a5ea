"""Pairs each free with its allocation, by address."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.building import counted
from allocbench.traces.tables import FAILURE, TRIM, UNKNOWN
from allocbench.traces.trace import EVENT, Trace, TraceError

CALL = np.dtype(
    [
        ("frees", "?"),
        ("address", "<u8"),
        ("size", "<i8"),
        ("device", "<u2"),
        ("stream", "<u8"),
        ("thread", "<u8"),
    ]
)
"""One call as it was recorded. Streams and threads are any distinct numbers."""

FAILED = (1 << 64) - 2
"""The address of a request for `size` bytes that failed."""
EMPTIED = (1 << 64) - 3
"""The address of a call that emptied the cache of `device`."""

PACED_CALL = np.dtype([*CALL.descr, ("idle", "?")])
"""The same, and whether the stream had no work left."""
_DEFAULT_STREAMS = (0, 1)  # the null handle, and the legacy stream's own

Call = tuple[bool, int, int, int, int, int]


def as_calls(rows: Sequence[Call]) -> NDArray[np.void]:
    try:
        return np.array(rows, CALL)
    except OverflowError as error:
        raise TraceError(
            "has an address, size, device or stream that is out of range; record it again"
        ) from error


@dataclass(frozen=True)
class Paired:
    """A Trace, and how it relates to the calls that it was built from."""

    trace: Trace
    origins: NDArray[np.intp]
    """For each block, the call that describes it."""
    failed: NDArray[np.intp]
    """For each failure, its call."""
    places: NDArray[np.intp]
    """For each call, and for the end, the number of events before it."""
    streams: dict[tuple[int, int], int]
    """The number of each device's handle."""


def from_calls(
    format: str, calls: NDArray[np.void], preexisting: int = 0, warnings: tuple[str, ...] = ()
) -> Trace:
    """Builds a Trace from calls in order, of which the first `preexisting` precede the recording.

    An address that is freed before it is ever allocated was live before the recording too.
    """
    return pair(format, calls, preexisting, warnings).trace


def pair(
    format: str, calls: NDArray[np.void], preexisting: int = 0, warnings: tuple[str, ...] = ()
) -> Paired:
    """Does the work of `from_calls`."""
    limits.check(len(calls), limits.CALLS, "calls")
    fails, empties = calls["address"] == FAILED, calls["address"] == EMPTIED
    failed = np.flatnonzero(fails & (calls["size"] > 0) & (calls["size"] < limits.REQUEST_BYTES))
    empty = (calls["size"] == 0) & ~fails & ~empties
    warnings += counted(
        {
            "failed requests, which are not among the allocations": len(failed),
            "failed requests of no possible size, dropped": int(fails.sum()) - len(failed),
            "zero-byte requests dropped": int((empty & ~calls["frees"]).sum()),
        }
    )
    is_kept = ~(fails | empties | empty)
    kept = np.flatnonzero(is_kept)
    plain = calls if len(kept) == len(calls) else calls.compress(is_kept)
    trace, origins, places, streams = _pair(
        format, plain, int(is_kept[:preexisting].sum()), warnings
    )
    places = places[np.append(0, np.cumsum(is_kept))]

    failures, trims = np.zeros(len(failed), FAILURE), np.zeros(int(empties.sum()), TRIM)
    failures["place"], trims["place"] = places[failed], places[:-1][empties]
    failures["device"], trims["device"] = calls["device"][failed], calls["device"][empties]
    failures["size"] = calls["size"][failed]
    failures["reserved"] = failures["device_free"] = UNKNOWN
    keys = calls[failed][["device", "stream"]].tolist()
    numbers = [streams.setdefault(key, len(streams)) for key in keys]
    limits.check(len(streams), limits.IDS, "streams")
    failures["stream"] = numbers
    limits.check(failures["size"].sum(dtype=np.float64), limits.TOTAL_BYTES // 4, "bytes failed")
    trace = replace(
        trace, failures=failures if len(failures) else None, trims=trims if len(trims) else None
    )
    return Paired(trace, kept[origins], failed, places, streams)


def _pair(
    format: str, calls: NDArray[np.void], preexisting: int, warnings: tuple[str, ...]
) -> tuple[Trace, NDArray[np.intp], NDArray[np.intp], dict[tuple[int, int], int]]:
    """Pairs calls that all take or give at least a byte. Returns some of `Paired`'s fields."""
    if (calls["size"] < 0).any():
        raise TraceError("has a block of negative size; record it again")
    limits.check(calls["size"].sum(dtype=np.float64), limits.TOTAL_BYTES, "bytes in all")

    frees = calls["frees"].copy()
    previous = _previous_at_address(calls)
    was_live = (previous >= 0) & ~frees[previous]
    unmatched = np.flatnonzero(frees & (previous < 0))
    repeated = frees & (previous >= 0) & ~was_live
    reused = np.flatnonzero(~frees & was_live)
    resized = frees & was_live & (calls["size"] != calls["size"][previous])
    warnings += counted(
        {
            "frees with no allocation, taken as blocks live before recording": len(unmatched),
            "frees of an address that was already free, dropped": int(repeated.sum()),
            "allocations at an address in use, whose block was taken as freed": len(reused),
            "frees of another size than their allocation, whose size was kept": int(resized.sum()),
        }
    )

    # `origin` is the call that describes a block, and `call` the one that describes an event.
    allocations = np.flatnonzero(~frees)
    origin = np.concatenate([allocations[:preexisting], unmatched, allocations[preexisting:]])
    block = np.zeros(len(calls), np.uint32)
    block[origin] = np.arange(len(origin))
    paired = frees & was_live
    block[paired] = block[previous[paired]]

    call = np.flatnonzero(~repeated)
    event_frees = frees[call]
    added = np.concatenate([np.full(len(unmatched), preexisting), np.searchsorted(call, reused)])
    call = np.insert(call, added, np.concatenate([unmatched, previous[reused]]))
    events = np.empty(len(call), EVENT)
    events["frees"] = np.insert(event_frees, added, np.arange(len(added)) >= len(unmatched))
    events["block"] = block[call]
    handles, devices = calls["stream"][call], calls["device"][call]
    streams = _numbered(handles, "streams")
    if (devices != devices[:1]).any():  # one handle is a different stream on each device
        streams = _numbered(streams.astype(np.uint32) * limits.IDS + devices, "streams")
    events["stream"] = streams
    events["thread"] = _numbered(calls["thread"][call], "threads")
    made = (~repeated).astype(np.intp)  # the events of each call
    made[reused] += 1
    places = np.append(0, np.cumsum(made))
    places[preexisting:] += len(unmatched)
    preexisting += len(unmatched)
    defaults = tuple(np.unique(streams[np.isin(handles, _DEFAULT_STREAMS)]).tolist())
    idle = calls["idle"][origin] if calls.dtype == PACED_CALL else None
    blocks = calls["size"][origin], calls["device"][origin]
    trace = Trace(format, *blocks, events, preexisting, warnings, None, defaults, idle)
    users = np.zeros(int(streams.max()) + 1 if len(streams) else 0, np.intp)
    users[streams] = np.arange(len(streams))
    keys = zip(devices[users].tolist(), handles[users].tolist(), strict=True)
    return trace, origin, places, {key: number for number, key in enumerate(keys)}


def _previous_at_address(calls: NDArray[np.void]) -> NDArray[np.intp]:
    """For each call, the last one before it at the same address on the same device, or -1."""
    addresses, devices = calls["address"].copy(), calls["device"].copy()  # packed, they sort faster
    order = np.lexsort((addresses, devices))
    same = (np.diff(addresses[order]) == 0) & (np.diff(devices[order]) == 0)
    previous = np.full(len(calls), -1)
    previous[order[1:][same]] = order[:-1][same]
    return previous


def _numbered(ids: NDArray[np.integer], what: str) -> NDArray[np.uint16]:
    """Numbers ids from 0 as they first appear, so that a trace doesn't depend on their values."""
    distinct = np.unique(ids)
    limits.check(len(distinct), limits.IDS, what)
    ranks = np.searchsorted(distinct, ids)
    first = np.full(len(distinct), len(ids))
    np.minimum.at(first, ranks, np.arange(len(ids)))
    return first.argsort().argsort().astype(np.uint16)[ranks]
