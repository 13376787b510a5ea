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

from allocbench.asv_bridge import finishing, plugin, programs, scripts
from allocbench.asv_bridge.catalogue import describe, tracked_metrics
from allocbench.asv_bridge.run_record import Cell, Cells, place, write_benchmarks, write_result
from allocbench.errors import Refusal
from allocbench.measure.suite import suites
from allocbench.results.figures import usual_speed
from allocbench.store import sampling
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.levels import Level, levels
from allocbench.store.opening import summaries
from allocbench.store.run import PROGRAM, Facts, Role, Run, Status
from allocbench.verdict import defaults

MOST_RUNS = 200
_NORMAL_99 = 2.576  # 99% of a normal distribution lies within this many standard deviations
_SITE_SETTINGS = {
    "project_url": "../index.html",
    "show_commit_url": f"{finishing.RUNS_PAGE}#",
    "regressions_thresholds": {".*": defaults.LIMIT},
}


@contextmanager
def published(
    history: History, lead_host: str | None = None
) -> Iterator[tuple[Path, list[Facts]] | None]:
    """Yields the site and its runs, or None if no run is in asv's catalogue. The caller writes
    `finishing.RUNS_PAGE` into it."""
    with tempfile.TemporaryDirectory(prefix="allocbench-site-") as scratch:
        staged, site = Path(scratch, "results"), Path(scratch, "html")
        if not (runs := _stage(history, staged)):
            yield None
            return
        folders = {"repo": staged.name, "results_dir": staged.name, "html_dir": site.name}
        Path(scratch, "asv.conf.json").write_text(
            json.dumps(plugin.CONFIGURATION | _SITE_SETTINGS | folders)
        )
        command = [sys.executable, "-Pm", "asv", "publish", "--no-pull"]
        done = subprocess.run(command, cwd=scratch, input=b"", capture_output=True)
        if done.returncode or not (site / "info.json").exists():
            last_line = (done.stdout + done.stderr).strip().rpartition(b"\n")[2]
            raise Refusal(f"asv publish failed: {last_line.decode(errors='replace').strip('· ')}")
        scripts.bundle(site)
        finishing.finish(site, [*map(_plain_facts, runs)], lead_host and _plain(lead_host))
        yield site, runs


def _stage(history: History, folder: Path) -> list[Facts]:
    runs, with_programs = list[tuple[Facts, Cells]](), list[Run]()
    for entries in sampling.by_host(history, MOST_RUNS).values():
        for run, cells in _cells(summaries(entries[::-1])):
            runs += [(run.facts, cells)] if cells else []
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
    for facts, cells in ((_plain_facts(facts), cells) for facts, cells in runs):
        commit = RunFile.create(folder, Run(facts, {}, {}, {}, {}, []))
        write_result(commit.path.parent, facts, {"runs": _kind(facts)}, benchmarks, cells)
    return [facts for facts, _ in runs]


def _kind(facts: Facts) -> str:
    """asv can't mark a point, so runs that mustn't be pooled with the rest get their own series."""
    return "user-mode" if facts.user_mode_only else "sound" if facts.is_sufficient else "indicative"


def _cells(newest_first: Iterator[Run]) -> Iterator[tuple[Run, Cells]]:
    """Yields one host's figures. A series has only its latest workload, at its latest CPU speed."""
    workloads: dict[tuple[str, str, str], str] = {}
    speeds: dict[tuple[str, ...], float] = {}
    for run in newest_first:
        speed = usual_speed(run)
        cells: Cells = {}
        for row in run.rows:
            at = place(row) if row.samples else None
            if at and workloads.setdefault(row.key, row.workload_hash) == row.workload_hash:
                reference = speeds.setdefault((_kind(run.facts), *row.key), speed)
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


def _plain(text: str | None, also: str = "") -> str:
    """Replaces odd characters in a name, which asv puts into its page as HTML, and into paths."""
    return re.sub(rf"^\W|[^\w.{also}-]", "_", text or "none", flags=re.ASCII)[:100]


def _plain_facts(facts: Facts) -> Facts:
    names = {name: _plain(getattr(facts, name)) for name in ("id", "host", "driver")}
    return replace(facts, gpu=_plain(facts.gpu, " "), **names)  # type: ignore[arg-type]
