"""Takes events out of a trace and puts others in, while its tables keep their places."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.tables import BEFORE, NEVER, PER_BLOCK, PLACES, TRIM
from allocbench.traces.trace import EVENT, Trace


def alone(trace: Trace, device: int) -> Trace:
    """The calls on one device."""
    is_own = (trace.devices == device)[trace.events["block"]]
    tables: dict[str, Any] = {}
    for name in PLACES:
        if (table := getattr(trace, name)) is not None:
            tables[name] = own if len(own := table[table["device"] == device]) else None
    part = replace(trace, **tables)
    if is_own.all():
        return part
    reserved = trace.reserved_bytes if device == trace.busiest_device else None
    return _spliced(replace(part, reserved_bytes=reserved), is_own)


def until(trace: Trace, place: int) -> Trace:
    """The first events, and what happened among them."""
    tables: dict[str, Any] = {}
    for name in ("trims", "failures"):
        if (table := getattr(trace, name)) is not None:
            tables[name] = early if len(early := table[table["place"] <= place]) else None
    return _spliced(replace(trace, **tables), np.arange(len(trace.events)) < place)


def served(trace: Trace, most_bytes: float = math.inf) -> Trace:
    """Turns each failed request into a block that is freed at once, since the file can't tell how
    long it would have lived. A request stays a failure if more than `most_bytes` would be live."""
    if trace.failures is None:
        return trace
    fits = trace.live_at_failures + trace.failures["size"] <= most_bytes
    wanted, left = trace.failures[fits], trace.failures[~fits]
    events = np.zeros(2 * len(wanted), EVENT)
    events["block"] = len(trace.sizes) + np.arange(len(events)) // 2
    events["stream"], events["frees"][1::2] = wanted["stream"].repeat(2), True
    owners = np.zeros(limits.IDS, np.uint16)
    owners[trace.events["stream"]] = trace.events["thread"]
    events["thread"] = owners[events["stream"]]
    added = _with_blocks(trace, wanted["size"], wanted["device"])
    added = replace(added, failures=left if len(left) else None)
    return _spliced(added, np.ones(len(trace.events), bool), events, wanted["place"].repeat(2))


def graphs_pinned(trace: Trace) -> Trace:
    """For an allocator with no private pools: replaces each graph's blocks by the least that must
    stay allocated for it, the most that they ever took together."""
    if trace.pools is None:
        return trace
    events, pools = trace.events, trace.pools[trace.events["block"]]
    trims = np.empty(0, TRIM) if trace.trims is None else trace.trims
    changes = trace.sizes[events["block"]] * np.where(events["frees"], -1, 1)
    order = np.argsort(pools, kind="stable")
    grows, sizes, ends = [], [], []
    for at in np.split(order, np.flatnonzero(np.diff(pools[order])) + 1):
        if pool := pools[at[0]]:
            growth = np.diff(np.maximum.accumulate(np.cumsum(changes[at])), prepend=0)
            gone = trims["place"][(trims["pool"] == pool) & (trims["place"] > at[-1])]
            is_empty = changes[at].sum() == 0
            grows.append(at[growth > 0])
            sizes.append(growth[growth > 0])
            ends.append(np.full(len(grows[-1]), gone[0] if len(gone) and is_empty else NEVER))
    places, last = np.concatenate(grows), np.concatenate(ends)
    taken = events[places]
    added = _with_blocks(trace, np.concatenate(sizes), trace.devices[taken["block"]])
    taken["block"] = len(trace.sizes) + np.arange(len(taken))
    given = taken[last != NEVER]
    given["frees"] = True
    plain = trims[trims["pool"] == 0]
    added = replace(added, pools=None, trims=plain if len(plain) else None)
    places = np.append(places, last[last != NEVER] - 1)  # ahead of the trim
    return _spliced(added, pools == 0, np.concatenate([taken, given]), places)


def _with_blocks(trace: Trace, sizes: NDArray[np.int64], devices: NDArray[np.uint16]) -> Trace:
    """Appends blocks, for `_spliced` to give events to."""
    given: dict[str, Any] = {"sizes": sizes, "devices": devices}
    columns: dict[str, Any] = {
        name: np.append(column, given.get(name, np.zeros(len(sizes), column.dtype)))
        for name in PER_BLOCK
        if (column := getattr(trace, name)) is not None
    }
    return replace(trace, **columns)


def _spliced(
    trace: Trace,
    is_kept: NDArray[np.bool_],
    added: NDArray[np.void] | None = None,
    places: NDArray[np.int64] | None = None,
) -> Trace:
    """Keeps some events, and adds others at their places, after any trim there."""
    origins, events = np.flatnonzero(is_kept), trace.events[is_kept]
    if added is not None and places is not None:
        order = np.argsort(origins := np.append(places, origins), kind="stable")
        origins, events = origins[order], np.concatenate([added, events])[order]
    blocks = events["block"][~events["frees"]]
    numbers = np.zeros(len(trace.sizes), np.uint32)
    numbers[blocks] = np.arange(len(blocks))
    events["block"] = numbers[events["block"]]
    fields: dict[str, Any] = {
        name: column[blocks] for name in PER_BLOCK if (column := getattr(trace, name)) is not None
    }
    if "pools" in fields and not fields["pools"].any():
        fields["pools"] = None
    fields |= moved_tables(trace, origins.searchsorted)
    earlier = int(origins.searchsorted(trace.preexisting))
    return replace(trace, events=events, preexisting=earlier, **fields)


def moved_tables(trace: Trace, move: Callable[[NDArray[np.int64]], Any]) -> dict[str, Any]:
    """Copies the tables that have places, and moves those."""
    tables = {}
    for name, columns in PLACES.items():
        if (table := getattr(trace, name)) is not None:
            tables[name] = table = table.copy()
            for old in (table[column] for column in columns):
                old[:] = np.where((old == BEFORE) | (old == NEVER), old, move(old))
    return tables
