"""Takes the samples: in each round, every job of every side once, in shuffled order."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from allocbench.host import probes
from allocbench.host.drivers import Driver
from allocbench.host.forks import TaskResult
from allocbench.host.machine import Host
from allocbench.measure import worker
from allocbench.measure.worker import Job, Started
from allocbench.runner.program_suite import ProgramJob
from allocbench.store.files import RunFile
from allocbench.store.run import Row, Run, Sample, Status


@dataclass(frozen=True)
class DriverRun:
    """One side: its driver, the run that its samples go to, and the jobs that take them."""

    driver: Driver
    file: RunFile
    jobs: Sequence[Job]


class Step(NamedTuple):
    """The sample that is about to be taken."""

    round: int
    what: str
    done: int
    total: int
    seconds_left: float | None


class Schedule:
    def __init__(self, host: Host, jobs: Sequence[Job]) -> None:
        self._host, self._jobs = host, jobs
        self._seconds: dict[int, float] = {}
        for driver in host.drivers:
            for job in jobs:
                driver.forks.prepare(job.setup.traits)
        modules = {*probes.KERNELS, *(name for job in jobs for name in job.kernels)}
        self.config = host.worker_config(modules)

    def run(
        self,
        sides: Sequence[DriverRun],
        rounds: range,
        watch: Callable[[Step], None],
        is_wanted: Callable[[Run, int, int], bool],
    ) -> None:
        """Takes the samples of those rounds that the runs lack. `is_wanted` is asked about each
        run, row and round."""

        def remaining(number: int, side: DriverRun, job: Job) -> list[int]:
            run = side.file.run
            wanted = (row for row in job.cases if is_wanted(run, row, number))
            return [row for row in wanted if _lacks(run.rows[row], number, rounds)]

        for driver in self._host.drivers:
            driver.forks.settle()
        queue = []
        for number in rounds:
            turns = [(number, side, job) for side in sides for job in side.jobs]
            queue += random.sample(turns, len(turns))
        done = 0
        while queue := [turn for turn in queue if remaining(*turn)]:
            number, side, job = queue[0]
            what = f"{job.suite}, {job.setup.allocator}"
            watch(Step(number, what, done, done + len(queue), self._time_for(queue)))
            cases = {row: job.cases[row] for row in remaining(number, side, job)}
            self._seconds[id(job)] = self._sample(number, side, replace(job, cases=cases))
            done += 1

    def with_their_jobs(self, rows: set[int]) -> set[int]:
        """Those rows, and all that share a process with one of them."""
        return {row for job in self._jobs if rows & job.cases.keys() for row in job.cases}

    def _time_for(self, queue: list[tuple[int, DriverRun, Job]]) -> float | None:
        if not self._seconds:
            return None
        usual = fmean(self._seconds.values())
        return sum(self._seconds.get(id(job), usual) for _, _, job in queue)

    def _sample(self, number: int, side: DriverRun, job: Job) -> float:
        """Runs one job in a fresh process, stores its samples, and returns the seconds it took."""
        task, began = partial(worker.measure, job, self.config), time.monotonic()
        if isinstance(job, ProgramJob):
            outcome = TaskResult([job.sample(self._host, side.driver)])
        else:
            outcome = side.driver.forks.run(task, job.deadline_seconds, job.setup.traits)
        samples = [result for result in outcome.results if isinstance(result, Sample)]
        samples += _losses(job, side.file.run, outcome, len(samples))
        side.file.add_samples(number, samples, seconds := time.monotonic() - began)
        free = next((each.free_bytes for each in outcome.results if isinstance(each, Started)), {})
        disturbed = side.file.run.facts.disturbed or self._host.watch.disturbance(side.driver, free)
        if disturbed:
            side.file.mark_disturbed(disturbed)
        return seconds


def _losses(job: Job, run: Run, outcome: TaskResult, finished: int) -> list[Sample]:
    """The failed samples for a worker that died. It costs the case that it was in, and the later
    ones too if it never reached a case, or is the job's second to use up its deadline."""
    rows = list(job.cases)[finished:]
    if not rows or (finished and not outcome.failure):
        return []
    status = Status.TIMED_OUT if outcome.timed_out else Status.CRASHED
    reason = outcome.failure or "the worker ended without a result"
    hung_before = outcome.timed_out and any(
        (row.suite, row.allocator, row.status) == (job.suite, job.setup.allocator, status)
        for row in run.rows
    )
    later = rows[1:] if hung_before or not outcome.results else []
    return [
        Sample(rows[0], status, reason),
        *(Sample(row, status, f"not reached: {reason}") for row in later),
    ]


def _lacks(row: Row, number: int, rounds: range) -> bool:
    """Whether the row still needs that round. One that failed is not tried again in `rounds`."""
    taken = (sample for sample in row.samples if sample.round in rounds)
    return not row.skipped and all(s.round != number and s.status is Status.OK for s in taken)
