"""Opens stored runs, and tells the user of whatever had to be left out."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from allocbench.errors import Refusal
from allocbench.store.ceilings import against_the_best
from allocbench.store.files import Unreadable
from allocbench.store.history import History, StoredRun
from allocbench.store.run import Run
from allocbench.text.messages import LOG

T = TypeVar("T")
_PACKAGE = Path(__file__).parents[1]
EXAMPLE_FOLDERS = (_PACKAGE / "examples", _PACKAGE.parent / "results")
"""Where a wheel has the recorded runs, and where a checkout has."""


def open_history(results: Path) -> History:
    history = History(results)
    for problem in history.problems:
        LOG.warning(f"Skipped: {problem}")
    return history


def skipping_damage(history: History, read: Callable[[], T]) -> T:
    """Calls `read` again without each file that it finds damaged. A sound summary can hide such
    damage until the run itself is read."""
    while True:
        try:
            return read()
        except Unreadable as error:
            if not history.discard(error):
                raise
            LOG.warning(f"Skipped: {error}")


def load(entry: StoredRun) -> Run:
    """The run as its readers get it, with the figures that rest on all of its processes."""
    run = entry.load()
    for warning in run.warnings:
        LOG.warning(warning)
    return against_the_best(run)


def named_run(history: History, name: str | None) -> Run:
    """The run that `History.find` gives for a name, from the files that prove readable."""
    return skipping_damage(history, lambda: load(history.find(name)))


def summaries(entries: Iterable[StoredRun]) -> Iterator[Run]:
    """Reads them one at a time, and skips any that was pruned or damaged since it was listed."""
    for entry in entries:
        try:
            yield entry.load_summary()
        except Unreadable as error:
            LOG.warning(f"Skipped: {error}")


@contextmanager
def example_results() -> Iterator[Path]:
    """A results folder with only the recorded runs that ship with the package."""
    hosts = {host.name: host for top in EXAMPLE_FOLDERS for host in top.glob("reference-*/")}
    if not hosts:
        raise Refusal("this installation has no recorded runs; make your own with `allocbench run`")
    with tempfile.TemporaryDirectory(prefix="allocbench-example-") as scratch:
        for name, host in hosts.items():
            Path(scratch, name).symlink_to(host)
        yield Path(scratch)
