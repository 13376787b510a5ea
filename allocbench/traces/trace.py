"""The Trace: what a program allocates and frees, in order."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocbench.errors import Refusal
from allocbench.traces.tables import FAILURE, NEVER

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
    allocator: str | None = None
    """The spec of the allocator that the program ran on, where the file tells."""
    pools: NDArray[np.uint16] | None = None
    """For each block, the private pool of the CUDA graph that it belongs to, or 0."""
    trims: NDArray[np.void] | None = None
    """Each `TRIM`, in order. This and the next two are None if there is none."""
    failures: NDArray[np.void] | None = None
    """Each `FAILURE`, in order."""
    segments: NDArray[np.void] | None = None
    """Each `SEGMENT` of the recorded allocator."""
    addresses: NDArray[np.uint64] | None = None
    """Where the recorded allocator put each block."""
    extents: NDArray[np.int64] | None = None
    """The bytes that each block took there, or 0 where the file doesn't tell."""
    sites: NDArray[np.uint16] | None = None
    """For each block, the code that allocated it: an index into `site_names`, or 0 for none."""
    site_names: tuple[str, ...] = ()
    awaited_frees: int = 0
    """How many frees had to wait for another stream. Their blocks count as live until then."""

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
    def lifetimes(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each block, the index of the event that allocates it, and that frees it or NEVER."""
        frees = self.events["frees"]
        freed = np.full(len(self.sizes), NEVER)
        freed[self.events["block"][frees]] = np.flatnonzero(frees)
        return np.flatnonzero(~frees), freed

    def live_blocks(self, place: int, device: int) -> NDArray[np.intp]:
        """The blocks that are live on a device after that many events."""
        born, freed = self.lifetimes
        return np.flatnonzero((born < place) & (freed >= place) & (self.devices == device))

    @cached_property
    def live_at_failures(self) -> NDArray[np.int64]:
        """The requested bytes that were live on its device when each request failed."""
        failures = np.empty(0, FAILURE) if self.failures is None else self.failures
        live = np.zeros(len(failures), np.int64)
        for device in np.unique(failures["device"]):
            own = failures["device"] == device
            live[own] = np.append(0, self.live_bytes(device))[failures["place"][own]]
        return live

    @property
    def needed_bytes(self) -> int:
        """The peak, had the failed requests been served too."""
        if self.failures is None:
            return self.peak_bytes
        return max(self.peak_bytes, int((self.live_at_failures + self.failures["size"]).max()))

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
        return self.sizes[self.live_blocks(int(self.live_bytes(device).argmax()) + 1, device)]

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for traces that make the same calls."""
        parts: list[NDArray[Any]] = [self.sizes, self.devices, self.events]
        parts.append(np.array(self.default_streams, np.uint16))
        parts += [each for each in (self.idle, self.pools, self.trims) if each is not None]
        if self.failures is not None:
            parts += [self.failures[name] for name in ("place", "device", "stream", "size")]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:12]
