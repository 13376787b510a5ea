"""PyTorch's memory snapshots: the allocator's segments at the end, and a history up to then."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits, pairing
from allocbench.traces.building import counted
from allocbench.traces.formats import snapshot_loading, snapshot_pools, snapshot_segments
from allocbench.traces.formats.snapshot_loading import Entry, History, entries, number
from allocbench.traces.formats.snapshot_segments import GIVES, TAKES
from allocbench.traces.formats.snapshot_settings import allocator_of
from allocbench.traces.pairing import CALL, FAILED, Call, Paired, as_calls
from allocbench.traces.source import Source
from allocbench.traces.tables import BEFORE, FAILURE, NEVER, NO_STREAM, SEGMENT, TRIM, UNKNOWN
from allocbench.traces.trace import Trace, TraceError

FORMAT = "torch-snapshot"
TITLE = "a PyTorch memory snapshot"

_NO_HISTORY = (
    "the snapshot has no history, so its {:,} live blocks are read as a model; to record one, "
    "call torch.cuda.memory._record_memory_history() before the work"
)
_REQUESTED, _COMPLETED = "free_requested", "free_completed"
_KNOWN = ("alloc", _REQUESTED, _COMPLETED, "oom", "snapshot", "annotate", *TAKES, *GIVES)
_PENDING = "active_pending_free", "active_awaiting_free"

recognises = snapshot_loading.is_snapshot


def read(source: Source) -> Trace:
    snapshot = snapshot_loading.load(source)
    histories = snapshot.histories
    live, states, live_sites, live_extents = _live_blocks(snapshot.segments)
    has_history = any(history.where("alloc").any() for history in histories.values())
    used = {device: _used_entries(each, has_history) for device, each in histories.items()}
    parts = [_calls(device, histories[device], at) for device, at in used.items()]
    calls = np.concatenate([np.empty(0, CALL), *parts])

    # Undoing the history leaves the live blocks that it never touches, and those whose first
    # entry is a free, which the pairing finds.
    latest = _latest_calls(live, calls)
    earlier = latest < 0
    is_later = np.append(calls["frees"], False)[latest] & (states == "active_allocated")
    allocator, warnings = allocator_of(snapshot)
    if has_history:
        warnings += counted(
            {
                "blocks live before recording, recovered from the segments": int(earlier.sum()),
                "entries of an unknown kind dropped": sum(
                    int((~history.where(*_KNOWN)).sum()) for history in histories.values()
                ),
                "blocks allocated after the history ends, dropped": int(is_later.sum()),
            }
        )
    else:
        dropped = sum(map(len, histories.values())) - len(calls)
        warnings += (_NO_HISTORY.format(len(live)),)
        warnings += counted({"entries dropped from a history with no allocation": dropped})
    calls = np.concatenate([live[earlier], calls])
    paired = pairing.pair(
        FORMAT, calls, int(earlier.sum()) * has_history, snapshot.warnings + warnings
    )
    sites = np.concatenate(
        [
            live_sites[earlier],
            *(histories[d].numbers("site", at, np.uint16) for d, at in used.items()),
        ]
    )
    extents = np.zeros(len(calls), np.int64)
    extents[np.where(earlier, np.cumsum(earlier) - 1, earlier.sum() + latest)] = live_extents
    trace = replace(
        paired.trace,
        allocator=allocator,
        addresses=calls["address"][paired.origins],
        extents=extents[paired.origins],
        sites=sites[paired.origins] if sites.any() else None,
        site_names=snapshot.sites if sites.any() else (),
        awaited_frees=sum(map(_awaited_frees, histories.values()))
        or int(np.isin(states, _PENDING).sum()),
    )
    if trace.failures is not None:
        trace.failures["site"] = sites[paired.failed]
    layout = _Layout(paired, snapshot.segments, int(earlier.sum()), has_history)
    for device in sorted({*histories, *layout.segments}):
        layout.add(device, histories.get(device), used.get(device, np.empty(0, np.intp)))
    trace = snapshot_pools.with_pools(layout.given_to(trace), may_guess=allocator == "torch")
    return trace if "expandable" in allocator else snapshot_pools.with_unseen_trims(trace)


def _live_blocks(segments: list[Entry]) -> tuple[NDArray[Any], ...]:
    """The blocks that the program or a stream holds, with their states, sites and extents."""
    live: list[Call] = []
    states, sites, extents = [], [], []
    for segment in segments:
        device, stream = number(segment, "device", 0), number(segment, "stream", 0)
        address = number(segment, "address")
        for block in entries(segment.get("blocks")):
            address = number(block, "address", address)  # older blocks just follow each other
            size = number(block, "size")
            if (state := str(block.get("state"))).startswith("active"):
                requested = number(block, "requested_size", size) or size
                live.append((False, address, requested, device, stream, 0))
                states.append(state)
                sites.append(block["site"])
                extents.append(size if 0 < size < limits.REQUEST_BYTES else 0)
            address += size
    return (
        as_calls(live),
        np.array(states, str),
        np.array(sites, np.uint16),
        np.array(extents, np.int64),
    )


def _used_entries(history: History, has_history: bool) -> NDArray[np.intp]:
    """A free counts when it completes, since only then can its block be reused. A history that
    was recorded without those entries has only the requests to go by."""
    free = _COMPLETED if history.where(_COMPLETED).any() else _REQUESTED
    return np.flatnonzero(history.where(*("alloc", free) * has_history, "oom"))


def _calls(device: int, history: History, at: NDArray[np.intp]) -> NDArray[np.void]:
    calls, failed = np.zeros(len(at), CALL), history.where("oom")[at]
    calls["frees"] = history.where(_REQUESTED, _COMPLETED)[at]
    calls["address"][failed] = FAILED
    calls["address"][~failed] = history.numbers("addr", at[~failed], np.uint64)
    calls["size"][~failed] = history.numbers("size", at[~failed], np.int64)
    calls["size"][failed] = history.numbers("size", at[failed], np.uint64, 0).view(np.int64)
    calls["stream"], calls["device"] = history.numbers("stream", at, np.uint64, 0), device
    return calls


def _latest_calls(live: NDArray[np.void], calls: NDArray[np.void]) -> NDArray[np.intp]:
    """For each live block, the last call at its address, or -1."""
    near = np.flatnonzero(np.isin(calls["address"], live["address"]))
    keys = ["device", "address"]
    last = dict(zip(calls[near][keys].tolist(), near.tolist(), strict=True))
    return np.array([last.get(key, -1) for key in live[keys].tolist()], np.intp)


def _awaited_frees(history: History) -> int:
    """Counts the frees that didn't complete at once, because another stream had used the block."""
    completes = history.where(_COMPLETED)
    at = np.flatnonzero(history.where(_REQUESTED) & completes.any())
    prompt = at[np.append(completes, False)[at + 1]]
    asked, done = (history.numbers("addr", each, np.uint64) for each in (prompt, prompt + 1))
    return len(at) - int((asked == done).sum())


class _Layout:
    """Turns what the allocator did on each device, in rising order, into the Trace's tables."""

    def __init__(
        self, paired: Paired, segments: list[Entry], first_call: int, has_history: bool
    ) -> None:
        self.paired, self.next_call, self.has_history = paired, first_call, has_history
        self.segments: dict[int, list[Entry]] = {}
        for segment in segments:
            self.segments.setdefault(number(segment, "device", 0), []).append(segment)
        self.pools: dict[tuple[int, str], int] = {}
        self.pieces: list[tuple[int, ...]] = []
        self.trims: list[tuple[int, ...]] = []
        self.most_reserved: dict[int, int] = {}

    def add(self, device: int, history: History | None, used: NDArray[np.intp]) -> None:
        pool_of = partial(self._pool, device)
        held = snapshot_segments.undo(self.segments.get(device, []), history, pool_of)
        if held.reserved is not None:
            self.most_reserved[device] = int(held.reserved.max())
        first_call, self.next_call = self.next_call, self.next_call + len(used)
        emptied = {}
        if history is not None:
            failures = self._complete_failures(history, used, first_call, held.reserved)
            for release in snapshot_segments.releases(history, held.reserved, failures):
                emptied[release.first] = release.is_retry

        def places(at: list[int]) -> list[int]:
            found = self.paired.places[first_call + np.searchsorted(used, at)]
            if not self.has_history:  # the segments are known only as they were at the end
                found[:] = len(self.paired.trace.events)
            is_kept = np.isin(at, (BEFORE, NEVER) if self.has_history else NEVER)
            return list(np.where(is_kept, at, found).tolist())

        if self.has_history:
            retries = zip(places([*emptied]), emptied.values(), strict=True)
            self.trims += [(place, device, 0, is_retry) for place, is_retry in retries]
        firsts, lasts = (
            places([getattr(p, key) for p in held.pieces]) for key in ("first", "last")
        )
        for piece, first, last in zip(held.pieces, firsts, lasts, strict=True):
            stream = self.paired.streams.get((device, piece.stream), NO_STREAM)
            size = piece.end - piece.start
            self.pieces.append((first, last, device, stream, piece.pool, piece.start, size))

    def _pool(self, device: int, name: Any) -> int:
        if not isinstance(name, list) or not any(name):
            return 0
        limits.check(len(self.pools) + 1, limits.IDS - 1, "pools")
        return self.pools.setdefault((device, str(name)), len(self.pools) + 1)

    def _complete_failures(
        self,
        history: History,
        used: NDArray[np.intp],
        first_call: int,
        reserved: NDArray[np.int64] | None,
    ) -> NDArray[np.void]:
        """Fills in what the allocator and the device had at this device's failures."""
        failures, calls = self.paired.trace.failures, self.paired.failed - first_call
        if failures is None:
            return np.empty(0, FAILURE)
        own = (calls >= 0) & (calls < len(used))
        at = used[calls[own]]
        failures["device_free"][own] = history.numbers("device_free", at, np.int64, UNKNOWN).clip(
            UNKNOWN, limits.REQUEST_BYTES
        )
        if reserved is not None and self.segments:
            failures["reserved"][own] = reserved[at]
        return failures[own]

    def given_to(self, trace: Trace) -> Trace:
        try:
            segments, trims = np.array(self.pieces, SEGMENT), np.array(self.trims, TRIM)
        except OverflowError as error:
            raise TraceError("has a segment that is out of range; record it again") from error
        limits.check(segments["size"].max(initial=0), limits.REQUEST_BYTES - 1, "bytes a segment")
        limits.check(segments["address"].max(initial=0), (1 << 63) - 1, "in a segment's address")
        reserved = self.most_reserved.get(trace.busiest_device, 0) if trace.peaks else 0
        return replace(
            trace,
            segments=segments if len(segments) else None,
            trims=trims if len(trims) else None,
            reserved_bytes=reserved if reserved and reserved >= trace.peak_bytes else None,
        )
