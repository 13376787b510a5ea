"""What the user asks to have measured, and whether that makes sense."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from allocators import Spec, Unsupported, names
from allocators.settings import name_of, parse_settings, unknown
from allocbench.errors import Refusal
from allocbench.host.drivers import SYSTEM_DRIVER
from allocbench.host.environments import interpreter
from allocbench.launch import candidates
from allocbench.measure.suite import WITHOUT_GPU, Suite, suites
from allocbench.measure.suite_file import SuiteFile, split_path
from allocbench.runner.program_suite import ProgramRequest
from allocbench.store.run import PROGRAM, SuiteInfo
from allocbench.traces import Trace, read

ROUNDS = {"quick": 3, "standard": 8}
STEADY_ROUNDS = {"quick": 2, "standard": 3}
"""By profile: the rounds for steady rows, unless the user gives a number of rounds, or asks for a
verdict between sides."""


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _anchored_suite(spec: str) -> str:
    return _absolute(parts[0]) + parts[1] if (parts := split_path(spec)) else spec


@dataclass
class Request:
    """A run stores these fields, so that it can be resumed."""

    profile: str = "quick"
    suites: list[str] = field(default_factory=list)
    allocators: list[str] = field(default_factory=list)
    extra_allocators: list[str] = field(default_factory=list)
    workload_path: str | None = None
    devices: list[int] | None = None
    drivers: list[str] = field(default_factory=list)
    rounds: int | None = None
    timeout: float | None = None
    left_out: list[str] = field(default_factory=list)
    """Allocators' names."""
    pythons: list[str] = field(default_factory=list)
    old: str | None = None
    new: str | None = None
    """With `old`: the specs of two allocators, or of two builds of one."""
    program: dict[str, Any] | None = None
    """The fields of a `ProgramRequest`. Like `suites`, it takes the place of the profile's."""
    steady_rounds: int | None = None

    def check(self) -> None:
        """Raises for anything that is wrong whatever the host."""
        if self.profile not in ROUNDS:
            raise unknown("profile", self.profile, ROUNDS)
        for name, least in (("rounds", 1), ("steady_rounds", 2)):
            given = getattr(self, name)
            if given is not None and not (type(given) is int and least <= given <= 1000):
                raise Refusal(f"{name} must be a whole number from {least} to 1000, not {given!r}")
        if self.timeout is not None and not 0 < self.timeout <= 86400:
            raise Refusal(f"timeout must be from 1 to 86400 seconds, not {self.timeout!r}")
        self._check_sides()
        specs = [*self.allocators, *self.extra_allocators, *filter(None, (self.old, self.new))]
        if program := self.own_program:
            program.program()
            candidates.named(specs, program.tries, None)
        for spec in specs if self.chosen_suites else ():
            try:
                Spec.parse(spec)
            except Unsupported:
                continue  # costs its own rows
        for name in self.left_out:
            if name not in names():
                raise unknown("allocator", name, names())
        if not (program or any(self.allocators_for(each, True) for each, _ in self.chosen_suites)):
            raise Refusal("--without leaves no allocator to measure")
        if not any(suite.takes_workload for suite, _ in self.chosen_suites) and self.workload_path:
            takers = " or ".join(name for name, suite in suites().items() if suite.takes_workload)
            raise Refusal(f"none of the chosen suites takes --workload; use -s {takers}")
        _ = self.trace

    def _check_sides(self) -> None:
        has_pair = (self.old, self.new) != (None, None)
        if has_pair and not (self.old and self.new):
            raise Refusal("--old and --new go together, and each takes an allocator's spec")
        if has_pair and (self.allocators or self.extra_allocators or self.left_out):
            raise Refusal(
                "--old and --new name the allocators, so leave out -a, --with and --without"
            )
        if not all(self.pythons):
            raise Refusal("--python is empty; name a Python, or an environment's folder")
        ways = {
            "several of --driver": len(self.drivers) > 1,
            "--python": self.pythons,
            "--old and --new": has_pair,
        }
        if len(given := [way for way, is_given in ways.items() if is_given]) > 1:
            raise Refusal(f"a verdict is on one change: give {given[0]} or {given[1]}, not both")

    def to_stored(self) -> dict[str, Any]:
        """The options as a run file has them."""
        return {name.removesuffix("_path"): v for name, v in asdict(self.anchored()).items()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        names = {each.name.removesuffix("_path"): each.name for each in fields(cls)}
        return cls(**{name: stored[key] for key, name in names.items() if key in stored})

    def anchored(self) -> Self:
        """With paths that mean the same from any folder."""
        drivers = [d if d == SYSTEM_DRIVER else _absolute(d) for d in self.drivers]
        return replace(
            self,
            suites=[_anchored_suite(spec) for spec in self.suites],
            drivers=drivers,
            pythons=[*map(interpreter, self.pythons)],
            workload_path=self.workload_path and _absolute(self.workload_path),
        )

    @property
    def own_program(self) -> ProgramRequest | None:
        return ProgramRequest(**self.program) if self.program else None

    @property
    def suite_infos(self) -> dict[str, SuiteInfo]:
        own = {PROGRAM: self.own_program.info()} if self.own_program else {}
        return own | {suite.name: suite.info for suite, _ in self.chosen_suites}

    @property
    def round_count(self) -> int:
        return self.rounds or ROUNDS[self.profile]

    @property
    def fewer_rounds(self) -> int | None:
        """The rounds for steady rows, if they are fewer than the others'."""
        has_sides = len(self.drivers) > 1 or self.pythons or self.old
        usual = None if self.rounds or has_sides else STEADY_ROUNDS[self.profile]
        rounds = self.steady_rounds or usual
        return rounds if rounds and rounds < self.round_count else None

    @cached_property
    def trace(self) -> Trace | None:
        return read(Path(self.workload_path)) if self.workload_path is not None else None

    @cached_property
    def suite_files(self) -> dict[str, SuiteFile]:
        """The user's own suites, by name."""
        found: dict[str, SuiteFile] = {}
        for path in (Path(_absolute(parts[0])) for parts in map(split_path, self.suites) if parts):
            file = SuiteFile.read(path)
            if found.setdefault(path.stem, file).source != file.source:
                raise Refusal(f"{found[path.stem].path} and {path} would have the same name")
        return found

    @cached_property
    def chosen_suites(self) -> list[tuple[Suite, dict[str, Any]]]:
        """Each with its settings."""
        if not (self.suites or self.program):
            chosen = [
                suite for suite in suites().values() if suite.quick or self.profile != "quick"
            ]
            return [(suite, {}) for suite in sorted(chosen, key=lambda suite: not suite.quick)]
        found = []
        for spec in self.suites:
            if parts := split_path(spec):
                suite = self.suite_files[Path(parts[0]).stem].load()
                spec = suite.name + parts[1]
            elif name_of(spec) in suites():
                suite = suites()[name_of(spec)]
            elif name_of(spec) == PROGRAM:
                raise Refusal(f"the suite {PROGRAM} is your own command; give --program 'COMMAND'")
            else:
                raise unknown("suite", name_of(spec), suites())
            if (entry := (suite, parse_settings(spec, suite.parsers))) not in found:
                found.append(entry)
        return found

    def allocators_for(self, suite: Suite, has_gpu: bool) -> list[str]:
        usual = suite.quick if self.profile == "quick" and suite.quick else suite.standard
        if not has_gpu and not suite.least_lanes:
            usual += WITHOUT_GPU
        specs = [*(self.allocators or usual), *self.extra_allocators]
        kept = (spec.strip() for spec in specs if name_of(spec) not in self.left_out)
        return list(dict.fromkeys(kept))
