"""allocbench's own trace file: gzip round a magic line, a line of JSON and its columns."""

import gzip
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocbench.saving import write_whole
from allocbench.traces import limits
from allocbench.traces.driver_calls import DRIVER_CALL, Kind
from allocbench.traces.source import Source
from allocbench.traces.tables import BEFORE, FAILURE, NEVER, PER_BLOCK, PLACES, SEGMENT, TRIM
from allocbench.traces.trace import EVENT, Trace, TraceError

FORMAT = "allocbench-trace"
TITLE = "a trace from `allocbench record`"
VERSION = 3
"""Version 2 adds the column `idle`, and 3 the tables. A trace gets the lowest that holds it."""

_MAGIC = b"\x89allocbench-trace\n"
_SIZE, _DEVICE = np.dtype("<i8"), np.dtype("<u2")
_EVENT_COLUMNS = ("block", "stream", "thread", "frees")
_TABLES: dict[str, np.dtype[Any]] = {
    "idle": np.dtype("?"),
    "driver_calls": DRIVER_CALL,
    "pools": np.dtype("<u2"),
    "addresses": np.dtype("<u8"),
    "extents": np.dtype("<i8"),
    "sites": np.dtype("<u2"),
    "trims": TRIM,
    "failures": FAILURE,
    "segments": SEGMENT,
}
"""The arrays that a Trace may lack."""
_FACTS: dict[str, Any] = {
    "run_seconds": None,
    "allocator": None,
    "site_names": (),
    "awaited_frees": 0,
}
"""The rest of what version 3 adds, with the value of a Trace that lacks it."""


def write(trace: Trace, path: Path | str) -> None:
    """Saves a trace, or leaves the file as it was. The same trace always gives the same bytes."""
    tables = {name: each for name in _TABLES if (each := getattr(trace, name)) is not None}
    facts = {name: getattr(trace, name) for name in _FACTS}
    header: dict[str, Any] = {
        "version": VERSION if tables.keys() - {"idle"} or facts != _FACTS else 1 + len(tables),
        "blocks": len(trace.sizes),
        "events": len(trace.events),
        "preexisting": trace.preexisting,
        "reserved_bytes": trace.reserved_bytes,
        "warnings": trace.warnings,
        "default_streams": trace.default_streams,
    }
    if header["version"] == VERSION:
        header["tables"] = {name: len(table) for name, table in tables.items()}
        header |= facts
    columns: list[NDArray[Any]] = [trace.sizes.astype(_SIZE), trace.devices.astype(_DEVICE)]
    columns += [trace.events[name] for name in _EVENT_COLUMNS]
    columns += tables.values()
    with gzip.GzipFile("", "wb", 6, content := io.BytesIO(), mtime=0) as zipped:
        zipped.write(_MAGIC + json.dumps(header, default=int).encode() + b"\n")
        for column in columns:
            zipped.write(column.tobytes())
    write_whole(Path(path).resolve(), content.getvalue())


def recognises(source: Source) -> bool:
    return source.head.startswith(_MAGIC)


def read(source: Source) -> Trace:
    with source.content.open("rb") as file:
        file.seek(len(_MAGIC))
        header = _header(file.readline(limits.TABLE_BYTES))
        blocks, calls = header["blocks"], header["events"]
        limits.check(calls, limits.CALLS, "calls")
        rows = header["tables"]
        expected = blocks * (_SIZE.itemsize + _DEVICE.itemsize) + calls * EVENT.itemsize
        expected += sum(_TABLES[name].itemsize * count for name, count in rows.items())
        _require(blocks <= calls and source.size - file.tell() == expected, "its length is wrong")
        sizes, devices = np.fromfile(file, _SIZE, blocks), np.fromfile(file, _DEVICE, blocks)
        events = np.empty(calls, EVENT)
        for name in _EVENT_COLUMNS:
            events[name] = np.fromfile(file, EVENT[name], calls)
        tables: dict[str, Any] = {k: np.fromfile(file, _TABLES[k], n) for k, n in rows.items()}
    if "idle" in tables:
        tables["idle"] = tables["idle"].view(np.uint8) != 0
    facts = header["preexisting"], tuple(header["warnings"]), header["reserved_bytes"]
    trace = Trace(FORMAT, sizes, devices, events, *facts, tuple(header["default_streams"]))
    trace = replace(trace, **{name: header[name] for name in _FACTS}, **tables)
    _validate(trace)
    _validate_tables(trace)
    return trace


def _header(line: bytes) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    _require(isinstance(header, dict) and "version" in header, "its header is unreadable")
    if header["version"] not in (1, 2, VERSION):
        raise TraceError(
            f"is a trace of version {header['version']!r:.20}, and this allocbench reads up to "
            f"{VERSION}; upgrade allocbench"
        )
    counts = [header.get(key) for key in ("blocks", "events", "preexisting")]
    counts.append(0 if header.setdefault("reserved_bytes") is None else header["reserved_bytes"])
    defaults = header.setdefault("default_streams", [])
    _require(
        _all_below(counts, limits.TOTAL_BYTES + 1) and _all_below(defaults, limits.IDS),
        "its header has a bad count or stream",
    )
    if header["version"] < VERSION:
        header["tables"] = {"idle": header["blocks"]} if header["version"] == 2 else {}
    header = _FACTS | header
    rows, seconds = header.get("tables"), header["run_seconds"]
    _require(
        isinstance(rows, dict)
        and rows.keys() <= _TABLES.keys()
        and _all_below([*rows.values()], limits.CALLS + 1)
        and (seconds is None or (isinstance(seconds, float) and 0 < seconds < 1e10)),
        "its header has a bad table or time",
    )
    _require(_all_text(header.get("warnings")), "its warnings aren't text")
    _require(
        _all_text(header["site_names"])
        and _all_text([header["allocator"] or ""])
        and _all_below([header["awaited_frees"]], limits.CALLS),
        "its header has a bad name or count",
    )
    return dict(header, site_names=tuple(header["site_names"]))


def _all_text(texts: object) -> bool:
    return isinstance(texts, list | tuple) and all(
        type(t) is str and t.isprintable() for t in texts
    )


def _all_below(numbers: object, end: int) -> bool:
    return isinstance(numbers, list) and all(type(n) is int and 0 <= n < end for n in numbers)


def _validate(trace: Trace) -> None:
    """Checks all that the Trace type promises, since the native replay relies on it."""
    blocks, frees, count = trace.events["block"], trace.events["frees"], len(trace.sizes)
    _require((trace.sizes > 0).all(), "a block has no bytes")
    limits.check(trace.sizes.sum(dtype=np.float64), limits.TOTAL_BYTES, "bytes in all")
    _require((frees.view(np.uint8) <= 1).all(), "a call is neither an allocation nor a free")
    _require(np.array_equal(blocks[~frees], np.arange(count)), "blocks are out of order")
    _require((blocks < np.cumsum(~frees)).all(), "a block is freed before it is allocated")
    _require((np.bincount(blocks) <= 2).all(), "a block is freed twice")
    _require(
        trace.preexisting <= count and not frees[: trace.preexisting].any(),
        "the blocks live before recording don't come first",
    )
    if (calls := trace.driver_calls) is not None:
        numbers = (calls[name] for name in ("size", "start_ns", "nanoseconds"))
        is_sound = all((each >= 0).all() for each in numbers) and (calls["kind"] < len(Kind)).all()
        _require(is_sound and trace.run_seconds is not None, "a driver call is out of range")
    streams, devices = trace.events["stream"], trace.devices[blocks]
    device_of = np.zeros(limits.IDS, np.uint16)
    device_of[streams] = devices
    _require((device_of[streams] == devices).all(), "a stream is on two devices")


def _validate_tables(trace: Trace) -> None:
    def within(column: NDArray[Any], low: int, end: int) -> bool:
        return bool(((column >= low) & (column < end)).all())

    columns = [each for name in PER_BLOCK if (each := getattr(trace, name)) is not None]
    _require(all(len(each) == len(trace.sizes) for each in columns), "its length is wrong")
    sites, most = max(1, len(trace.site_names)), limits.REQUEST_BYTES
    is_sound = trace.sites is None or within(trace.sites, 0, sites)
    is_sound &= trace.extents is None or within(trace.extents, 0, most)
    for name in PLACES:
        is_sound &= getattr(trace, name) is None or len(getattr(trace, name)) > 0
    for table in (each for each in (trace.trims, trace.failures) if each is not None):
        is_sound &= within(table["place"], 0, len(trace.events) + 1)
        is_sound &= bool((np.diff(table["place"]) >= 0).all())
    if (failures := trace.failures) is not None:
        is_sound &= within(failures["size"], 1, most) and within(failures["site"], 0, sites)
        is_sound &= all(within(failures[key], -1, most + 1) for key in ("reserved", "device_free"))
        is_sound &= bool(failures["size"].sum(dtype=np.float64) <= limits.TOTAL_BYTES // 4)
    if (segments := trace.segments) is not None:
        is_sound &= within(segments["size"], 1, most) and within(segments["address"], 0, 1 << 63)
        is_sound &= all(within(segments[key], BEFORE, NEVER + 1) for key in PLACES["segments"])
    _require(is_sound, "a table has a value that is out of range")


def _require(condition: bool | np.bool_, cause: str) -> None:
    if not condition:
        raise TraceError(f"is a damaged trace file ({cause}); copy or record it again")
