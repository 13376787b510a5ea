"""The benchmarks of users' own programs, which no fixed catalogue can list.

Each program is a class of its own, named by a hash of its work. asv puts names into its pages as
HTML, so the command itself is not among them.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from allocbench.asv_bridge.catalogue import DEFAULT_CASE, PARAMETER_NAMES, Benchmark
from allocbench.saving import write_whole
from allocbench.store.files import BENCHMARKS_SUFFIX
from allocbench.store.run import PROGRAM, Role, Row, Run


def plain(text: str) -> str:
    return re.sub(r"[^\w:=,.+-]", "_", text, flags=re.ASCII)


def place(row: Row) -> tuple[str, tuple[str, str]]:
    """Returns what stands for the row's suite in asv, and its allocator and case there."""
    words = (word for word in str(row.params["command"]).split() if "=" not in word)
    name = re.sub(r"\W", "_", Path(next(words, "")).name, flags=re.ASCII)[:30]
    return f"{PROGRAM}.{name}_{plain(row.workload_hash[:8])}", (plain(row.allocator), DEFAULT_CASE)


def benchmarks_of(runs: Iterable[Run]) -> dict[tuple[str, str], Benchmark]:
    """Describes them by `place` and metric."""
    found: dict[tuple[str, str], Benchmark] = {}
    for run, row in ((each, r) for each in runs for r in each.rows if r.suite == PROGRAM):
        suite, (allocator, case) = place(row)
        for name, metric in run.suites[PROGRAM].metrics.items():
            if metric.role is not Role.CONTEXT:
                benchmark = {
                    "name": f"{suite}.track_{re.sub(r'[^A-Za-z0-9]', '_', name)}",
                    "code": "The user's own program; `allocbench show` has its command.",
                    "type": "track",
                    "unit": plain(metric.unit),
                    "version": plain(row.workload_hash[:8]),
                    "param_names": PARAMETER_NAMES,
                    "params": [[], [repr(case)]],
                }
                allocators = found.setdefault((suite, name), benchmark)["params"][0]
                allocators += {repr(allocator)}.difference(allocators)
    return found


def keep(path: Path, benchmarks: Mapping[tuple[str, str], Benchmark]) -> None:
    """Lists them beside the run, since each host overwrites the list that all share."""
    if benchmarks:
        write_whole(
            path.with_suffix(BENCHMARKS_SUFFIX), json.dumps([*benchmarks.values()]).encode()
        )


def kept(results: Path) -> list[Benchmark]:
    """Joins the lists of all runs."""
    found: dict[str, Benchmark] = {}
    for path in sorted(results.glob(f"*/*{BENCHMARKS_SUFFIX}")):
        with suppress(OSError, ValueError, LookupError, TypeError):  # its graphs only are lost
            for each in json.loads(path.read_bytes()):
                allocators = found.setdefault(each["name"], each)["params"][0]
                allocators += [name for name in each["params"][0] if name not in allocators]
    return [*found.values()]
