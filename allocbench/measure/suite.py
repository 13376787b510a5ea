"""What a suite declares, and how suites are found."""

import importlib
import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cache
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

from allocators import Memory
from allocators.settings import Parser
from allocbench.errors import Refusal
from allocbench.measure import kernels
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
CPP_POOLS = ("best-fit", "rmm-pool:build=cpp")
"""What a C++ program can link, besides the driver's own pool."""
WITHOUT_GPU = ("pageable", "host-caching:upstream=pageable")

HEADLINE_SECONDS = Metric("seconds", Role.HEADLINE)
SECONDS = Metric("seconds")
CONTEXT_SECONDS = Metric("seconds", Role.CONTEXT)
BYTES = Metric("bytes")
MEMORY_METRICS = {"peak_bytes": Metric("bytes", Role.HEADLINE), "host_bytes": BYTES}
"""What `Figures.memory` reports."""


class Chart(StrEnum):
    """Charts that suit only some suites. `transfers` and `peer` have the figures that they need."""

    BANDWIDTH = "bandwidth"
    READING_IN_PLACE = "reading in place"
    PEER_MATRIX = "the peer matrix"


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
    group: str = ""
    """Cases share a process only with those of the same group."""

    def __getitem__(self, name: str) -> Any:
        return self.params[name]


class Footprint(NamedTuple):
    """The least that a case needs."""

    device: int = 0
    """On each device."""
    host: int = 0

    @classmethod
    def of(cls, nbytes: int, memory: Memory, device: int = 0, host: int = 0) -> Self:
        """Adds `nbytes` of the allocator's kind of memory to what the suite itself takes."""
        return cls(device, host + nbytes) if memory.on_host else cls(device + nbytes, host)


class Suite(ABC):
    """An experiment. Its docstring is its question, and its module's name is its name."""

    title: ClassVar[str] = ""
    """The kind of work, in a few words, for the report's first screen."""
    order: ClassVar[int] = 1000
    """Its place among the built-in suites in the report, lowest first."""
    caveat: ClassVar[str] = ""
    """What its figures don't show, as a sentence."""
    default_workload: ClassVar[str] = ""
    """The model or trace that it runs unless the user names one, in a few words."""
    felt_by: ClassVar[str] = ""
    """The time that a user would notice, if not the ranked one. The answer goes by it."""
    charts: ClassVar[tuple[Chart, ...]] = ()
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
    compares_allocators: ClassVar[bool] = True
    """Otherwise it is about the host or the driver, and has no winner to name."""
    times_start: ClassVar[bool] = False
    """Its processes time CUDA's start, and leave the figures in `Bench.cold_start`."""
    steady: ClassVar[bool] = False
    """See `is_steady`."""
    parsers: ClassVar[Mapping[str, Parser]] = {}
    """For settings, as in `-s pipeline:elements=144000`."""
    kernels: ClassVar[tuple[str, ...]] = ()
    """The files in `measure/kernels` that it needs besides `core`."""
    least_lanes: ClassVar[int] = 1
    """0 for a suite that can run with no GPU."""
    uses_all_lanes: ClassVar[bool] = False
    measures_links: ClassVar[bool] = False
    """It gives no answer where the lanes share a GPU, and so cross no link."""
    takes_workload: ClassVar[bool] = False
    follows_devices: ClassVar[bool] = False
    """Gets a lane for each device in the user's file, as far as there are lanes."""

    def cases(self, setup: Setup) -> list[Case]:
        """Lists the allocator's rows. Raises Unsupported, with the reason, if none suits it."""
        return [Case()]

    @abstractmethod
    def footprint(self, setup: Setup, case: Case) -> Footprint: ...

    def expected_seconds(self, setup: Setup, case: Case) -> float:
        """Lengthens the deadline, where settings make a case far longer than its footprint."""
        return 0

    def workload_of(self, params: Params) -> str:
        """Describes a case's workload, where the user gave none."""
        return self.default_workload

    def is_steady(self, setup: Setup, case: Case) -> bool:
        """Whether the row's figures vary so little, against their limits, that they need only
        `--steady-rounds`."""
        return self.steady

    def remedy(self, setup: Setup, share: float) -> str:
        """What to add to the message when only that share of the footprint is free."""
        return ""

    @abstractmethod
    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        """Takes one case's figures. It runs in a fresh process, once for each case in turn."""

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def info(self) -> SuiteInfo:
        question = " ".join(str(inspect.getdoc(self)).partition("\n\n")[0].split())
        return SuiteInfo(question, *(getattr(self, each.name) for each in fields(SuiteInfo)[1:]))


@cache
def suites() -> dict[str, Suite]:
    """Loads every suite in `benchmarks/`. They are found by name, so no import points upwards."""
    package = importlib.import_module("allocbench.benchmarks")
    names = (entry.name for entry in pkgutil.iter_modules(package.__path__))
    found = (suite_in(importlib.import_module(f"{package.__name__}.{name}")) for name in names)
    return {suite.name: suite for suite in found if suite}


def suite_in(module: ModuleType) -> Suite | None:
    """Makes the suite that a module defines, and checks what it declares. Its bases don't count."""
    kinds = {kind for _, kind in inspect.getmembers(module, inspect.isclass)}
    own = [kind for kind in kinds if issubclass(kind, Suite) and kind.__module__ == module.__name__]
    own = [kind for kind in own if not kinds.intersection(kind.__subclasses__())]
    if len(own) > 1:
        raise Refusal(f"{module.__file__} defines {len(own)} suites; give each a file of its own")
    return _checked(own[0]()) if own else None


def _checked(suite: Suite) -> Suite:
    for key in ("version", "metrics", "ranked_by"):
        if not getattr(suite, key, None):
            raise Refusal(f"the suite {suite.name} does not declare its {key}")
    if not all(isinstance(each, Metric) for each in suite.metrics.values()):
        raise Refusal(f"each of {suite.name}'s metrics must be a Metric, such as SECONDS")
    for key, what, choices in (
        ("ranked_by", "its metrics", set(suite.metrics)),
        ("columns", "its metrics", set(suite.metrics)),
        ("charts", "Chart's members", set(Chart)),
        ("kernels", "the files in measure/kernels", kernels.MODULES),
    ):
        if isinstance(names := getattr(suite, key), str) or set(names) - choices:
            raise Refusal(f"{suite.name}'s {key} must be a tuple of {what}, not {names!r}")
    for key in ("standard", "quick", "ranked_across"):
        if isinstance(getattr(suite, key), str):
            raise Refusal(f"{suite.name}'s {key} must be a tuple; one name needs a comma after it")
    return suite
