"""The machine that is measured: the chosen drivers and GPUs."""

import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import metadata
from itertools import permutations
from typing import Any, Self

from allocators import Spec
from allocbench.errors import Refusal
from allocbench.host import driver_queries, exclusive, probes, system, watch
from allocbench.host.drivers import SYSTEM_DRIVER, Driver
from allocbench.host.environments import open_environment
from allocbench.host.links import link_kind
from allocbench.measure import meter
from allocbench.measure.timing import REFERENCE_VERSION
from allocbench.measure.worker import WorkerConfig

_PROBE_SECONDS = 20
_COMPILE_SECONDS = 120
_STORED_OF_A_GPU = ("index", "name", "uuid", "total_bytes", "architecture")


class Host:
    def __init__(
        self, drivers: list[Driver], devices: Sequence[int] | None, patience: float, own: Driver
    ) -> None:
        """`own` runs in this Python, which has the compiler that another environment may lack."""
        self.drivers, self._patience, self._own = drivers, patience, own
        self.environments = [d.forks.environment for d in drivers if d.forks.environment]
        """Each driver's, if they are not this Python."""
        visible = drivers[0].library.gpus if drivers[0].library else []
        for index in devices or ():
            if index not in range(len(visible)):
                nearest = f"did you mean {len(visible) - 1}?" if visible else "this host has no GPU"
                raise Refusal(f"unknown device {index}; {nearest}")
        self.devices = tuple(devices or range(len(visible)))
        """The device of each lane."""
        self.gpus = {index: visible[index] for index in self.devices}
        self.watch = watch.Watch(self.gpus)
        self._unbuilt: dict[str, str | None] = {}

    @classmethod
    @contextmanager
    def open(
        cls,
        drivers: Sequence[str],
        devices: Sequence[int] | None,
        patience: float | None = None,
        pythons: Sequence[str] = (),
    ) -> Iterator[Self]:
        """Finds out what is there, without making a context on any GPU. With `pythons`, the host's
        drivers are the first one, once in each of those environments."""
        if platform.system() != "Linux":
            raise Refusal("measuring needs Linux")
        seconds = max(patience or 60, 5)
        with ExitStack() as stack:
            names = drivers or [SYSTEM_DRIVER]
            found = [Driver(name, stack) for name in names]
            elsewhere = [Driver(names[0], stack, open_environment(p, stack)) for p in pythons]
            for each in found + elsewhere:
                each.library = each.ask(seconds, driver_queries.identify, each.forks.folder)
            if drivers and not all(driver.library for driver in found):
                raise Refusal(f"--driver {SYSTEM_DRIVER}: no NVIDIA driver is installed")
            libraries = [each.library for each in found + elsewhere]
            seen = {tuple(gpu.uuid for gpu in each.gpus) if each else () for each in libraries}
            if len(seen) > 1:
                raise Refusal("the sides don't see the same GPUs, so they can't be compared")
            yield cls(elsewhere or found, devices, seconds, own=found[0])

    @contextmanager
    def claim(self, allow_busy: bool, keep_open: bool = True) -> Iterator[str | None]:
        """Locks the GPUs and keeps the driver open. Yields what disturbs the run, if anything."""
        with ExitStack() as stack:
            for gpu in self.gpus.values():
                stack.enter_context(exclusive.locked(gpu.uuid, f"GPU {gpu.index}"))
            if (busy := self.watch.other_work()) and not allow_busy:
                raise exclusive.Busy(f"{busy}; wait for it, or pass --allow-busy")
            has_server = any(map(watch.under_mps, self.gpus.values()))  # which does the same
            if keep_open and not has_server:
                self.drivers[0].keep_open(self._patience, stack)
            yield busy

    @cached_property
    def free_bytes(self) -> dict[int, int]:
        """Each device's free memory, under the driver that leaves least."""
        question = (self._patience, driver_queries.free_bytes, list(self.gpus))
        answers = [driver.ask(*question) for driver in self.drivers if self.gpus]
        return {index: min(answer[index] for answer in answers) for index in self.gpus}

    def worker_config(self, modules: Iterable[str]) -> WorkerConfig:
        """Compiles those files of kernels, and finds the CPUs near each GPU."""
        wanted = {(name, gpu.architecture) for name in modules for gpu in self.gpus.values()}
        cpus = {index: system.cpus_near(gpu.pci_address) for index, gpu in self.gpus.items()}
        question = (_COMPILE_SECONDS, driver_queries.compile_all, sorted(wanted))
        return WorkerConfig(cpus, self._own.ask(*question) if wanted else {})

    def why_not_built(self, spec: Spec) -> str | None:
        """Compiles an allocator that needs it, so that no measurement has to. Returns the reason
        if no side can start it; a failure on some is for the verdict."""
        if not spec.traits.compiles:
            return None
        if (plain := f"{spec.name}:build={spec.settings['build']}") not in self._unbuilt:
            reasons = [driver.why_not(plain, self.devices) for driver in self.drivers]
            self._unbuilt[plain] = reasons[0] if all(reasons) else None
        return self._unbuilt[plain]

    def probe(self, driver: Driver, config: WorkerConfig) -> dict[str, probes.Answer]:
        seconds = min(self._patience, _PROBE_SECONDS)
        return probes.run_probes(driver.forks, self.devices, config, seconds)

    @cached_property
    def links(self) -> dict[tuple[int, int], str]:
        """The kind of link from each lane to each other lane."""
        lanes = permutations(enumerate(self.gpus[index] for index in self.devices), 2)
        return {(a, b): link_kind(source, target) for (a, source), (b, target) in lanes}

    def environment(self, driver: Driver, own_suites: Iterable[bytes] = ()) -> dict[str, Any]:
        """Describes the software and the hardware, as a run stores them."""
        other = driver.forks.environment
        return {
            "allocbench": metadata.version("allocbench"),
            "code": system.code_digest(own_suites),
            "reference": REFERENCE_VERSION,
            "python": other.version if other else platform.python_version(),
            "libraries": other.libraries if other else system.libraries(),
            "libc": " ".join(platform.libc_ver()),
            "kernel": platform.release(),
            "cpu": system.cpu_model(),
            "cuda": driver.library and driver.library.cuda_version,
            "driver_library": driver.library and driver.library.path,
            "memory_source": meter.SOURCES,
            "devices": list(self.devices),
            "gpus": [
                {key: getattr(gpu, key) for key in _STORED_OF_A_GPU}
                | {"numa_node": system.numa_node(gpu.pci_address), "mps": watch.under_mps(gpu)}
                for gpu in self.gpus.values()
            ],
            "links": {f"{a}>{b}": kind for (a, b), kind in self.links.items()},
        }
