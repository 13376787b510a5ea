"""From a request to finished run files, one for each driver."""

from __future__ import annotations

import copy
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from allocbench.measure import nvml
from allocbench.measure.host import Driver, Host
from allocbench.measure.plan import Plan, Planner
from allocbench.measure.request import Request
from allocbench.measure.schedule import Schedule, Side
from allocbench.report.progress import progress
from allocbench.report.terminal import tell
from allocbench.store import files
from allocbench.store.files import RunFile
from allocbench.store.run import Facts, Run


def default_host_name() -> str:
    return socket.gethostname().partition(".")[0]


@dataclass
class Measurement:
    """The GPUs are ours, and the runs are on disk."""

    sides: list[Side]
    schedule: Schedule

    @property
    def files(self) -> list[RunFile]:
        return [side.file for side in self.sides]

    def take(self, rounds: range, rows: list[int] | None = None) -> None:
        with progress() as watch:
            self.schedule.run(self.sides, rounds, watch, rows)


@contextmanager
def measurement(
    request: Request, results: Path, host_name: str, allow_busy: bool = False
) -> Iterator[Measurement]:
    """Takes the planned rounds, lets the caller take more, and then closes the runs."""
    files.check_host_name(host_name)
    request.check()
    with Host.open(request.drivers, request.devices, request.timeout) as host:
        if not host.devices:
            tell("No NVIDIA driver is installed, so only host memory can be measured.")
        elif not host.can_see_processes:
            tell("NVML can't list the GPU's processes, so only its memory is watched for others.")
        with host.claim(allow_busy) as disturbed:
            plan = Planner(request, host).plan()
            schedule = Schedule(host, plan.jobs)
            group = secrets.token_hex(8)
            runs = [_new_run(request, plan, host, each, host_name, group) for each in host.drivers]
            made = [RunFile.create(results, run) for run in runs]
            for file in made if disturbed else ():
                file.mark_disturbed(str(disturbed))
            underway = Measurement(
                [Side(*pair) for pair in zip(host.drivers, made, strict=True)], schedule
            )
            underway.take(range(request.round_count))
            yield underway
            for file in made:
                file.finish()


def _new_run(
    request: Request, plan: Plan, host: Host, driver: Driver, name: str, group: str
) -> Run:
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
    suites = {suite.name: suite.info for suite, _ in request.chosen_suites}
    return Run(
        facts, asdict(request), host.environment(driver), {}, suites, copy.deepcopy(plan.rows)
    )
