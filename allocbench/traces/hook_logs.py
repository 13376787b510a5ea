"""Reads what `launch/hooks` wrote in one Python process. `stem` starts the paths of its files."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.formats import rmm_log, torch_snapshot
from allocbench.traces.pairing import CALL, PACED_CALL, from_calls
from allocbench.traces.source import opened
from allocbench.traces.trace import Trace

Remark = Callable[[str], None]


class Room(NamedTuple):
    """How much of a trace one allocator's log may fill."""

    calls: int
    ids: int
    """Of streams, and of threads. A service may make one of each for every request."""

    def fitted(self, calls: NDArray[np.void], remark: Remark) -> NDArray[np.void]:
        if len(calls) > self.calls:
            remark(f"only the first {self.calls:,} calls fit in the trace")
        calls = calls[: self.calls]
        devices = len(np.unique(calls["device"])) or 1  # each has streams of its own
        for name, most in (("thread", self.ids), ("stream", max(1, self.ids // devices))):
            distinct, numbers = np.unique(calls[name], return_inverse=True)
            if len(distinct) > most:
                calls[name] = distinct[numbers % most]
                remark(f"there were {len(distinct):,} {name}s, so some share a number in the trace")
        return calls


def _files(stem: Path, pattern: str) -> list[Path]:
    return sorted(stem.parent.glob(f"{stem.name}.{pattern}"))


def problems(stem: Path) -> list[str]:
    texts = (path.read_text("utf-8", "replace") for path in _files(stem, "problems"))
    return [line for text in texts for line in text.splitlines()]


def is_unfinished(stem: Path, library: str) -> bool:
    """Says whether the hook's last save was never made."""
    return bool(_files(stem, f"{library}.open"))


def last_saved(stem: Path) -> float:
    paths = (path for pattern in ("torch", "cupy", "rmm.*.csv") for path in _files(stem, pattern))
    return max((path.stat().st_mtime for path in paths), default=0)


def _torch(stem: Path, began: float, room: Room, remark: Remark) -> Trace | None:
    if not (paths := _files(stem, "torch")):
        return None
    with opened(paths[0]) as source:
        trace = torch_snapshot.read(source)
    limits.check(len(trace.events), room.calls, "calls that the trace still had room for")
    if trace.preexisting:
        remark("PyTorch's history has lost its start, as it keeps only the last 2 million entries")
    return trace


def _cupy(stem: Path, began: float, room: Room, remark: Remark) -> Trace | None:
    if not (paths := _files(stem, "cupy")):
        return None
    whole = min(paths[0].stat().st_size // PACED_CALL.itemsize, room.calls + 1)
    calls = room.fitted(np.fromfile(paths[0], PACED_CALL, whole), remark)
    trace = from_calls("cupy", calls)
    lines = (line for path in _files(stem, "reserved") for line in path.read_text().splitlines())
    sizes = [line.split() for line in lines]
    held = [int(each[-1]) for each in sizes if trace.peaks and each[0] == str(trace.busiest_device)]
    if max(held, default=-1) < trace.peak_bytes:  # then another allocator served some blocks
        return trace
    return replace(trace, allocator="cupy-pool", reserved_bytes=max(held))


def _rmm(stem: Path, began: float, room: Room, remark: Remark) -> Trace | None:
    logs: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(_files(stem, "rmm.*.csv"), key=lambda log: int(log.name.split(".")[2])):
        logs[path.name.split(".")[3]].append(path)
    parts, warnings = [np.empty(0, CALL)], list[str]()
    for device, paths in logs.items():
        merged = stem.with_name(f"merged-{device}.dev{device}.csv")
        if _merge(paths, merged, began, min(room.calls + 1, limits.CALLS)):
            with opened(merged) as source:
                calls, dropped = rmm_log.read_calls(source)
            parts.append(calls)
            warnings += dropped
        merged.unlink()
    return from_calls("rmm", room.fitted(np.concatenate(parts), remark), 0, tuple(warnings))


def _merge(logs: list[Path], target: Path, began: float, most_rows: int) -> bool:
    """A block is freed through the resource that gave it, which may have been replaced since, so a
    device's logs are merged by time. Returns whether they have any row."""
    start = datetime.fromtimestamp(began).strftime("%H:%M:%S").encode()

    def when(row: bytes) -> tuple[bool, bytes]:
        clock = row.split(b",")[1]
        return clock < start, clock  # which wraps at midnight

    with ExitStack() as stack, target.open("wb") as merged:
        rows = [
            (row for row in stack.enter_context(log.open("rb")) if _is_whole_row(row))
            for log in logs
        ]
        merged.writelines(islice(heapq.merge(*rows, key=when), most_rows))
        return merged.tell() > 0


def _is_whole_row(line: bytes) -> bool:
    return line[:1].isdigit() and line.endswith(b"\n") and b"," in line


READERS = {"torch": _torch, "cupy": _cupy, "rmm": _rmm}
