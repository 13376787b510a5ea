"""A lane is a device as one suite uses it. `--devices 0,0` gives two lanes on one GPU."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from allocators import cuda
from allocators.errors import Unsupported
from allocators.sizes import MiB
from allocbench.measure import kernels

PAGE_BYTES = 2 * MiB
SCRATCH_BYTES = PAGE_BYTES  # a whole page, which no block under test can then share
_DISABLE_TIMING = 2


@dataclass(frozen=True)
class Stream:
    lane: Lane
    handle: int

    def wait(self) -> None:
        if self.lane.gpu:
            self.lane.gpu.call("cuStreamSynchronize", self.handle)


class Lane:
    """A device's streams, kernels and scratch memory. With no GPU, the streams are placeholders."""

    def __init__(self, gpu: cuda.Device | None, cpus: frozenset[int] = frozenset()) -> None:
        self.gpu = gpu
        self.kernels: dict[str, int] = {}
        self._cpus = cpus
        self._streams: list[Stream] = []

    @property
    def device(self) -> cuda.Device:
        if self.gpu is None:
            raise Unsupported("needs a GPU")
        return self.gpu

    def load(self, module: str, cubins: Mapping[tuple[str, str], bytes]) -> None:
        cubin = cubins[module, kernels.architecture(self.device)]
        self.kernels |= kernels.load(self.device, module, cubin)

    def streams(self, count: int) -> list[Stream]:
        while len(self._streams) < count:
            self._streams.append(Stream(self, self.gpu.create_stream() if self.gpu else 0))
        return self._streams[:count]

    @property
    def stream(self) -> Stream:
        return self.streams(1)[0]

    def event(self, timing: bool = False) -> int:
        return int(self.device.call("cuEventCreate", 0 if timing else _DISABLE_TIMING))

    def seconds_between(self, start: int, end: int) -> float:
        """Returns the time between two timing events that are done."""
        return float(self.device.call("cuEventElapsedTime", start, end)) / 1e3

    @cached_property
    def scratch(self) -> int:
        return int(self.device.call("cuMemAlloc", SCRATCH_BYTES))

    def bind(self) -> None:
        """Keeps this thread, and so the memory that it touches first, on the GPU's NUMA node."""
        if self._cpus:
            os.sched_setaffinity(0, self._cpus)

    @contextmanager
    def nearby(self) -> Iterator[None]:
        before = os.sched_getaffinity(0)
        self.bind()
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)
