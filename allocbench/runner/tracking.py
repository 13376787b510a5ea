"""Makes a suite an asv benchmark: a `track_*` method for each metric.

Under `allocbench run` the methods read the finished run. Under a bare `asv run` the first one to
need an allocator has it measured, and the others read that.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from allocators import Unsupported
from allocbench.host.machine import LINK_KINDS
from allocbench.measure.suite import WITHOUT_GPU, Setup, Suite, suites
from allocbench.store.files import RUN_SUFFIX, read_run
from allocbench.store.run import Role, Row, Status, case_label

RUN_VARIABLE = "ALLOCBENCH_RUN"
ROUNDS_VARIABLE = "ALLOCBENCH_ROUNDS"
DEFAULT_CASE = "default"

S = TypeVar("S", bound=type[Suite])


@cache
def catalogue(suite: Suite) -> dict[str, list[str]]:
    """The cases that asv knows for each allocator. It must not depend on the host, because each
    host overwrites the one list of benchmarks that all share."""
    links = {(0, lane): kind for lane, kind in enumerate(LINK_KINDS, 1)}
    devices = tuple(range(len(links) + 1))
    found = {}
    for allocator in suite.standard + (() if suite.least_lanes else WITHOUT_GPU):
        with suppress(Unsupported):
            cases = suite.cases(Setup(allocator, devices=devices, links=links))
            found[allocator] = [case_label(case.params) or DEFAULT_CASE for case in cases]
    return found


def known_case(row: Row) -> str | None:
    """What asv calls a row's case; None if the row is not in its catalogue."""
    suite, case = suites().get(row.suite), row.case or DEFAULT_CASE
    return case if suite and case in catalogue(suite).get(row.allocator, ()) else None


def benchmark_name(suite: Suite, metric: str) -> str:
    return f"{suite.name}.{type(suite).__name__}.track_{metric}"


def tracked(kind: S) -> S:
    suite = kind()
    known = catalogue(suite)

    def row_for(allocator: str, case: str) -> Row | None:
        if case not in known[allocator]:
            return None
        return _rows(_run_file(suite.name, allocator)).get((suite.name, allocator, case))

    def setup(self: Suite, allocator: str, case: str) -> None:
        row = row_for(allocator, case)
        if row is None or row.status is Status.SKIPPED:
            raise NotImplementedError(row.outcome[1] if row else "not measured")

    def track(metric: str) -> Callable[[Suite, str, str], Any]:
        def method(self: Suite, allocator: str, case: str) -> Any:
            row = row_for(allocator, case)
            assert row is not None  # `setup` has passed
            if row.status is not Status.OK:
                raise RuntimeError(": ".join(map(str, row.outcome)))
            samples = [value.value for value in row.values().get(metric, ())]
            return {"samples": samples, "number": 1} if samples else float("nan")

        method.__name__ = f"track_{metric}"
        vars(method)["unit"] = suite.metrics[metric].unit
        return method

    cases = list(dict.fromkeys(case for labels in known.values() for case in labels))
    attributes = {
        "params": [list(known), cases],
        "param_names": ["allocator", "case"],
        "timeout": 1800,  # workers have their own deadline
        "setup": setup,
    }
    for name, metric in suite.metrics.items():
        if metric.role is not Role.CONTEXT:
            attributes[f"track_{name}"] = track(name)
    for name, value in attributes.items():
        setattr(kind, name, value)
    return kind


@cache
def _rows(path: Path) -> dict[tuple[str, str, str], Row]:
    return {
        (row.suite, row.allocator, row.case or DEFAULT_CASE): row for row in read_run(path).rows
    }


@cache
def _run_file(suite: str, allocator: str) -> Path:
    if RUN_VARIABLE in os.environ:
        return Path(os.environ[RUN_VARIABLE])
    from allocbench.asv_bridge.plugin import SCRATCH_VARIABLE
    from allocbench.runner.measuring import RunOptions, measurement
    from allocbench.runner.request import Request

    scratch = os.environ.get(SCRATCH_VARIABLE) or tempfile.mkdtemp(dir=".")
    folder = Path(scratch, hashlib.sha256(f"{suite} {allocator}".encode()).hexdigest())
    if not folder.exists():
        rounds = int(os.environ.get(ROUNDS_VARIABLE, 0)) or None
        request = Request(suites=[suite], allocators=[allocator], rounds=rounds)
        with measurement(request, RunOptions(folder, "asv", probe=False)):
            pass
    return next(folder.glob(f"*/*{RUN_SUFFIX}"))
