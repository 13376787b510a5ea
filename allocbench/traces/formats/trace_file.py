"""allocbench's own trace file: gzip round a magic line, a line of JSON and its columns."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.source import Source
from allocbench.traces.trace import EVENT, Trace, TraceError

FORMAT = "allocbench-trace"
TITLE = "a trace from `allocbench record`"
VERSION = 2
"""Adds the column `idle`. A trace without it is still written as version 1."""

_MAGIC = b"\x89allocbench-trace\n"
_SIZE, _DEVICE = np.dtype("<i8"), np.dtype("<u2")
_EVENT_COLUMNS = ("block", "stream", "thread", "frees")


def write(trace: Trace, path: Path | str) -> None:
    """Saves a trace to a file. The same trace always gives the same bytes."""
    header = {
        "version": 1 if trace.idle is None else VERSION,
        "blocks": len(trace.sizes),
        "events": len(trace.events),
        "preexisting": trace.preexisting,
        "reserved_bytes": trace.reserved_bytes,
        "warnings": trace.warnings,
        "default_streams": trace.default_streams,
    }
    columns: list[NDArray[Any]] = [trace.sizes.astype(_SIZE), trace.devices.astype(_DEVICE)]
    columns += [trace.events[name] for name in _EVENT_COLUMNS]
    columns += [] if trace.idle is None else [trace.idle]
    with Path(path).open("wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
        zipped.write(_MAGIC + json.dumps(header, default=int).encode() + b"\n")
        for column in columns:
            zipped.write(column.tobytes())


def recognises(source: Source) -> bool:
    return source.head.startswith(_MAGIC)


def read(source: Source) -> Trace:
    with source.content.open("rb") as file:
        file.seek(len(_MAGIC))
        header = _header(file.readline(limits.LINE_CHARS))
        blocks, calls = header["blocks"], header["events"]
        limits.check(calls, limits.CALLS, "calls")
        has_idle = header["version"] > 1
        expected = blocks * (_SIZE.itemsize + _DEVICE.itemsize + has_idle) + calls * EVENT.itemsize
        _require(blocks <= calls and source.size - file.tell() == expected, "its length is wrong")
        sizes, devices = np.fromfile(file, _SIZE, blocks), np.fromfile(file, _DEVICE, blocks)
        events = np.empty(calls, EVENT)
        for name in _EVENT_COLUMNS:
            events[name] = np.fromfile(file, EVENT[name], calls)
        idle = np.fromfile(file, np.uint8, blocks) != 0 if has_idle else None
    facts = header["preexisting"], tuple(header["warnings"]), header["reserved_bytes"]
    trace = Trace(FORMAT, sizes, devices, events, *facts, tuple(header["default_streams"]), idle)
    _validate(trace)
    return trace


def _header(line: bytes) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    _require(isinstance(header, dict) and "version" in header, "its header is unreadable")
    if header["version"] not in (1, VERSION):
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
    warnings = header.get("warnings")
    _require(
        isinstance(warnings, list)
        and all(isinstance(w, str) and w.isprintable() for w in warnings),
        "its warnings aren't text",
    )
    return dict(header)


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
    streams, devices = trace.events["stream"], trace.devices[blocks]
    device_of = np.zeros(limits.IDS, np.uint16)
    device_of[streams] = devices
    _require((device_of[streams] == devices).all(), "a stream is on two devices")


def _require(condition: bool | np.bool_, cause: str) -> None:
    if not condition:
        raise TraceError(f"is a damaged trace file ({cause}); copy or record it again")
