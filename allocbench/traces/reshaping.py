"""The trace that ships with allocbench, and traces that are made from others."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.reading import read
from allocbench.traces.splicing import alone, moved_tables
from allocbench.traces.tables import NO_STREAM, PER_BLOCK, PLACES, UNKNOWN
from allocbench.traces.trace import Trace


@cache
def shipped_trace() -> Trace:
    """Six training steps of GPT-2 with varying batches, recorded under PyTorch 2.11."""
    return read(Path(__file__).with_name("gpt2_train.trace"))


def scale_factor(text: str) -> float:
    with suppress(ValueError):
        if 0 < (factor := float(text)) <= 1:
            return factor
    raise ValueError(f"{text!r} is not a number above 0 and at most 1, such as 0.25")


def scaled(trace: Trace, factor: float) -> Trace:
    """The same calls for smaller blocks, each of at least a byte."""
    if factor == 1:
        return trace
    failures = None if trace.failures is None else trace.failures.copy()
    if failures is not None:
        failures["size"] = np.ceil(failures["size"] * factor)
        failures["reserved"] = failures["device_free"] = UNKNOWN
    sizes = np.ceil(trace.sizes * factor).astype(np.int64)
    layout: dict[str, Any] = dict.fromkeys(("reserved_bytes", "segments", "addresses"))
    return replace(trace, sizes=sizes, failures=failures, **layout)


def peak_on(trace: Trace, lanes: int) -> int:
    """The most requested bytes on one lane, when the trace's devices are dealt to them in turn."""
    dealt = np.unique(trace.devices, return_inverse=True)[1] % lanes
    return replace(trace, devices=dealt.astype(np.uint16)).peak_bytes


def busiest_alone(trace: Trace) -> Trace:
    return alone(trace, trace.busiest_device)


def side_by_side(parts: Sequence[Trace]) -> tuple[Trace, list[dict[int, int]]]:
    """Joins the traces of allocators that know nothing of each other, such as those of ranks.

    Each keeps its own streams, threads, pools and devices, and a device whose number is taken gets
    a free one. Also returns, for each part, the new numbers of its devices.
    """
    if len(parts) == 1:
        return parts[0], [{device: device for device in parts[0].peaks}]
    numbers = _device_numbers(parts)
    site_names = tuple(dict.fromkeys(["", *(name for part in parts for name in part.site_names)]))
    site_of = {name: at for at, name in enumerate(site_names[: limits.IDS])}
    offsets = dict.fromkeys(("block", "stream", "thread", "pool"), 0)
    place = preexisting = sum(part.preexisting for part in parts)
    moved = []
    for part, devices in zip(parts, numbers, strict=True):
        sites = np.array([site_of.get(name, 0) for name in part.site_names or [""]], np.uint16)
        moved.append(_renumbered(part, devices, sites, offsets, place - part.preexisting))
        place += len(part.events) - part.preexisting

    earlier = np.concatenate([np.arange(len(p.events)) < p.preexisting for p in parts])
    events = np.concatenate([part.events for part in moved])[np.argsort(~earlier, kind="stable")]
    order = events["block"][~events["frees"]]
    events["block"] = np.argsort(order)[events["block"]]
    fields: dict[str, Any] = {}
    for name in (*PER_BLOCK, *PLACES):
        columns = [getattr(part, name) for part in moved]
        if not (given := [each for each in columns if each is not None]):
            continue
        if name in PLACES:
            fields[name] = np.concatenate(given)
            continue
        blanks = (np.zeros(len(part.sizes), given[0].dtype) for part in parts)
        filled = [blank if c is None else c for c, blank in zip(columns, blanks, strict=True)]
        fields[name] = np.concatenate(filled)[order]
    busiest = max(parts, key=lambda part: part.peak_bytes)
    whole = Trace(
        parts[0].format,
        events=events,
        preexisting=preexisting,
        warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        reserved_bytes=busiest.reserved_bytes,
        default_streams=tuple(stream for part in moved for stream in part.default_streams),
        allocator=busiest.allocator,
        site_names=tuple(site_of) if len(site_of) > 1 else (),
        awaited_frees=sum(part.awaited_frees for part in parts),
        **fields,
    )
    return whole, numbers


def _device_numbers(parts: Sequence[Trace]) -> list[dict[int, int]]:
    owned = [
        sorted({*part.peaks, *(() if part.failures is None else part.failures["device"].tolist())})
        for part in parts
    ]
    wanted = {device for devices in owned for device in devices}
    spare = (device for device in itertools.count() if device not in wanted)
    numbers: list[dict[int, int]] = []
    taken: set[int] = set()
    for devices in owned:
        numbers.append({old: next(spare) if old in taken else old for old in devices})
        taken.update(devices)
    return numbers


def _renumbered(
    part: Trace,
    devices: dict[int, int],
    sites: NDArray[np.uint16],
    offsets: dict[str, int],
    later: int,
) -> Trace:
    """Gives a part the numbers that it has in the whole, and raises `offsets` above them."""
    device_of = np.zeros(limits.IDS, np.uint16)
    device_of[[*devices]] = [*devices.values()]
    fields = moved_tables(part, lambda places: np.maximum(places, part.preexisting) + later)
    for name, table in [*fields.items()]:
        table = table[np.isin(table["device"], [*devices])]
        table["device"] = device_of[table["device"]]
        fields[name] = table if len(table) else None
    events, pools = part.events.copy(), None if part.pools is None else part.pools.copy()
    tables = [events, *(table for table in fields.values() if table is not None)]
    defaults = tuple(stream + offsets["stream"] for stream in part.default_streams)
    for name, offset in offsets.items():
        columns = [table[name] for table in tables if name in (table.dtype.names or ())]
        columns += [pools] if name == "pool" and pools is not None else []
        for column in columns:
            is_number = {"pool": column > 0, "stream": column < NO_STREAM}.get(name, slice(None))
            if len(used := column[is_number]):
                offsets[name] = max(offsets[name], offset + int(used.max()) + (name != "pool"))
                limits.check(
                    offsets[name], limits.CALLS if name == "block" else NO_STREAM, f"{name}s"
                )
                column[is_number] += offset
    if fields.get("failures") is not None:
        fields["failures"]["site"] = sites[fields["failures"]["site"]]
    return replace(
        part,
        events=events,
        devices=device_of[part.devices],
        default_streams=defaults,
        pools=pools,
        sites=None if part.sites is None else sites[part.sites],
        **fields,
    )
