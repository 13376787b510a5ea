"""How much of a recorded run went into the driver's allocator, and so whether another can help."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import format_size
from allocbench.text.document import Document, Heading, Table
from allocbench.text.units import figure
from allocbench.traces.driver_calls import Kind
from allocbench.traces.trace import Trace

FELT_SHARE = 0.02  # a smaller gain drowns in the spread between two runs
_SERVED = ("plain", "pitched")


def describe(trace: Trace) -> dict[str, Any] | None:
    """Returns `inspect`'s `driver_time`, or None if the file has no times of calls."""
    calls = trace.driver_calls
    if calls is None or not len(calls) or not trace.run_seconds:
        return None
    ends, seconds = calls["start_ns"] + calls["nanoseconds"], _seconds_inside(calls)
    active = max(float(ends.max() - calls["start_ns"].min()), 1) / 1e9
    return {
        "run_seconds": trace.run_seconds,
        "seconds": seconds,
        "share": seconds / trace.run_seconds,
        "active_seconds": active,
        "active_share": seconds / active,
        "threads": len(np.unique(calls["thread"])),
        "kinds": [
            _of_kind(Kind(each), calls[calls["kind"] == each]) for each in np.unique(calls["kind"])
        ],
    }


def _seconds_inside(calls: NDArray[np.void]) -> float:
    """Returns the time during which at least one thread was in a call."""
    calls = calls[np.argsort(calls["start_ns"])]
    ends = np.maximum.accumulate(calls["start_ns"] + calls["nanoseconds"])
    starts = np.maximum(calls["start_ns"], np.concatenate([[0], ends[:-1]]))
    return float((ends - starts).sum()) / 1e9


def _of_kind(kind: Kind, calls: NDArray[np.void]) -> dict[str, Any]:
    frees = calls["frees"] != 0
    return {
        "kind": kind.label,
        "allocations": int(((calls["size"] > 0) & ~frees).sum()),
        "peak_bytes": max(0, int(np.cumsum(np.where(frees, -calls["size"], calls["size"])).max())),
        "allocating_seconds": float(calls["nanoseconds"][~frees].sum()) / 1e9,
        "freeing_seconds": float(calls["nanoseconds"][frees].sum()) / 1e9,
        "longest_seconds": float(calls["nanoseconds"].max()) / 1e9,
    }


def share_sentence(found: dict[str, Any]) -> str:
    return (
        f"Allocating and freeing in the driver took {figure(found['seconds'], 'seconds')}: "
        f"{found['share']:.1%} of the run's {figure(found['run_seconds'], 'seconds')}, and "
        f"{found['active_share']:.1%} of the time from the first such call to the last."
    )


def document(found: dict[str, Any] | None) -> Document:
    if not found:
        return []
    times = ("allocating_seconds", "freeing_seconds", "longest_seconds")
    lines = [
        [each["kind"], f"{each['allocations']:,}", format_size(each["peak_bytes"])]
        + [figure(each[key], "seconds") for key in times]
        for each in found["kinds"]
    ]
    advice = (
        "Another allocator can save at most that, and `allocbench trial` measures what each does."
        if found["share"] >= FELT_SHARE
        else "So no allocator will make the run noticeably shorter, but one may end a stutter."
    )
    waits = any(each["kind"] in _SERVED and each["freeing_seconds"] for each in found["kinds"])
    note = " The time of a plain free includes its wait for the GPU's work." * waits
    headings = [
        "memory",
        "allocations",
        "peak, all devices",
        "allocating",
        "freeing",
        "longest call",
    ]
    return [
        Heading("Time in the driver"),
        f"{share_sentence(found)} {advice}{note}",
        Table(headings, lines, (1, 2, 3, 4, 5)),
        "Under a pool, the driver sees only that pool growing.",
    ]
