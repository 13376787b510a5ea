"""Measures the candidates for a question: all once, the best again, and the winner afresh."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from allocators.sizes import MiB, round_up
from allocbench.advice.choosing import Candidate, in_order
from allocbench.advice.question import Question
from allocbench.host.machine import Host
from allocbench.measure.lane import PAGE_BYTES
from allocbench.runner.measuring import Measurement, new_run
from allocbench.runner.plan import Planner
from allocbench.runner.request import Request
from allocbench.runner.schedule import DriverRun, Schedule
from allocbench.store.files import RunFile
from allocbench.store.run import Run, Status
from allocbench.text.terminal import tell

FINALISTS = 5
SCREENING, NARROWING = range(1), range(1, 3)
_RUNGS = 14
_SLACK_BYTES = 16 * MiB


@dataclass
class Search:
    """Its runs go to a scratch folder, so that no history or baseline ever sees them."""

    question: Question
    host: Host
    host_name: str
    scratch: Path
    timeout: float | None = None

    def begin(self, allocators: Sequence[str], limits: Iterable[int | None]) -> Measurement:
        """A row for each limit and allocator, none of them measured yet."""
        request = Request(
            suites=[self.question.suite(limit) for limit in limits],
            allocators=list(allocators),
            workload_path=self.question.name,
            timeout=self.timeout,
        )
        request.trace = self.question.workload
        plan, driver = Planner(request, self.host).plan(), self.host.drivers[0]
        run = new_run(request, plan, self.host, driver, self.host_name, "recommend")
        file = RunFile.create(self.scratch, run)
        return Measurement([DriverRun(driver, file)], Schedule(self.host, plan.jobs))

    def screen(self, underway: Measurement) -> list[Candidate]:
        """Returns the finalists, best first."""
        run = underway.files[0].run
        tell(f"Trying {len(run.rows)} allocators and settings.")
        underway.take(SCREENING)
        finalists = {trial.allocator for trial in self._ordered(run)[:FINALISTS]}
        underway.take(NARROWING, _rows_of(run, finalists))
        return [trial for trial in self._ordered(run) if trial.allocator in finalists]

    def confirm(
        self, underway: Measurement, finalists: list[Candidate], default: str, rounds: int
    ) -> list[Candidate]:
        """The best challenger and the default, as far as they work, from new processes alone. The
        samples that made a winner would flatter it."""
        run = underway.files[0].run
        fresh = range(NARROWING.stop, NARROWING.stop + rounds)
        for challenger in [t.allocator for t in finalists if t.allocator != default] or [default]:
            pair = dict.fromkeys([challenger, default])
            tell(f"Measuring {' and '.join(pair)} afresh.")
            underway.take(fresh, _rows_of(run, pair))
            if all(run.rows[row].status is Status.OK for row in _rows_of(run, [challenger])):
                break
        return self.question.trials(run.rows, time_metric(run), fresh)

    def smallest_limit(self, choice: Candidate) -> tuple[int | None, Run]:
        """Bisects a ladder of limits. The one returned has really been run."""
        least, top = self.question.requested_bytes, choice.peak_bytes + _SLACK_BYTES
        steps = [*np.linspace(least, max(least, top), _RUNGS), 1.1 * top, 1.5 * top]
        known = self.question.memory_limit_bytes
        ceiling = min(self.host.free_bytes[self.host.devices[0]], known or np.inf)
        rungs = sorted(n for n in {round_up(int(s), PAGE_BYTES) for s in steps} if n < ceiling)
        tell("Finding the smallest memory limit that works.")
        underway = self.begin([choice.allocator], rungs or [known])
        run, low, high = underway.files[0].run, 0, len(rungs)
        while low < high:
            middle = (low + high) // 2
            underway.take(SCREENING, {middle})
            low, high = (
                (low, middle) if run.rows[middle].status is Status.OK else (middle + 1, high)
            )
        return rungs[high] if high < len(rungs) else known, run

    def _ordered(self, run: Run) -> list[Candidate]:
        return in_order(self.question.trials(run.rows, time_metric(run)), self.question.goal)


def time_metric(run: Run) -> str:
    return run.suites[run.rows[0].suite].ranked_by[0]


def _rows_of(run: Run, allocators: Iterable[str]) -> set[int]:
    wanted = set(allocators)
    return {index for index, row in enumerate(run.rows) if row.allocator in wanted}
