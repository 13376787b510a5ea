"""From a request to run files that fill with samples, one for each side."""

import re
import secrets
import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from allocbench import saving
from allocbench.errors import Refusal
from allocbench.host import nvml, probes
from allocbench.host.drivers import Driver
from allocbench.host.exclusive import Busy, locked
from allocbench.host.machine import Host
from allocbench.runner import resuming
from allocbench.runner.plan import Plan, plugin_hashes
from allocbench.runner.progress import progress
from allocbench.runner.request import Request
from allocbench.runner.schedule import DriverRun, Schedule
from allocbench.runner.sides import plan_sides
from allocbench.store import files
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.run import Facts, Run
from allocbench.text.terminal import tell
from allocbench.verdict.changes import Rule

_RETRY_SECONDS = 10


def default_host_name() -> str:
    """Returns the machine's name. Docker and Podman make up a new one for each container, under
    which no night would find the one before, so there the first GPU names the host."""
    name = socket.gethostname().partition(".")[0]
    if not re.fullmatch(r"[0-9a-f]{12}", name):
        return name
    return min(nvml.uuids(), default="container")[:12].lower()


@dataclass(frozen=True)
class RunOptions:
    """Says where a request's runs go, and what to do about a GPU that isn't free."""

    results: Path
    host: str = ""
    """The name to store under; by default, this host's own."""
    allow_busy: bool = False
    wait_seconds: float = 0
    needs_gpu: bool = False
    resume: bool = False
    probe: bool = True
    night: dict[str, str | None] | None = None
    """For a night, what its runs store so that `run --resume` can finish it as one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "host", self.host or default_host_name())


@dataclass
class Measurement:
    """Runs that are under way: the GPUs are locked, and the run files exist."""

    sides: list[DriverRun]
    schedule: Schedule

    @property
    def files(self) -> list[RunFile]:
        return [side.file for side in self.sides]

    def take(self, rounds: range, rows: set[int] | None = None) -> None:
        """Takes those rounds of those rows; by default, of every row that is due in each."""
        self._take(rounds, is_due if rows is None else lambda run, row, number: row in rows)

    def take_each(self, rounds: range, rows_of: Callable[[Run], Collection[int]]) -> None:
        """As `take`, with each side's own rows."""
        self._take(rounds, lambda run, row, number: row in rows_of(run))

    def _take(self, rounds: range, is_wanted: Callable[[Run, int, int], bool]) -> None:
        with progress() as watch:
            self.schedule.run(self.sides, rounds, watch, is_wanted)
        for side in self.sides:  # each worker loads a plugin afresh
            if plugin_hashes(side.jobs) != side.file.run.environment["plugins"]:
                side.file.mark_disturbed("a plugin's file changed while it was measured")


def is_due(run: Run, row: int, number: int) -> bool:
    """Spreads a steady row's fewer rounds over the run."""
    own, planned = run.rows[row].rounds, run.facts.rounds
    return not own or number * own % planned < own


@contextmanager
def measurement(
    request: Request, options: RunOptions, rule: Rule | None = None
) -> Iterator[Measurement]:
    """Takes the planned rounds, lets the caller do more, and then closes the runs. They store the
    rule that they will be judged by."""
    files.check_host_name(options.host)
    unfinished = (
        resuming.unfinished(History(options.results), options.host) if options.resume else []
    )
    if unfinished:
        request = resuming.stored_request(unfinished[0].run, request)
    request.check()
    saving.check_writable(options.results)
    opening = Host.open(request.drivers, request.devices, request.timeout, request.pythons)
    with opening as host, ExitStack() as stack:
        disturbed = _claim(host, options, stack)
        sides = plan_sides(request, host)
        schedule = Schedule(host, [job for side in sides for job in side.plan.jobs])
        group = unfinished[0].run.facts.group if unfinished else secrets.token_hex(8)
        runs = [new_run(request, s.plan, host, s.driver, options.host, group) for s in sides]
        for side, run in zip(sides, runs, strict=True):
            run.facts.on_trial, run.facts.side = side.on_trial, side.name
        resuming.check_unchanged(unfinished, runs)
        for file in unfinished:
            stack.enter_context(locked(file.run.facts.id, f"run {file.run.facts.id[:8]}"))
            file.drop_torn_line()
        made = list(unfinished)
        for side, run in list(zip(sides, runs, strict=True))[len(made) :]:
            run.request |= resuming.rule_options(rule) if rule else {}
            run.request |= {"night": options.night} if options.night else {}
            probed = options.probe and run.facts.stands_for_driver  # probes ask the driver alone
            answers = host.probe(side.driver, schedule.config) if probed else {}
            run.probes = probes.to_stored(answers)
            run.facts.started = files.now(after=made[-1].run.facts.started if made else None)
            stack.enter_context(locked(run.facts.id, f"run {run.facts.id[:8]}"))
            made.append(RunFile.create(options.results, run))
        for file in made if disturbed else ():
            file.mark_disturbed(str(disturbed))
        pairs = zip(sides, made, strict=True)
        underway = Measurement([DriverRun(s.driver, f, s.plan.jobs) for s, f in pairs], schedule)
        underway.take(range(request.round_count))
        yield underway
        for file in made:
            file.finish()


def _claim(host: Host, options: RunOptions, stack: ExitStack) -> str | None:
    if not host.devices and options.needs_gpu:
        raise Refusal("no NVIDIA driver is installed, and this command needs a GPU")
    if not host.devices:
        tell("No NVIDIA driver is installed, so only host memory can be measured.")
    deadline, told = time.monotonic() + options.wait_seconds, False
    while True:
        try:
            disturbed = stack.enter_context(host.claim(options.allow_busy))
        except Busy as busy:
            if (left := deadline - time.monotonic()) <= 0:
                waited = (
                    f"gave up after {options.wait_seconds:g} s: " if options.wait_seconds else ""
                )
                raise Busy(f"{waited}{busy}") from None
            if not told:
                tell(f"Waiting up to {options.wait_seconds:g} s: {busy}")
            told = True
            time.sleep(min(left, _RETRY_SECONDS, options.wait_seconds / 10))
        else:
            return disturbed


def new_run(request: Request, plan: Plan, host: Host, driver: Driver, name: str, group: str) -> Run:
    facts = Facts(
        id=secrets.token_hex(20),
        host=name,
        started=files.now(),
        profile=request.profile,
        rounds=request.round_count,
        gpu=host.gpus[host.devices[0]].name if host.devices else None,
        driver=driver.library.version if driver.library else None,
        kernel_driver=nvml.kernel_driver() if driver.library else None,
        user_mode_only=driver.forks.folder is not None,
        group=group,
    )
    rows = [replace(row, samples=[]) for row in plan.rows]
    environment = host.environment(driver, [file.source for file in request.suite_files.values()])
    environment["plugins"] = plugin_hashes(plan.jobs)
    return Run(facts, request.to_stored(), environment, {}, request.suite_infos, rows)
