"""Shows asv the stored runs as if each were a commit. `asv.conf.json` loads this module."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.environment import ExistingEnvironment
from asv.repo import NoSuchNameError, Repo
from asv.util import UserError

from allocbench.asv_bridge import commands, programs
from allocbench.asv_bridge.catalogue import all_benchmarks
from allocbench.asv_bridge.run_record import ENVIRONMENT_NAME, timestamp_ms
from allocbench.errors import Refusal
from allocbench.store.history import History

CONFIGURATION = {
    "version": 1,
    "project": "allocbench",
    "dvcs": "allocbench",
    "environment_type": "allocbench",
    "plugins": [f".{__name__}"],  # without the dot, asv silently loads nothing
    "launch_method": "forkserver",
    "branches": ["runs"],
}
"""What any asv.conf.json needs besides its folders. A test holds the checkout's to this."""

SCRATCH_VARIABLE = "ALLOCBENCH_SCRATCH"
"""Where a bare `asv run` keeps a measurement for the several benchmarks that report it."""

_stock_load = Benchmarks.load


def setup() -> None:
    """asv's hook for a plugin that has been loaded."""
    os.environ[SCRATCH_VARIABLE] = commands.scratch_folder()
    commands.install()
    Benchmarks.load = staticmethod(_load_benchmarks)  # asv has no hook for it


def _load_benchmarks(conf: Any, regex: Any = None) -> Any:
    """Falls back on the catalogue. Git leaves out the stored list, which any host may write.
    The benchmarks of users' programs are listed beside their runs."""
    try:
        listed = [*_stock_load(conf).values()]
    except UserError:
        listed = [*all_benchmarks().values()]
    return Benchmarks(conf, listed + programs.kept(Path(conf.results_dir)), regex)


class ThisPython(ExistingEnvironment):
    """The interpreter that runs asv. Its path or version in the name would split each series."""

    tool_name = "allocbench"
    name = ENVIRONMENT_NAME
    python = "3"

    def __init__(self, conf: Any, python: str, requirements: Any, variables: Any) -> None:
        super().__init__(conf, "same", requirements, variables)


class Runs(Repo):
    """One branch, in the order of time. Each host's first run on a driver is a tag."""

    dvcs = "allocbench"
    _default_branch = "runs"

    def __init__(self, url: str, mirror_path: str) -> None:
        self.history = History(Path(url))
        self._facts = {entry.facts.id: entry.facts for entry in self.history.driver_runs}
        self._ids = list(self._facts)
        self._position = {run_id: index for index, run_id in enumerate(self._ids)}

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        pass

    def get_hash_from_name(self, name: str | None) -> str | None:
        if name in self._facts:
            return name
        if name in (None, "HEAD", self._default_branch):
            return self._ids[-1] if self._ids else None
        try:
            return self.history.find(name).facts.id
        except Refusal as error:
            raise NoSuchNameError(str(error)) from error

    def get_name_from_hash(self, commit: str) -> str | None:
        facts = self._facts.get(commit)
        return f"{facts.host}@{facts.driver_label}" if facts else None

    def get_date(self, hash: str) -> int:
        return timestamp_ms(self._facts[hash])

    def get_date_from_name(self, name: str) -> int:
        return self.get_date(str(self.get_hash_from_name(name)))

    @cached_property
    def _first_runs(self) -> dict[str, str]:
        return {str(self.get_name_from_hash(run_id)): run_id for run_id in reversed(self._ids)}

    def get_tags(self) -> dict[str, str]:
        return dict(self._first_runs)

    def get_branch_commits(self, branch: str | None) -> list[str]:
        return self._ids[::-1]

    def get_revisions(self, commits: set[str]) -> dict[str, int]:
        return {commit: self._position[commit] for commit in commits if commit in self._position}

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"{commit_a}..{commit_b}"

    def get_hashes_from_range(self, range: str) -> list[str]:
        after, dots, last = range.rpartition("..")
        return self._ids[self._count_to(after) if dots else 0 : self._count_to(last)][::-1]

    def _count_to(self, name: str) -> int:
        if (commit := self.get_hash_from_name(name or None)) not in self._position:
            raise NoSuchNameError(f"{name or 'HEAD'} names no run of a host's history")
        return self._position[commit] + 1
