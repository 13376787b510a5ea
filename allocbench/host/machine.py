"""The machine that is measured: its drivers, its GPUs, and the right to use them alone."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import metadata
from itertools import permutations
from pathlib import Path
from typing import Any

from allocators.sizes import MiB, format_size
from allocbench.errors import Refusal
from allocbench.host import driver_queries, exclusive, nvml, probes, system
from allocbench.host.driver_queries import Gpu, Library
from allocbench.host.forks import LIBRARY, Forks, Task
from allocbench.host.keeper import kept_open
from allocbench.measure import meter
from allocbench.measure.timing import REFERENCE_VERSION
from allocbench.measure.worker import WorkerConfig
from allocbench.store.run import SAME_DEVICE

SYSTEM_DRIVER = "system"
NO_PEER_ACCESS = "none"
LINK_KINDS = ("nvlink", "pcie", "cross-numa", "peer", NO_PEER_ACCESS, "nvlink-rank1", "peer-rank1")
_PROBE_SECONDS = 20
_MEMORY_DRIFT = 64 * MiB  # less than any context takes


@dataclass
class Driver:
    forks: Forks
    library: Library | None
    """None on a host with no NVIDIA driver."""


def driver_folder(name: str) -> Path | None:
    if name == SYSTEM_DRIVER:
        return None
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise Refusal(
            f"--driver {name} is not a folder; name one that holds {LIBRARY}, or 'system'"
        )
    if not (folder / LIBRARY).exists():
        raise Refusal(f"--driver {name} holds no {LIBRARY}")
    return folder.resolve()


def _ask(forks: Forks, task: Task, seconds: float) -> Any:
    outcome = forks.run(task, seconds)
    if not outcome.results:
        where = f"--driver {forks.folder}" if forks.folder else "the NVIDIA driver"
        raise Refusal(f"{where} failed to start: {outcome.failure}")
    if isinstance(outcome.results[0], Refusal):
        raise outcome.results[0]
    return outcome.results[0]


class Host:
    def __init__(self, drivers: list[Driver], devices: Sequence[int] | None, patience: float):
        self.drivers, self._patience = drivers, patience
        visible = drivers[0].library.gpus if drivers[0].library else []
        for index in devices or ():
            if index >= len(visible):
                nearest = f"did you mean {len(visible) - 1}?" if visible else "this host has no GPU"
                raise Refusal(f"unknown device {index}; {nearest}")
        self.devices = tuple(devices or range(len(visible)))
        """One for each lane."""
        self.gpus: dict[int, Gpu] = {index: visible[index] for index in self.devices}
        self._first_free: dict[tuple[int, int], int] = {}

    @classmethod
    @contextmanager
    def open(
        cls, drivers: Sequence[str], devices: Sequence[int] | None, patience: float | None = None
    ) -> Iterator[Host]:
        """Finds out what is there, without making a context on any GPU."""
        if platform.system() != "Linux":
            raise Refusal("measuring needs Linux")
        folders = [driver_folder(name) for name in drivers or [SYSTEM_DRIVER]]
        seconds = max(patience or 60, 5)
        with ExitStack() as stack:
            all_forks = [stack.enter_context(closing(Forks(folder))) for folder in folders]
            found = [
                Driver(forks, _ask(forks, partial(driver_queries.identify, forks.folder), seconds))
                for forks in all_forks
            ]
            if drivers and not all(driver.library for driver in found):
                raise Refusal(f"--driver {SYSTEM_DRIVER}: no NVIDIA driver is installed")
            seen = {tuple(gpu.uuid for gpu in d.library.gpus) for d in found if d.library}
            if len(seen) > 1:
                raise Refusal("the drivers don't see the same GPUs, so they can't be compared")
            yield cls(found, devices, seconds)

    @contextmanager
    def claim(self, allow_busy: bool) -> Iterator[str | None]:
        """Locks the GPUs. Gives the reason why the run is disturbed, if it is."""
        with ExitStack() as stack:
            for gpu in self.gpus.values():
                stack.enter_context(exclusive.locked(gpu.uuid, f"GPU {gpu.index}"))
            busy = next(filter(None, map(exclusive.other_work, self.gpus.values())), None)
            if busy and not allow_busy:
                raise exclusive.Busy(f"{busy}; wait for it, or pass --allow-busy")
            if library := self.drivers[0].library:
                stack.enter_context(kept_open(library.path, self._patience))
            yield busy

    @property
    def can_see_processes(self) -> bool:
        return all(nvml.computing_processes(gpu.uuid) is not None for gpu in self.gpus.values())

    def disturbance(self, driver: Driver, free_bytes: dict[int, int]) -> str | None:
        """Looks for another process after a sample, by NVML and by the memory the worker found."""
        for index, free in free_bytes.items():
            first = self._first_free.setdefault((id(driver), index), free)
            if abs(free - first) > _MEMORY_DRIFT and not self.gpus[index].integrated:
                moved = format_size(abs(free - first))
                return f"another process moved the free memory of GPU {index} by {moved}"
        return next(filter(None, map(exclusive.other_processes, self.gpus.values())), None)

    @cached_property
    def free_bytes(self) -> dict[int, int]:
        """By device, under the driver that leaves least."""
        if not self.gpus:
            return {}
        task = partial(driver_queries.free_bytes, list(self.gpus))
        answers = [_ask(driver.forks, task, self._patience) for driver in self.drivers]
        return {index: min(answer[index] for answer in answers) for index in self.gpus}

    def site(self, modules: Iterable[str]) -> WorkerConfig:
        wanted = {(name, gpu.architecture) for name in modules for gpu in self.gpus.values()}
        task = partial(driver_queries.compile_all, sorted(wanted))
        cpus = {index: system.cpus_near(gpu.pci_address) for index, gpu in self.gpus.items()}
        return WorkerConfig(cpus, _ask(self.drivers[0].forks, task, 120) if wanted else {})

    def probe(self, driver: Driver, site: WorkerConfig) -> dict[str, dict[str, str]]:
        seconds = min(self._patience, _PROBE_SECONDS)
        return probes.run_probes(driver.forks, self.devices, site, seconds) if self.devices else {}

    @cached_property
    def links(self) -> dict[tuple[int, int], str]:
        """The kind of link from each lane to each other lane."""
        gpus = [self.gpus[index] for index in self.devices]
        return {(a, b): _link(gpus[a], gpus[b]) for a, b in permutations(range(len(gpus)), 2)}

    def environment(self, driver: Driver) -> dict[str, Any]:
        return {
            "allocbench": metadata.version("allocbench"),
            "code": system.code_digest(),
            "reference": REFERENCE_VERSION,
            "python": platform.python_version(),
            "libraries": system.libraries(),
            "libc": " ".join(platform.libc_ver()),
            "kernel": platform.release(),
            "cpu": system.cpu_model(),
            "cuda": driver.library and driver.library.cuda_version,
            "driver_library": driver.library and driver.library.path,
            "memory_source": meter.SOURCES,
            "devices": list(self.devices),
            "gpus": [
                {key: getattr(gpu, key) for key in ("index", "name", "total_bytes", "architecture")}
                | {"numa_node": system.numa_node(gpu.pci_address)}
                for gpu in self.gpus.values()
            ],
            "links": {f"{a}>{b}": kind for (a, b), kind in self.links.items()},
        }


def _link(source: Gpu, target: Gpu) -> str:
    if source.index == target.index:
        return SAME_DEVICE
    if target.index not in source.peer_ranks:
        return NO_PEER_ACCESS
    nvlink = nvml.joined_by_nvlink(source.uuid, target.uuid)
    near = system.numa_node(source.pci_address) == system.numa_node(target.pci_address)
    kind = "peer" if nvlink is None else "nvlink" if nvlink else "pcie" if near else "cross-numa"
    slower = source.peer_ranks[target.index] - min(source.peer_ranks.values())
    return f"{kind}-rank{slower}" if slower and kind in ("peer", "nvlink") else kind
