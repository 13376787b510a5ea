"""The `[memory]` events in a Chrome trace from PyTorch's profiler."""

import math
import re
from collections import Counter
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from allocbench.traces import limits, refusals
from allocbench.traces.building import counted
from allocbench.traces.formats import json_stream
from allocbench.traces.pairing import EMPTIED, FAILED, Call, as_calls, pair
from allocbench.traces.source import Source
from allocbench.traces.tables import UNKNOWN
from allocbench.traces.trace import Trace, TraceError

FORMAT = "torch-profiler"
TITLE = "a PyTorch profiler trace"

_GPU_TYPES = (1, 6)  # CUDA and ROCm
_NO_ADDRESS = (1 << 64) - 1
_NOT_GPU = "memory events of the CPU or another kind of device, dropped"
_FAILURE = "[OutOfMemory]"
_NOT_EVENTS = "items that are not events"


class _Event(NamedTuple):
    time: float
    device: int
    address: int
    change: int
    """Bytes allocated; negative for a free."""
    total: int | None
    """The profiler's own count of the device's live bytes afterwards."""
    thread: int
    reserved: int
    """What the allocator held afterwards, or UNKNOWN."""


def recognises(source: Source) -> bool:
    """Takes any JSON, so that JSON of another kind is told what it lacks."""
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*[{\[\]])', source.head_text))


def read(source: Source) -> Trace:
    dropped: Counter[str] = Counter()
    found = sorted(_gpu_events(source, dropped), key=attrgetter("time"))
    events = [event for event in found if event.address != FAILED]
    first = {event.device: event for event in reversed(events)}
    before = {d: 0 if e.total is None else max(e.total - e.change, 0) for d, e in first.items()}
    earlier = _never_freed(events, before)
    calls, reserved = list(earlier), [UNKNOWN] * len(earlier)
    held: dict[int, int] = {}
    for e in found:
        if 0 <= e.reserved < held.get(e.device, 0) and e.address != FAILED:
            calls.append((False, EMPTIED, 0, e.device, 0, e.thread))
            reserved.append(UNKNOWN)
        calls.append((e.change < 0, e.address, abs(e.change), e.device, 0, e.thread))
        reserved.append(e.reserved)
        held[e.device] = e.reserved
    dropped["bytes live before recording and never freed, taken as one block a device"] = sum(
        block[2] for block in earlier
    )
    warnings = counted(dropped) + _check_totals(events, before)
    paired = pair(FORMAT, as_calls(calls), len(earlier), warnings)
    if (trace := paired.trace).failures is not None:
        trace.failures["reserved"] = [reserved[call] for call in paired.failed]
    if not trace.peaks:
        return trace
    device = trace.busiest_device
    most = max(e.reserved for e in found if e.device == device)
    return replace(trace, reserved_bytes=most if most >= trace.peak_bytes else None)


def _gpu_events(source: Source, dropped: Counter[str]) -> list[_Event]:
    events = []
    threads: dict[str, int] = {}
    with source.text() as file:
        for count, item in enumerate(json_stream.items(file, "traceEvents")):
            limits.check(count, limits.CALLS, "events")
            if not isinstance(item, dict) or not ("name" in item or "ph" in item):
                dropped[_NOT_EVENTS] += 1
                limits.check(dropped[_NOT_EVENTS], limits.DAMAGED_ROWS, _NOT_EVENTS)
            elif item.get("name") == _FAILURE and not _is_whole(item):
                dropped["failed requests of no known size, dropped"] += 1
            elif item.get("name") not in ("[memory]", _FAILURE):
                continue
            elif _number(item.get("args"), "Device Type") in _GPU_TYPES:
                events.append(_event(item, threads.setdefault(str(item.get("tid")), len(threads))))
            else:
                dropped[_NOT_GPU] += 1
    if events:
        return events
    if dropped[_NOT_GPU]:
        raise TraceError(
            "has memory events for the CPU only, and none for a CUDA or ROCm GPU; "
            "profile the program while it runs on a GPU"
        )
    refusals.refuse_model_settings(source)
    raise TraceError(
        "is JSON with no [memory] events; record with torch.profiler.profile(profile_memory=True) "
        "and save with export_chrome_trace()"
    )


def _is_whole(failure: dict[str, Any]) -> bool:
    args = failure.get("args")
    return isinstance(args, dict) and args.keys() >= {"Device Type", "Device Id", "Bytes"}


def _event(item: dict[str, Any], thread: int) -> _Event:
    args, failed = item["args"], item["name"] == _FAILURE
    reserved = args.get("Total Reserved")
    if "Addr" not in args and not failed:
        raise TraceError(
            "has memory events with no addresses (Addr), so frees can't be paired with "
            "allocations; record it again with PyTorch 1.10 or later"
        )
    try:
        time = float(item["ts"])
    except (KeyError, TypeError, ValueError, OverflowError):
        time = math.nan
    if not math.isfinite(time):
        raise TraceError("has a memory event with no time (ts); record it again")
    return _Event(
        time,
        _number(args, "Device Id"),
        FAILED if failed else _number(args, "Addr") % (1 << 64),  # written as a signed number
        _number(args, "Bytes"),
        _number(args, "Total Allocated") if "Total Allocated" in args else None,
        thread,
        reserved if type(reserved) is int and 0 <= reserved < limits.REQUEST_BYTES else UNKNOWN,
    )


def _number(args: Any, key: str) -> int:
    value = args.get(key) if isinstance(args, dict) else None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is not int:
        raise TraceError(f"has a memory event with no whole number for {key!r}; record it again")
    return value


def _never_freed(events: list[_Event], before: dict[int, int]) -> list[Call]:
    """What was live beforehand, less the blocks whose frees show their sizes."""
    rest = dict(before)
    for event in {(e.device, e.address): e for e in reversed(events) if e.change}.values():
        rest[event.device] += min(event.change, 0)
    thread = events[0].thread if events else 0
    return [
        (False, _NO_ADDRESS, n, device, 0, thread) for device, n in sorted(rest.items()) if n > 0
    ]


def _check_totals(events: list[_Event], before: dict[int, int]) -> tuple[str, ...]:
    live = dict(before)
    mismatches = 0
    for event in events:
        live[event.device] += event.change
        mismatches += event.total not in (None, live[event.device])
    if not mismatches:
        return ()
    return (
        f"events at which the running sum differs from Total Allocated: {mismatches:,}; the trace "
        f"misses calls, and its own peak is {max(e.total or 0 for e in events):,} bytes",
    )
