"""The Trace: what a program allocates and frees, in order."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocbench.errors import Refusal

EVENT = np.dtype([("block", "<u4"), ("stream", "<u2"), ("thread", "<u2"), ("frees", "?")])
"""One call. Streams and threads are numbered from 0, and a stream belongs to one device."""


class TraceError(Refusal, ValueError):
    """A file that can't be read as a trace. The message names the cause."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Blocks, and the calls that allocate and free them.

    Blocks are numbered in the order of their allocation, and each has at least one byte. A block
    is allocated once and freed at most once. A model is a trace that frees nothing.
    """

    format: str
    sizes: NDArray[np.int64]
    devices: NDArray[np.uint16]
    """The device of each block, as the source numbers it."""
    events: NDArray[np.void]
    preexisting: int = 0
    """How many leading blocks were live before recording began."""
    warnings: tuple[str, ...] = ()
    """Everything that was dropped, guessed or repaired, with counts."""
    reserved_bytes: int | None = None
    """The most that the recorded allocator held on the busiest device, where the file tells."""
    default_streams: tuple[int, ...] = ()
    """The streams that were their device's default one."""
    idle: NDArray[np.bool_] | None = None
    """For each block, whether its stream had no work left when it was allocated, if recorded."""
    driver_calls: NDArray[np.void] | None = None
    """Each `DRIVER_CALL` of all the recorded processes, those for pinned memory too."""
    run_seconds: float | None = None
    """How long the recorded command ran."""

    @classmethod
    def of_model(cls, format: str, sizes: ArrayLike, warnings: tuple[str, ...] = ()) -> Self:
        """Allocates each tensor in turn, on one device and stream."""
        nbytes = np.asarray(sizes, dtype=np.int64)
        events = np.zeros(len(nbytes), EVENT)
        events["block"] = np.arange(len(nbytes))
        return cls(format, nbytes, np.zeros(len(nbytes), np.uint16), events, warnings=warnings)

    @property
    def allocations(self) -> int:
        return len(self.sizes) - self.preexisting

    def live_bytes(self, device: int) -> NDArray[np.int64]:
        """The requested bytes that are live on a device after each event."""
        blocks = self.events["block"]
        change = np.where(self.events["frees"], -self.sizes[blocks], self.sizes[blocks])
        return np.cumsum(np.where(self.devices[blocks] == device, change, 0))

    @cached_property
    def peaks(self) -> dict[int, int]:
        """The most requested bytes live at once, by device."""
        return {int(d): int(self.live_bytes(d).max()) for d in np.unique(self.devices)}

    @property
    def peak_bytes(self) -> int:
        return max(self.peaks.values(), default=0)

    @property
    def busiest_device(self) -> int:
        return max(self.peaks, key=self.peaks.__getitem__)

    def sizes_at_peak(self) -> NDArray[np.int64]:
        """The blocks live at the busiest device's peak. For a model, its tensors."""
        device = self.busiest_device
        before = self.events[: self.live_bytes(device).argmax() + 1]
        calls = np.bincount(before["block"], minlength=len(self.sizes))
        return self.sizes.compress((calls == 1) & (self.devices == device))

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for traces that make the same calls."""
        parts: list[NDArray[Any]] = [self.sizes, self.devices, self.events]
        parts.append(np.array(self.default_streams, np.uint16))
        parts += [] if self.idle is None else [self.idle]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:12]
