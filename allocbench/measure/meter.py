"""Memory as it is seen from outside an allocator, the same way for all."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from allocators import Memory
from allocators.backends.pageable import trim_heap
from allocators.sizes import MiB
from allocbench.measure.lane import Lane

SOURCES = "device bytes from cuMemGetInfo, host bytes from the process's resident set"


class Held(NamedTuple):
    device: int
    host: int

    @property
    def total(self) -> int:
        return self.device + self.host


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Meter:
    """Counts the bytes that have been taken since it was made.

    Host bytes are counted, to the nearest MiB, for allocators whose blocks live on the host. Device
    bytes are summed over the devices. A GPU that shares the CPU's memory makes its free figure move
    with everything else on the host, so there the meter is not `reliable`. Nor is it once it has
    read under half of `live_bytes`, which is for memory that the resident set may not show.
    """

    def __init__(
        self, lanes: Sequence[Lane], memory: Memory, live_bytes: Callable[[], int] = int
    ) -> None:
        self._devices = list({lane.gpu.index: lane.gpu for lane in lanes if lane.gpu}.values())
        self.on_host = memory.on_host
        self._live_bytes = live_bytes
        is_shared = any(device.attribute("INTEGRATED") for device in self._devices)
        self.flaw = "this GPU shares its memory with the CPU" if is_shared else None
        if self.on_host:
            trim_heap()  # pages that `malloc` has kept would be handed out unseen
        self._free, self._resident = self._free_bytes(), resident_bytes()
        self.peak = Held(0, 0)

    @property
    def reliable(self) -> bool:
        return self.flaw is None

    def _free_bytes(self) -> int:
        return sum(device.free_bytes() for device in self._devices)

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """Leaves out the host memory that is taken inside, such as the harness's own arrays."""
        before = resident_bytes()
        yield
        if self.on_host:
            trim_heap()
        self._resident += resident_bytes() - before

    def read(self) -> Held:
        host = round((resident_bytes() - self._resident) / MiB) * MiB if self.on_host else 0
        held = Held(max(0, self._free - self._free_bytes()), max(0, host))
        if held.total + MiB < self._live_bytes() / 2:
            self.flaw = self.flaw or "the resident set doesn't show this memory"
        self.peak = max(self.peak, held, key=lambda each: each.total)
        return held
