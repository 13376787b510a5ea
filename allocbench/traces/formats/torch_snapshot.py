"""PyTorch's memory snapshots: the allocator's segments at the end, and a history up to then."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from allocbench.traces import limits
from allocbench.traces.building import counted
from allocbench.traces.pairing import Call, as_calls, from_calls
from allocbench.traces.source import Source
from allocbench.traces.trace import Trace, TraceError

FORMAT = "torch-snapshot"
TITLE = "a PyTorch memory snapshot"

_REMEDY = "give a file written by torch.cuda.memory._dump_snapshot()"
_NO_HISTORY = (
    "the snapshot has no history, so its {:,} live blocks are read as a model; to record one, "
    "call torch.cuda.memory._record_memory_history() before the work"
)
_KEYS = (
    *("segments", "device", "address", "total_size", "blocks", "requested_size", "state"),
    *("device_traces", "action", "addr", "size", "stream"),
)
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_KNOWN = {"alloc", "free_requested", "free_completed", "oom", "snapshot", *_RESERVES}

Entry = dict[str, Any]


def recognises(source: Source) -> bool:
    """Any pickle. Protocols 0 and 1 have no mark, so they show by how they start."""
    return bool(
        re.match(rb"\x80[\x02-\x05]|\([dl]p\d+\n|[}\]]q[\0\1]|c[\w.]+\n[\w.]+\n[(pq]", source.head)
    )


def read(source: Source) -> Trace:
    snapshot = _unpickle(source)
    if isinstance(snapshot, list):
        snapshot = {"segments": snapshot}
    if not isinstance(snapshot, dict) or not snapshot.keys() & {"segments", "device_traces"}:
        raise TraceError(f"is a pickle, but not a memory snapshot; {_REMEDY}")
    segments = _entries(snapshot.get("segments"))
    traces = snapshot.get("device_traces") or []
    if not isinstance(traces, list):
        raise TraceError(f"its device_traces is not a list; {_REMEDY}")
    histories = {device: _entries(trace) for device, trace in enumerate(traces) if trace}
    live = _live_blocks(segments)

    actions = Counter(str(e.get("action")) for history in histories.values() for e in history)
    if not actions["alloc"]:
        dropped = counted({"entries dropped from a history with no allocation": actions.total()})
        return from_calls(FORMAT, as_calls(live), 0, (_NO_HISTORY.format(len(live)), *dropped))

    calls = [call for device, history in histories.items() for call in _calls(device, history)]
    # Undoing the history leaves the live blocks that it never touches, and those whose first
    # entry is a free, which the pairing finds.
    last_frees = {(device, address): frees for frees, address, _, device, *_ in calls}
    earlier = [block for block in live if (block[3], block[1]) not in last_frees]
    warnings = counted(
        {
            "blocks live before recording, recovered from the segments": len(earlier),
            "failed allocations dropped": actions["oom"],
            "entries of an unknown kind dropped": sum(actions[a] for a in actions.keys() - _KNOWN),
            "blocks allocated after the history ends, dropped": sum(
                last_frees.get((device, address), False)
                for _, address, _, device, *_ in _live_blocks(segments, "active_allocated")
            ),
        }
    )
    trace = from_calls(FORMAT, as_calls(earlier + calls), len(earlier), warnings)
    return replace(trace, reserved_bytes=_peak_reserved(trace, segments, histories))


def _unpickle(source: Source) -> Any:
    limits.check(source.size, limits.PICKLE_BYTES, "bytes in a pickle")
    # Zipped, a bomb is tiny, so the size on disk bounds the allowance too.
    size = min(source.size, 16 * source.path.stat().st_size)
    memory_bytes = limits.PICKLE_BASE_MEMORY + limits.PICKLE_MEMORY_RATIO * size
    cpu_seconds = limits.PICKLE_BASE_SECONDS + size // limits.PICKLE_BYTES_PER_SECOND
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("unpickler.py"))]
    arguments = [str(source.content), str(memory_bytes), str(cpu_seconds), *_KEYS]
    done = subprocess.run(program + arguments, capture_output=True, check=False)
    if done.returncode < 0:
        raise TraceError(f"is a pickle past the limits on nesting, time or memory; {_REMEDY}")
    if done.returncode:
        raise TraceError(f"{done.stderr.decode(errors='replace').strip()}; {_REMEDY}")
    return json.loads(done.stdout)


def _entries(value: Any) -> list[Entry]:
    value = value or []
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise TraceError(f"is a pickle, but isn't laid out as a memory snapshot; {_REMEDY}")
    return value


def _number(entry: Entry, key: str, default: int | None = None) -> int:
    value = entry.get(key, default)
    if not isinstance(value, int):
        raise TraceError(f"has an entry with no whole number for {key!r}; {_REMEDY}")
    return value


def _live_blocks(segments: list[Entry], state: str = "active") -> list[Call]:
    live = []
    for segment in segments:
        device, stream = _number(segment, "device", 0), _number(segment, "stream", 0)
        address = _number(segment, "address")
        for block in _entries(segment.get("blocks")):
            address = _number(block, "address", address)  # older blocks just follow each other
            size = _number(block, "size")
            if str(block.get("state")).startswith(state):
                requested = _number(block, "requested_size", size) or size
                live.append((False, address, requested, device, stream, 0))
            address += size
    return live


def _calls(device: int, history: list[Entry]) -> list[Call]:
    """A free counts when it completes, since only then can its block be reused."""
    calls = []
    completed: set[int] = set()
    for entry in reversed(history):
        action = entry.get("action")
        if action not in ("alloc", "free_requested", "free_completed"):
            continue
        address = _number(entry, "addr")
        if action != "free_requested" or address not in completed:
            size, stream = _number(entry, "size"), _number(entry, "stream", 0)
            calls.append((action != "alloc", address, size, device, stream, 0))
        if action == "free_completed":
            completed.add(address)
        else:
            completed.discard(address)
    return calls[::-1]


def _peak_reserved(
    trace: Trace, segments: list[Entry], histories: dict[int, list[Entry]]
) -> int | None:
    """Undoes the allocator's own calls from what it held at the end. None if they don't add up."""
    if not trace.peaks:
        return None
    device = trace.busiest_device
    held = sum(_number(s, "total_size", 0) for s in segments if s.get("device", 0) == device)
    undone = (
        -sign * _number(entry, "size")
        for entry in reversed(histories.get(device, []))
        if (sign := _RESERVES.get(str(entry.get("action"))))
    )
    reserved = list(accumulate(undone, initial=held))
    return max(reserved) if min(reserved) >= 0 and max(reserved) >= trace.peak_bytes else None
