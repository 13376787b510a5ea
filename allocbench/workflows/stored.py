"""Opens stored runs, and tells the user of whatever had to be left out."""

from pathlib import Path

from allocbench.report.terminal import tell
from allocbench.store.history import Entry, History
from allocbench.store.run import Run


def open_history(results: Path) -> History:
    history = History(results)
    for problem in history.problems:
        tell(f"Skipped: {problem}")
    return history


def load(entry: Entry) -> Run:
    run = entry.load()
    for warning in run.warnings:
        tell(warning)
    return run
