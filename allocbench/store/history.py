"""All the runs in a results folder, and the names that people give them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from allocators.settings import unknown
from allocbench.errors import Refusal
from allocbench.store.files import (
    RUN_SUFFIX,
    SUMMARY_SUFFIX,
    Unreadable,
    read_facts,
    read_run,
    read_summary,
)
from allocbench.store.levels import summarise
from allocbench.store.run import Facts, Run

_SUMMARY = re.compile(rf"\d{{8}}T\d{{6}}-\w{{8}}\{SUMMARY_SUFFIX}")


@dataclass(frozen=True)
class StoredRun:
    """A stored run, of which only the facts have been read."""

    file: str
    facts: Facts
    summarised: bool
    has_wrong_data: bool = False
    noted_scope: str | None = None
    damage: Sequence[str] = field(default=(), compare=False)

    @classmethod
    def of(cls, file: str | Path) -> Self:
        return cls(str(file), *read_facts(str(file)))

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def asv_path(self) -> Path:
        return self.path.with_name(f"{self.facts.id[:8]}-allocbench.json")

    @cached_property
    def scope(self) -> str:
        return str(self.noted_scope or self.load_summary().scope)

    def load(self) -> Run:
        return read_run(self.path)

    def load_summary(self) -> Run:
        if self.summarised:
            try:
                summary = read_summary(self.path)
                if not summary.warnings and any(row.samples for row in summary.rows):
                    return summary
            except Unreadable:
                pass
        return summarise(self.load())

    def load_processes(self) -> Run:
        """Reads the least that has every process's figures. The first summaries lack them."""
        summary = self.load_summary()
        whole = all(s.processes or not s.metrics for row in summary.rows for s in row.samples)
        return summary if whole else summarise(self.load())


class History:
    """A folder's runs, oldest first. Files that can't be read are kept apart, in `unreadable`."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self.unreadable: list[Unreadable] = []
        self._copies: list[StoredRun] = []
        for file in self._files():
            try:
                self._copies.append(StoredRun.of(file))
            except Unreadable as error:
                self.unreadable.append(error)
        self.entries = self._best_copies()

    def discard(self, error: Unreadable) -> bool:
        """Leaves out a file that proved unreadable under a sound summary. False if it isn't in."""
        copies = [entry for entry in self._copies if entry.path != error.path]
        if len(copies) == len(self._copies):
            return False
        self._copies = copies
        self.unreadable.append(error)
        self.entries = self._best_copies()
        return True

    def _best_copies(self) -> list[StoredRun]:
        """One entry for each run, however many copies of its file there are."""
        found: dict[str, StoredRun] = {}
        for entry in self._copies:
            if (other := found.setdefault(entry.facts.id, entry)) is not entry:
                found[entry.facts.id] = max(other, entry, key=self._merit)
        return sorted(found.values(), key=lambda each: (each.facts.started, each.facts.id))

    def _merit(self, copy: StoredRun) -> tuple[bool, int, bool]:
        """Prefers the fullest copy, then the one in its host's folder, where markers are."""
        size = 0
        with suppress(OSError):
            size = copy.path.stat().st_size
        return copy.facts.complete, size, copy.path.parent == self.results / copy.facts.host

    def _files(self) -> list[str]:
        """Lists the run files, also those of which only the summary is left."""
        files = []
        for folder, _, names in os.walk(self.results, onerror=self._note, followlinks=True):
            own = {
                name.replace(SUMMARY_SUFFIX, RUN_SUFFIX) if _SUMMARY.fullmatch(name) else name
                for name in names
            }
            files += [f"{folder}/{name}" for name in own if name.endswith(RUN_SUFFIX)]
        return sorted(files)

    def _note(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            message = f"can't read {error.filename}: {error.strerror}"
            self.unreadable.append(Unreadable(message, error.filename))

    @property
    def problems(self) -> list[str]:
        return [str(error) for error in self.unreadable]

    @property
    def driver_runs(self) -> list[StoredRun]:
        """The runs that stand for a host and its driver: all but those of `--python` or `--old`."""
        return [entry for entry in self.entries if entry.facts.stands_for_driver]

    @property
    def hosts(self) -> list[str]:
        """Those that have `driver_runs`."""
        return sorted({entry.facts.host for entry in self.driver_runs})

    def of_host(self, host: str) -> list[StoredRun]:
        """A host's `driver_runs`."""
        return [entry for entry in self.all_of_host(host) if entry.facts.stands_for_driver]

    def all_of_host(self, host: str) -> list[StoredRun]:
        return [entry for entry in self.entries if entry.facts.host == host]

    def find(self, name: str | None) -> StoredRun:
        """A run by its file or the start of its id; or the latest of HOST, HOST@DRIVER or all."""
        if name and name.endswith(RUN_SUFFIX):
            return StoredRun.of(name)
        if not self.entries:
            raise Refusal(f"there are no runs in {self.results}; make one with `allocbench run`")
        if name is None:
            return self.entries[-1]
        if "@" in name:
            return self.at(name)[-1]
        if runs := self.of_host(name) or self.all_of_host(name):
            return runs[-1]
        matches = [entry for entry in self.entries if name and entry.facts.id.startswith(name)]
        if len(matches) > 1:
            raise Refusal(f"{len(matches)} run ids start with {name!r}; give more of it")
        if matches:
            return matches[0]
        for error in self.unreadable:
            if str(error.path).endswith(f"-{name[:8]}{RUN_SUFFIX}"):
                raise error
        ids = [entry.facts.id[:8] for entry in reversed(self.entries)]
        raise Refusal(str(unknown("run", name, self.hosts + ids)))

    def at(self, name: str) -> list[StoredRun]:
        """The runs that HOST@DRIVER names."""
        host, _, driver = name.partition("@")
        if not (runs := self.of_host(host)):
            if others := self.all_of_host(host):
                raise Refusal(
                    f"{host} has only runs of --python or of --old and --new; name them by id, "
                    f"such as {others[-1].facts.id[:8]}"
                )
            raise Refusal(str(unknown("host", host, self.hosts)))
        if not (matches := on_driver(runs, driver)):
            labels = {entry.facts.driver_label for entry in runs}
            raise Refusal(str(unknown("driver", driver, sorted(labels), f" on {host}")))
        return matches


def on_driver(entries: list[StoredRun], driver: str) -> list[StoredRun]:
    """The runs on one driver, named by whole parts of its version: `580` or `580.178`.

    Of several that fit, it is the one run last. A real installation goes before user-mode runs,
    which `580+user-mode` asks for, unless only those are sufficient.
    """
    version, plus, suffix = driver.partition("+")
    fitting = [
        entry
        for entry in entries
        if f"{entry.facts.driver or 'none'}.".startswith(f"{version}.")
        and entry.facts.driver_label.endswith(plus + suffix)
    ]
    usable = [entry for entry in fitting if entry.facts.is_sufficient] or fitting
    user_mode = all(entry.facts.user_mode_only for entry in usable)
    fitting = [entry for entry in fitting if entry.facts.user_mode_only == user_mode]
    return [each for each in fitting if each.facts.driver_label == fitting[-1].facts.driver_label]
