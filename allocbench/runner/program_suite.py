"""The suite `program`: the user's own command, stored and judged like any other suite.

It has no file in `benchmarks/`, because its metrics are the user's, and because a worker's context
would take the program's GPU memory. The harness starts each sample itself.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from allocators import FreeOrder, Memory, Traits
from allocbench.errors import Refusal
from allocbench.host.drivers import Driver
from allocbench.host.machine import Host
from allocbench.launch import candidates
from allocbench.launch.deployment import Deployment
from allocbench.launch.program import Program
from allocbench.launch.sampling import Outcome, Sampler
from allocbench.measure.suite import Case, Setup
from allocbench.measure.timing import Figures
from allocbench.measure.worker import Job
from allocbench.store.run import PROGRAM, Metric, Role, Row, Sample, Status, SuiteInfo
from allocbench.text.messages import LOG

VERSION = "1"
_FIRST_RUN_SECONDS = 3600
_LABEL_CHARS = 60


@dataclass(frozen=True)
class ProgramRequest:
    """The options as they were typed. The shell expands the command, so no run stores a value."""

    command: str
    tries: list[str] = field(default_factory=list)
    metrics: list[str] = field(default_factory=list)
    higher: list[str] = field(default_factory=list)
    same: str | None = None
    ready: str | None = None
    load: str | None = None

    def program(self) -> Program:
        if not self.command.strip():
            raise Refusal("--program is empty; give the command in quotes")
        options = (self.metrics, self.higher, self.same, self.ready, self.load)
        return Program.parse(["/bin/sh", "-c", self.command], *options)

    def info(self) -> SuiteInfo:
        """Every judged metric must be better when lower, so the others are judged as `1/NAME`."""
        metrics: dict[str, Metric] = {}
        for each in self.program().metrics:
            judged = Metric("count", Role.DETAIL if metrics else Role.HEADLINE)
            metrics[f"1/{each.name}" if each.higher_is_better else each.name] = judged
            metrics.setdefault(each.name, Metric("count", Role.CONTEXT))
        metrics["seconds"] = Metric("seconds", Role.DETAIL if metrics else Role.HEADLINE)
        metrics["peak_bytes"] = Metric("bytes", Role.HEADLINE)
        first, *others = metrics
        question = f"How does `{' '.join(self.command.split())}` do?"
        return SuiteInfo(question, metrics, (first,), tuple(others), title="Your program")


def stored_options(command: str | None, *others: Any) -> dict[str, Any] | None:
    """Returns a `ProgramRequest` as a `Request` holds it, or None if there is no program."""
    if command is None and any(others):
        raise Refusal("--try, --metric, --higher, --same, --ready and --load go with --program")
    return None if command is None else asdict(ProgramRequest(command, *others))


@dataclass(frozen=True)
class _Setup(Setup):
    """Its allocator is a candidate's name, which is no spec."""

    plugin: str | None = None

    @property
    def traits(self) -> Traits:
        return Traits(Memory.DEVICE, FreeOrder.SYNCHRONOUS, caches=False, plugin=self.plugin)


@dataclass(frozen=True, kw_only=True)
class ProgramJob(Job):
    program: Program
    candidate: Deployment
    first: Outcome
    """The default's, on the first side, whose output each sample must have."""

    @property
    def kernels(self) -> tuple[str, ...]:
        return ()

    def sample(self, host: Host, driver: Driver) -> Sample:
        (row,), figures = self.cases, Figures()
        with figures.batch(cpu_exponent=0) as values:  # how it follows the CPU's speed is unknown
            sampler = Sampler.on(host, driver, self.program)
            outcome = sampler.take(self.candidate, self.deadline_seconds, watched=True)
            values.update(outcome.metrics, seconds=outcome.seconds)
            inverted = (each.name for each in self.program.metrics if each.higher_is_better)
            values.update((f"1/{name}", 1 / values[name]) for name in inverted if name in values)
        assert outcome.inside
        if outcome.status is not Status.OK:
            return Sample(row, outcome.status, outcome.reason)
        if outcome.used_no_gpu:
            return Sample(row, Status.CRASHED, candidates.NO_GPU)
        if cause := _wrong_driver(outcome, driver) or outcome.inside.not_on:
            return Sample(row, Status.SKIPPED, f"it was not in effect: {cause}")
        if change := candidates.other_output(outcome, self.first):
            return Sample(row, Status.WRONG_DATA, change)
        if cause := candidates.other_unit(outcome, self.first):
            return Sample(row, Status.SKIPPED, cause)
        figures.set("peak_bytes", max(outcome.peak_bytes, outcome.inside.peak_bytes))
        unchecked = None if self.program.same else "its output was not checked"
        for remark in filter(None, (unchecked, outcome.inside.caveat)):
            figures.remark(remark)
        return Sample(row, metrics=figures.metrics(), notes=figures.notes)


def _wrong_driver(outcome: Outcome, driver: Driver) -> str | None:
    """A program's RPATH, or a script that starts it, may choose a driver of its own."""
    paths = map(Path, outcome.inside.libraries if outcome.inside else ())
    loaded = {path.resolve() for path in paths if path.name.startswith("libcuda.so")}
    if driver.library and (others := loaded - {Path(driver.library.path).resolve()}):
        return (
            f"the program loaded {min(others).name} from a folder of its own, and not this driver"
        )
    if driver.forks.folder and not loaded:
        return "which driver the program loaded can't be seen, as in a container or under sudo"
    return None


def plan(
    request: ProgramRequest,
    specs: list[str],
    with_default: bool,
    host: Host,
    timeout: float | None,
    first_row: int,
) -> tuple[list[Row], list[Job]]:
    """Runs the program once or twice to check it, which also warms the caches that it has."""
    if not host.devices:
        raise Refusal("no NVIDIA driver is installed, and --program needs a GPU")
    program, driver = request.program(), host.drivers[0]
    LOG.info("Checking that the program runs as it is.")
    checks, sampler = list[Outcome](), Sampler.on(host, driver, program)
    for _ in range(2 if program.same else 1):
        checks.append(sampler.take(candidates.DEFAULT, timeout or _FIRST_RUN_SECONDS, watched=True))
        candidates.check_default(program, checks[-1])
    if cause := _wrong_driver(first := checks[0], driver):
        raise Refusal(cause)
    if change := candidates.other_output(checks[-1], first):
        raise Refusal(f"the program disagrees with itself, so nothing can be checked: {change}")
    deadline = timeout or 60 + 10 * first.elapsed

    label = " ".join(request.command.split())
    label = label if len(label) <= _LABEL_CHARS else f"{label[: _LABEL_CHARS - 1]}…"
    chosen = candidates.named(specs, request.tries, candidates.frameworks_of(first)[0])
    rows, jobs = list[Row](), list[Job]()
    for index, each in enumerate([candidates.DEFAULT] * with_default + chosen, first_row):
        # The first half names the program in asv. The second keeps a night from passing against
        # one with another value in a --try, another output or another unit.
        digest = _hash(VERSION, asdict(request) | {"tries": None})
        digest += _hash(each.is_users and each.variables, first.captured, first.units)
        rows.append(Row(PROGRAM, each.allocator, {"command": label}, digest, Memory.DEVICE.value))
        setup = _Setup(each.allocator, devices=host.devices, plugin=each.plugin)
        about = {"program": program, "candidate": each, "first": first}
        jobs.append(ProgramJob(PROGRAM, setup, {index: Case()}, deadline, **about))  # type: ignore[arg-type]
    return rows, jobs


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]
