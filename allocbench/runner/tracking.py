"""Makes a suite an asv benchmark, with a `track_*` method for each metric.

Under `asv run` the first method to need an allocator has it measured, and the others read that.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from allocbench.asv_bridge.catalogue import DEFAULT_CASE, PARAMETER_NAMES, axes, catalogue
from allocbench.measure.suite import Suite
from allocbench.store.history import History
from allocbench.store.run import Role, Row, Status

ROUNDS_VARIABLE = "ALLOCBENCH_ROUNDS"

S = TypeVar("S", bound=type[Suite])


def tracked(kind: S) -> S:
    suite = kind()

    def setup(self: Suite, allocator: str, case: str) -> None:
        is_known = case in catalogue(suite)[allocator]
        row = _measured_rows(suite.name, allocator).get(case) if is_known else None
        if row is None or row.status is Status.SKIPPED:
            raise NotImplementedError(row.outcome[1] if row else "not measured")

    def track(metric: str) -> Callable[[Suite, str, str], Any]:
        def method(self: Suite, allocator: str, case: str) -> Any:
            row = _measured_rows(suite.name, allocator)[case]
            if row.status is not Status.OK:
                raise RuntimeError(": ".join(map(str, row.outcome)))
            samples = [value.value for value in row.values().get(metric, ())]
            return {"samples": samples, "number": 1} if samples else float("nan")

        method.__name__ = f"track_{metric}"
        vars(method)["unit"] = suite.metrics[metric].unit
        return method

    attributes = {
        "params": axes(suite),
        "param_names": PARAMETER_NAMES,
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
def _measured_rows(suite: str, allocator: str) -> dict[str, Row]:
    """Returns an allocator's rows by case, and measures them if no earlier benchmark has."""
    # Every worker imports the suites, and so this module, but needs none of these.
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
    return {row.case or DEFAULT_CASE: row for row in History(folder).find(None).load().rows}
