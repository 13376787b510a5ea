"""Reads what `launch/hooks` wrote in one Python process. `stem` starts the paths of its files."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.formats import rmm_log, torch_snapshot
from allocbench.traces.pairing import CALL, PACED_CALL, from_calls
from allocbench.traces.source import opened
from allocbench.traces.trace import Trace

Remark = Callable[[str], None]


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


def _torch(stem: Path, began: float, most_calls: int, remark: Remark) -> Trace | None:
    if not (paths := _files(stem, "torch")):
        return None
    with opened(paths[0]) as source:
        trace = torch_snapshot.read(source)
    limits.check(len(trace.events), most_calls, "calls that the trace still had room for")
    if trace.preexisting:
        remark("PyTorch's history has lost its start, as it keeps only the last 2 million entries")
    return trace


def _cupy(stem: Path, began: float, most_calls: int, remark: Remark) -> Trace | None:
    if not (paths := _files(stem, "cupy")):
        return None
    whole = min(paths[0].stat().st_size // PACED_CALL.itemsize, most_calls + 1)
    calls = _fitted(np.fromfile(paths[0], PACED_CALL, whole), most_calls, remark)
    trace = from_calls("cupy", calls)
    lines = (line for path in _files(stem, "reserved") for line in path.read_text().splitlines())
    sizes = [line.split() for line in lines]
    held = [int(each[-1]) for each in sizes if trace.peaks and each[0] == str(trace.busiest_device)]
    if max(held, default=-1) < trace.peak_bytes:  # then another allocator served some blocks
        return trace
    return replace(trace, allocator="cupy-pool", reserved_bytes=max(held))


def _rmm(stem: Path, began: float, most_calls: int, remark: Remark) -> Trace | None:
    logs: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(_files(stem, "rmm.*.csv"), key=lambda log: int(log.name.split(".")[2])):
        logs[path.name.split(".")[3]].append(path)
    parts, warnings = [np.empty(0, CALL)], list[str]()
    for device, paths in logs.items():
        merged = stem.with_name(f"merged-{device}.dev{device}.csv")
        if _merge(paths, merged, began, min(most_calls + 1, limits.CALLS)):
            with opened(merged) as source:
                calls, dropped = rmm_log.read_calls(source)
            parts.append(calls)
            warnings += dropped
        merged.unlink()
    return from_calls("rmm", _fitted(np.concatenate(parts), most_calls, remark), 0, tuple(warnings))


def _fitted(calls: NDArray[np.void], most_calls: int, remark: Remark) -> NDArray[np.void]:
    """Cuts calls down to what a trace can hold. A service may start a thread for each request."""
    if len(calls) >= most_calls:
        remark(f"only the first {most_calls:,} calls fit in the trace")
    for name in ("thread", "stream"):
        distinct, numbers = np.unique(calls[name], return_inverse=True)
        if len(distinct) > limits.IDS // 2:
            calls[name] = distinct[numbers % (limits.IDS // 2)]
            remark(f"there were {len(distinct):,} {name}s, so some share a number in the trace")
    return calls[:most_calls]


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
