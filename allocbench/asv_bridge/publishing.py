"""Has asv publish a bounded part of the history.

asv's files are made afresh from the summaries, in a scratch folder. So the site needs none that
`run` left, and `asv publish`, which empties its output folder, never sees the user's.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from allocbench.asv_bridge import plugin, programs, scripts
from allocbench.asv_bridge.catalogue import describe, tracked_metrics
from allocbench.asv_bridge.run_record import Cell, Cells, place, write_benchmarks, write_result
from allocbench.errors import Refusal
from allocbench.measure.suite import suites
from allocbench.results.ranking import usual_reference
from allocbench.store import sampling
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.levels import Level, levels
from allocbench.store.opening import summaries
from allocbench.store.run import PROGRAM, Facts, Role, Run, Status

MOST_RUNS = 200
_NORMAL_99 = 2.576  # 99% of a normal distribution lies within this many standard deviations


@contextmanager
def published(history: History) -> Iterator[tuple[Path, int] | None]:
    """Yields the site and its number of runs, or None if no run is in asv's catalogue."""
    with tempfile.TemporaryDirectory(prefix="allocbench-site-") as scratch:
        staged, site = Path(scratch, "results"), Path(scratch, "html")
        if not (count := _stage(history, staged)):
            yield None
            return
        folders = {"repo": staged.name, "results_dir": staged.name, "html_dir": site.name}
        Path(scratch, "asv.conf.json").write_text(json.dumps(plugin.CONFIGURATION | folders))
        command = [sys.executable, "-Pm", "asv", "publish", "--no-pull"]
        done = subprocess.run(command, cwd=scratch, input=b"", capture_output=True)
        if done.returncode or not (site / "info.json").exists():
            last_line = (done.stdout + done.stderr).strip().rpartition(b"\n")[2]
            raise Refusal(f"asv publish failed: {last_line.decode(errors='replace').strip('· ')}")
        scripts.bundle(site)
        yield site, count


def _stage(history: History, folder: Path) -> int:
    runs, with_programs = list[tuple[Facts, Cells]](), list[Run]()
    for entries in sampling.by_host(history, MOST_RUNS).values():
        for run, cells in _cells(summaries(entries[::-1])):
            runs += [(_plain_facts(run.facts), cells)] if cells else []
            with_programs += [replace(run, rows=[r for r in run.rows if r.suite == PROGRAM])]
    own = programs.benchmarks_of(with_programs)
    seen: Cells = {}
    for _, cells in runs:
        for key, found in cells.items():
            seen.setdefault(key, {}).update(found)
    benchmarks = {
        key: (own.get(key) or describe(suites()[key[0]], key[1], found))
        | {"pretty_name": ": ".join(map(programs.plain, key))}
        for key, found in seen.items()
    }
    write_benchmarks(folder, benchmarks)
    for facts, cells in runs:
        commit = RunFile.create(folder, Run(facts, {}, {}, {}, {}, []))
        # asv can't mark a point, so runs that mustn't be pooled with the rest get their own series.
        kind = "sound" if facts.is_sufficient else "indicative"
        series = {"runs": "user-mode" if facts.user_mode_only else kind}
        write_result(commit.path.parent, facts, series, benchmarks, cells)
    return len(runs)


def _cells(newest_first: Iterator[Run]) -> Iterator[tuple[Run, Cells]]:
    """Yields one host's figures. A series has only its latest workload, at its latest CPU speed."""
    workloads: dict[tuple[str, str, str], str] = {}
    reference = 1.0
    for run in newest_first:
        reference = usual_reference(run.rows) if reference == 1 else reference
        cells: Cells = {}
        for row in run.rows:
            at = place(row) if row.samples else None
            if at and workloads.setdefault(row.key, row.workload_hash) == row.workload_hash:
                declared = run.suites[row.suite].metrics
                judged = [name for name in declared if declared[name].role is not Role.CONTEXT]
                tracked = judged if row.suite == PROGRAM else tracked_metrics(suites()[row.suite])
                for metric, level in levels(row.samples if row.status is Status.OK else ()).items():
                    if metric in tracked:
                        cells.setdefault((at[0], metric), {})[at[1]] = _cell(level, reference)
        yield run, cells


def _cell(level: Level, reference: float) -> Cell:
    value = float(f"{level.typical.at(reference):.6g}")
    is_time = level.typical.reference != 1
    reach = value * level.error * _NORMAL_99 if is_time else level.error / 2
    interval = {"stats_ci_99_a": value - reach, "stats_ci_99_b": value + reach}
    return {"result": value} | (interval if reach else {})


def _plain_facts(facts: Facts) -> Facts:
    """Replaces odd characters in names, which asv puts into its page as HTML, and into paths."""

    def plain(text: str | None, also: str = "") -> str:
        return re.sub(rf"^\W|[^\w.{also}-]", "_", text or "none", flags=re.ASCII)[:100]

    names = {name: plain(getattr(facts, name)) for name in ("id", "host", "driver")}
    return replace(facts, gpu=plain(facts.gpu, " "), **names)  # type: ignore[arg-type]
