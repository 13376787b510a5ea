"""What a trace may record beside its calls. A place is the number of events before it."""

import numpy as np

from allocators.sizes import MiB, round_up

UNKNOWN = -1
BEFORE, NEVER = -1, 1 << 62
"""The places before the recording, and after it."""

NO_STREAM = (1 << 16) - 1
"""The stream of a segment that no recorded call uses."""

TRIM = np.dtype([("place", "<i8"), ("device", "<u2"), ("pool", "<u2"), ("retry", "u1")])
"""The cache of a pool was emptied. A graph's pool is emptied only once the graph is gone. A `retry`
was the recorded allocator's answer to a lack of memory, which another might not have met."""

FAILURE = np.dtype(
    [
        ("place", "<i8"),
        ("device", "<u2"),
        ("stream", "<u2"),
        ("site", "<u2"),
        ("size", "<i8"),
        ("reserved", "<i8"),
        ("device_free", "<i8"),
    ]
)
"""A request that failed. What the allocator held and what the device had free may be UNKNOWN."""

SEGMENT = np.dtype(
    [
        ("first", "<i8"),
        ("last", "<i8"),
        ("device", "<u2"),
        ("stream", "<u2"),
        ("pool", "<u2"),
        ("address", "<u8"),
        ("size", "<i8"),
    ]
)
"""Memory that the recorded allocator took at the place `first`, and gave back at `last`. Pieces of
one expandable segment touch each other."""

PLACES = {"trims": ("place",), "failures": ("place",), "segments": ("first", "last")}
"""The Trace's tables that have a device and places, with the columns of those."""
PER_BLOCK = ("sizes", "devices", "idle", "pools", "addresses", "extents", "sites")
"""The Trace's arrays that have a value for each block."""

DRIVER_SLACK_BYTES = 32 * MiB
"""The driver may refuse a request although it reports this much more as free."""


def most_taken_for(nbytes: int) -> int:
    """The most that PyTorch asks of the driver for a request, under any of its kinds of segment."""
    return round_up(nbytes, 20 * MiB if nbytes > MiB else 2 * MiB)


def met_own_cap(failure: np.void) -> bool:
    """Whether the device had room for a failed request, so that the limit was the process's own."""
    return bool(failure["device_free"] >= most_taken_for(int(failure["size"])) + DRIVER_SLACK_BYTES)
