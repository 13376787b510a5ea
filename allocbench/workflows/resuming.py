"""Picks up runs that were stopped, if nothing that bears on their figures has changed."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from allocbench.analysis.differences import differences
from allocbench.errors import Refusal
from allocbench.measure.request import Request
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.run import Run


class Unresumable(Refusal):
    pass


def unfinished(results: Path, host: str) -> list[RunFile]:
    """The host's latest run that was stopped, with those that were interleaved with it."""
    entries = History(results).of_host(host)
    group = next((e.facts.group for e in reversed(entries) if not e.facts.complete), None)
    return [RunFile(entry.path) for entry in entries if entry.facts.group == group]


def stored_request(run: Run, given: Request) -> Request:
    """Options may be repeated, or left out, but not changed."""
    unset = asdict(Request())
    for name, value in asdict(given.anchored()).items():
        if value not in (unset[name], run.request.get(name)):
            raise Unresumable(
                f"can't resume run {run.facts.id[:8]}: it was started with "
                f"{name} {run.request.get(name)}, not {value}"
            )
    return Request(**{name: run.request[name] for name in unset if name in run.request})


def check_unchanged(files: list[RunFile], planned: list[Run]) -> None:
    for file, run in zip(files, planned, strict=False):
        stored = file.run
        changed = [
            f"{d.what} has changed from {d.old} to {d.new}" for d in differences(stored, run)
        ]
        if (before := stored.facts.driver_label) != run.facts.driver_label:
            changed.insert(0, f"the driver has changed from {before} to {run.facts.driver_label}")
        if [(r.key, r.workload) for r in stored.rows] != [(r.key, r.workload) for r in run.rows]:
            changed.append("the workload has changed")
        if changed:
            raise Unresumable(
                f"can't resume run {stored.facts.id[:8]}: {changed[0]}; start a new run"
            )
