"""The benchmarks that asv knows: one for each metric of a suite, by allocator and case.

The catalogue must not depend on the host, because each host overwrites the list that all share.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from allocators import Unsupported
from allocbench.host.links import LINK_KINDS
from allocbench.measure.suite import WITHOUT_GPU, Setup, Suite, suites
from allocbench.store.run import Row, case_label

DEFAULT_CASE = "default"
PARAMETER_NAMES = ["allocator", "case"]

Benchmark = dict[str, Any]
"""An entry of asv's `benchmarks.json`."""


@cache
def catalogue(suite: Suite) -> dict[str, list[str]]:
    """Lists the cases of each standard allocator, on a host that has every kind of link."""
    links = {(0, lane): kind for lane, kind in enumerate(LINK_KINDS, 1)}
    devices = tuple(range(len(links) + 1))
    found = {}
    for allocator in suite.standard + (() if suite.least_lanes else WITHOUT_GPU):
        with suppress(Unsupported):
            cases = suite.cases(Setup(allocator, devices=devices, links=links, is_standard=True))
            found[allocator] = [case_label(case.params) or DEFAULT_CASE for case in cases]
    return found


def known_case(row: Row) -> str | None:
    """Returns what asv calls a row's case, or None if the row is not in the catalogue."""
    suite, case = suites().get(row.suite), row.case or DEFAULT_CASE
    return case if suite and case in catalogue(suite).get(row.allocator, ()) else None


def benchmark_name(suite: Suite, metric: str) -> str:
    return f"{suite.name}.{type(suite).__name__}.track_{metric}"


def tracked_metrics(suite: Suite) -> list[str]:
    return [metric for metric in suite.metrics if hasattr(suite, f"track_{metric}")]


def axes(suite: Suite, cells: Iterable[tuple[str, str]] = ()) -> list[list[str]]:
    """Lists the allocators, and the cases, of those cells or of the suite's whole catalogue."""
    cells = [*cells] or [(name, case) for name, cases in catalogue(suite).items() for case in cases]
    return [[*dict.fromkeys(cell[axis] for cell in cells)] for axis in (0, 1)]


def describe(suite: Suite, metric: str, cells: Iterable[tuple[str, str]] = ()) -> Benchmark:
    return {
        "name": benchmark_name(suite, metric),
        "code": suite.info.question,
        "type": "track",
        "unit": suite.metrics[metric].unit,
        "version": suite.version,
        "param_names": PARAMETER_NAMES,
        "params": [[*map(repr, axis)] for axis in axes(suite, cells)],
    }


def all_benchmarks() -> dict[tuple[str, str], Benchmark]:
    """Describes every benchmark, by suite and metric."""
    return {(s.name, m): describe(s, m) for s in suites().values() for m in tracked_metrics(s)}
