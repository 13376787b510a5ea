"""What a suite declares, and how suites are found."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple

from allocators import Memory
from allocators.settings import Parser
from allocbench.errors import Refusal
from allocbench.measure.bench import Bench
from allocbench.measure.bench import Setup as Setup
from allocbench.measure.timing import Figures
from allocbench.store.run import Metric, Params, Role, SuiteInfo

MAIN_STRATEGIES = (
    "cuda-malloc",
    "async-pool",
    "async-pool:release=max",
    "rmm-pool",
    "host-caching",
    "zero-copy",
)
WITHOUT_GPU = ("pageable", "host-caching:upstream=pageable")

HEADLINE_SECONDS = Metric("seconds", Role.HEADLINE)
SECONDS = Metric("seconds")
BYTES = Metric("bytes")
MEMORY_METRICS = {"peak_bytes": Metric("bytes", Role.HEADLINE), "host_bytes": BYTES}
"""What `Figures.memory` reports."""


@dataclass(frozen=True)
class Case:
    """One row for each allocator. A parameter whose name ends in `bytes` is shown as a size."""

    params: Params = field(default_factory=dict)
    headline: bool = True
    """Other cases are left out of the short tables, and their metrics count as details."""
    alone: bool = False
    """Gets a process to itself, because an earlier case would leave something behind."""
    last: bool = False
    """Runs last in its process, whose end then spares it the freeing of its blocks."""

    def __getitem__(self, name: str) -> Any:
        return self.params[name]


class Footprint(NamedTuple):
    """The least that a case needs."""

    device: int = 0
    """On each device."""
    host: int = 0

    @classmethod
    def of(cls, nbytes: int, memory: Memory, device: int = 0, host: int = 0) -> Footprint:
        """`nbytes` of the allocator's kind of memory, on top of what the suite itself takes."""
        return cls(device, host + nbytes) if memory.on_host else cls(device + nbytes, host)


class Suite(ABC):
    """An experiment. Its docstring is its question, and its module's name is its name."""

    version: ClassVar[str]
    """Raise it when the work changes, so that old and new figures aren't compared."""
    metrics: ClassVar[Mapping[str, Metric]]
    ranked_by: ClassVar[tuple[str, ...]]
    ranked_across: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()
    """The metrics that the terminal shows beside the ranked one."""
    standard: ClassVar[tuple[str, ...]] = MAIN_STRATEGIES
    quick: ClassVar[tuple[str, ...]] = ()
    """A suite that has none is not part of the quick profile."""
    parsers: ClassVar[Mapping[str, Parser]] = {}
    """For settings, as in `-s pipeline:elements=144000`."""
    kernels: ClassVar[tuple[str, ...]] = ()
    """The files in `measure/kernels` that it needs besides `core`."""
    least_lanes: ClassVar[int] = 1
    """0 for a suite that can run with no GPU."""
    uses_all_lanes: ClassVar[bool] = False
    takes_workload: ClassVar[bool] = False
    follows_devices: ClassVar[bool] = False
    """Gets a lane for each device in the user's file, as far as there are lanes."""

    def cases(self, setup: Setup) -> list[Case]:
        """Raises Unsupported, with the reason, if none suits the allocator."""
        return [Case()]

    @abstractmethod
    def footprint(self, setup: Setup, case: Case) -> Footprint: ...

    def expected_seconds(self, setup: Setup, case: Case) -> float:
        """Roughly, where the settings can make a case far longer than its footprint suggests."""
        return 0

    def remedy(self, setup: Setup, share: float) -> str:
        """What to add to the message when only that share of the footprint is free."""
        return ""

    @abstractmethod
    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        """Runs in a fresh process, once for each case in turn."""

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def info(self) -> SuiteInfo:
        question = " ".join(str(inspect.getdoc(self)).partition("\n\n")[0].split())
        return SuiteInfo(question, self.metrics, self.ranked_by, self.columns, self.ranked_across)


@cache
def suites() -> dict[str, Suite]:
    """Every suite in `benchmarks/`, found by name so that no import points upwards."""
    package = importlib.import_module("allocbench.benchmarks")
    found = {}
    for entry in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{entry.name}")
        for _, kind in inspect.getmembers(module, inspect.isclass):
            if issubclass(kind, Suite) and kind.__module__ == module.__name__:
                found[entry.name] = _checked(kind())
    return found


def _checked(suite: Suite) -> Suite:
    for key in ("version", "metrics", "ranked_by"):
        if not getattr(suite, key, None):
            raise Refusal(f"the suite {suite.name} does not declare its {key}")
    for key in ("ranked_by", "columns"):
        if isinstance(names := getattr(suite, key), str) or set(names) - suite.metrics.keys():
            raise Refusal(f"{suite.name}'s {key} must be a tuple of its metrics, not {names!r}")
    return suite
