"""Makes one Trace from the files that the recorder left: `PID.torch`, `PID.cupy`, `PID.problems`
and `PID.rmm.DEVICE.SERIAL.*`."""

import heapq
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import time
from pathlib import Path

import numpy as np

from allocators.sizes import format_size
from allocbench.text.plain import printable
from allocbench.traces.formats import rmm_log, torch_snapshot
from allocbench.traces.pairing import CALL, PACED_CALL, from_calls
from allocbench.traces.source import opened
from allocbench.traces.trace import Trace, TraceError


def gather(folder: Path, began: time) -> Trace:
    """Each library of each process has an allocator of its own. The largest is the one kept."""
    problems = [
        line for path in folder.glob("*.problems") for line in path.read_text("utf-8").splitlines()
    ]
    problems = sorted({printable(line)[:300] for line in problems})
    found = [(name, trace) for name, trace in _traces(folder, began) if trace.allocations]
    if not found:
        cause = "; ".join(problems) or (
            "the program made no GPU allocations through PyTorch, CuPy or RMM, was killed before "
            "they were saved, or ignores PYTHONPATH (python -E, -I or -S)"
        )
        raise TraceError(f"no trace was written: {cause}")
    (_, kept), *others = sorted(found, key=lambda each: -each[1].peak_bytes)
    left_out = [
        f"left out {name}, which has its own allocator and a peak of {format_size(each.peak_bytes)}"
        for name, each in others
    ]
    return replace(kept, warnings=(*kept.warnings, *problems, *left_out))


def _traces(folder: Path, began: time) -> Iterator[tuple[str, Trace]]:
    for path in folder.glob("*.torch"):
        with opened(path) as source:
            trace = torch_snapshot.read(source)
        yield f"torch in process {path.stem}", trace
    for path in folder.glob("*.cupy"):
        calls = np.fromfile(path, PACED_CALL, path.stat().st_size // PACED_CALL.itemsize)
        yield f"cupy in process {path.stem}", from_calls("cupy", calls)

    logs: dict[str, dict[str, list[Path]]] = {}
    for path in sorted(folder.glob("*.rmm.*.csv"), key=lambda log: int(log.name.split(".")[3])):
        pid, _, device, *_ = path.name.split(".")
        logs.setdefault(pid, {}).setdefault(device, []).append(path)
    for pid, devices in logs.items():
        parts, warnings = [np.empty(0, CALL)], list[str]()
        for device, paths in devices.items():
            if _merge(paths, merged := folder / f"{pid}-{device}.dev{device}.csv", began):
                with opened(merged) as source:
                    calls, dropped = rmm_log.read_calls(source)
                parts.append(calls)
                warnings += dropped
        yield f"rmm in process {pid}", from_calls("rmm", np.concatenate(parts), 0, tuple(warnings))


def _merge(logs: list[Path], target: Path, began: time) -> bool:
    """A block is freed through the resource that gave it, which may have been replaced since, so a
    device's logs are merged by time. Returns whether they have any row."""
    start = began.strftime("%H:%M:%S").encode()

    def when(row: bytes) -> tuple[bool, bytes]:
        clock = row.split(b",")[1]
        return clock < start, clock  # which wraps at midnight

    with ExitStack() as stack, target.open("wb") as merged:
        rows = [
            (row for row in stack.enter_context(log.open("rb")) if _is_whole_row(row))
            for log in logs
        ]
        merged.writelines(heapq.merge(*rows, key=when))
        return merged.tell() > 0


def _is_whole_row(line: bytes) -> bool:
    return line[:1].isdigit() and line.endswith(b"\n") and b"," in line
