"""The calls that a recorded program made to the driver, with the time that each took."""

from enum import IntEnum

import numpy as np


class Kind(IntEnum):
    """How the memory was asked for. `launch/front/log.h` has the same numbers."""

    PLAIN = 0
    PITCHED = 1
    STREAM_ORDERED = 2
    MAPPED = 3
    MANAGED = 4
    PINNED = 5
    ARRAY = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


DRIVER_CALL = np.dtype(
    [
        ("kind", "u1"),
        ("frees", "u1"),
        ("device", "<u2"),
        ("stream", "<u2"),
        ("thread", "<u2"),
        ("size", "<i8"),
        ("start_ns", "<i8"),
        ("nanoseconds", "<i8"),
    ]
)
"""One call, from the start of the run. `size` is 0 if it took or gave back no memory itself, as
when it failed or only mapped some. Streams and threads are numbered over all processes."""
