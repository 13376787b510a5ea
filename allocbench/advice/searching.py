"""Measures the candidates for a question: all once, the best again, and the winner afresh."""

import tempfile
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from allocators import Spec
from allocators.settings import name_of
from allocators.sizes import MiB, format_size, round_up
from allocbench.advice.answering import answer_from, default_of, undeployable
from allocbench.advice.choosing import Candidate, in_order
from allocbench.advice.measured import candidates_in
from allocbench.advice.question import Question
from allocbench.advice.recommendation import Option, Recommendation, RuledOut
from allocbench.host.machine import Host
from allocbench.measure.lane import PAGE_BYTES
from allocbench.results import labels
from allocbench.runner.measuring import Measurement, default_host_name, new_run
from allocbench.runner.plan import Planner
from allocbench.runner.request import Request
from allocbench.runner.schedule import DriverRun, Schedule
from allocbench.store.files import RunFile
from allocbench.store.run import Run, Status
from allocbench.text.messages import LOG

FINALISTS = 5
SCREENING, NARROWING = range(1), range(1, 3)
NEVER_TRIED = {
    "managed": "oversubscribing managed memory can hang a GPU",
    "zero-copy": "its blocks stay on the host, where every read crosses the bus",
    "host-caching": "it is allocbench's own, with no configuration to paste",
    "vmm": "it is allocbench's own, with no configuration to paste",
}
_RUNGS = 14
_SLACK_BYTES = 16 * MiB


def search(
    question: Question, host: Host, rounds: int, timeout: float | None, busy: str | None
) -> Recommendation:
    """Answers from measurements on this host. `busy` says who else uses its GPUs."""
    limit, devices = question.memory_limit_bytes, question.workload.device_count
    unbuilt = {spec: host.why_not_built(Spec.parse(spec)) for spec in question.own_builds()}
    question = replace(question, has_builds=not any(unbuilt.values()))
    with tempfile.TemporaryDirectory() as scratch:
        searcher = Search(question, host, Path(scratch), timeout)
        run, confirmed = searcher.contest(question.deployable(), rounds)
        answer = answer_from(
            question, run, confirmed, candidates_in(run, question), question.ruled_out()
        )
        smallest, ladder = searcher.smallest_limit(answer.choice)

    free = min(host.free_bytes.values())
    disturbed = busy or run.facts.disturbed or ladder.facts.disturbed
    remarks = {
        f"The limit had no effect: this GPU has only {format_size(free)} free.": (limit or 0)
        > free,
        f"Every block was scaled by {question.scale:g}, so the figures are not the real "
        "program's, and no pool sizes were tried.": question.scale != 1,
        f"The trace has {devices} devices. The peak is their sum, limits and pool sizes are for "
        "each.": devices > 1,
    }
    facts = replace(run.facts, disturbed=disturbed, complete=True, rounds=max(8, rounds))
    notes = [*labels.caveats(facts), *(text for text, applies in remarks.items() if applies)]
    untried = [RuledOut(name, "not-tried", reason) for name, reason in NEVER_TRIED.items()]
    untried += [RuledOut(spec, "skipped", reason) for spec, reason in unbuilt.items() if reason]
    names = dict.fromkeys(map(name_of, question.candidates()))
    others = [undeployable(question, name) for name in names if not question.snippets(name)]
    return replace(
        answer,
        source=replace(answer.source, host=default_host_name()),
        smallest_limit_bytes=None if question.workload.unserved_bytes else smallest,
        ruled_out=answer.ruled_out + others + untried,
        notes=notes + answer.notes,
    )


@dataclass
class Search:
    """Makes a search's runs. They go to a scratch folder, where no history or baseline looks."""

    question: Question
    host: Host
    scratch: Path
    timeout: float | None

    def contest(self, allocators: Sequence[str], rounds: int) -> tuple[Run, list[Candidate]]:
        """Returns the run, and the figures of the best challenger and the default. Those are from
        new processes alone, because the samples that made a winner would flatter it."""
        question = self.question
        underway, run = self._begin(allocators, [question.memory_limit_bytes])

        def rows(names: Collection[str]) -> set[int]:
            return {index for index, row in enumerate(run.rows) if row.allocator in names}

        def best_first() -> list[str]:
            return [c.allocator for c in in_order(candidates_in(run, question), question.goal)]

        LOG.info(f"Trying {len(run.rows)} allocators and settings.")
        underway.take(SCREENING)
        screened = best_first()[:FINALISTS]
        underway.take(NARROWING, rows(screened))
        if not (finalists := [name for name in best_first() if name in screened]):
            return run, []
        default, fresh = default_of(question, run), range(NARROWING.stop, NARROWING.stop + rounds)
        for challenger in [name for name in finalists if name != default] or [default]:
            pair = dict.fromkeys([challenger, default])
            LOG.info(f"Measuring {' and '.join(pair)} afresh.")
            underway.take(fresh, rows(pair))
            if all(run.rows[row].status is Status.OK for row in rows([challenger])):
                break
        return run, candidates_in(run, question, fresh)

    def smallest_limit(self, choice: Option) -> tuple[int | None, Run]:
        """Bisects a ladder of limits. The one returned has really been run."""
        least, top = self.question.requested_bytes, choice.peak_bytes + _SLACK_BYTES
        steps = [*np.linspace(least, max(least, top), _RUNGS), 1.1 * top, 1.5 * top]
        known = self.question.memory_limit_bytes
        ceiling = min(self.host.free_bytes[self.host.devices[0]], known or np.inf)
        rungs = sorted(n for n in {round_up(int(s), PAGE_BYTES) for s in steps} if n < ceiling)
        LOG.info("Finding the smallest memory limit that works.")
        underway, run = self._begin([choice.allocator], rungs or [known])

        def works(rung: int) -> bool:
            underway.take(SCREENING, {rung})
            return run.rows[rung].status is Status.OK

        return [*rungs, known][bisect_left(range(len(rungs)), True, key=works)], run

    def _begin(self, specs: Sequence[str], limits: Iterable[int | None]) -> tuple[Measurement, Run]:
        """Plans a row for each limit and allocator, and measures none of them yet."""
        question, driver = self.question, self.host.drivers[0]
        if question.workload.is_trace:  # every backend can do one thread, in the recorded order
            suite = f"replay:threads=one,scale={question.scale}"
        else:
            service = f"light,rate={question.rate}" if question.rate else "saturated"
            suite = f"hot_swap:service={service},kernel_us={question.kernel_us}"
        request = Request(
            suites=[f"{suite},limit_bytes={limit}" if limit else suite for limit in limits],
            allocators=list(specs),
            workload_path=question.workload.name,
            rounds=NARROWING.stop,
            timeout=self.timeout,
        )
        plan = Planner(request, self.host, question.workload.traces).plan()
        run = new_run(request, plan, self.host, driver, "search", "recommend")
        file = RunFile.create(self.scratch, run)
        side = DriverRun(driver, file, plan.jobs)
        return Measurement([side], Schedule(self.host, plan.jobs)), file.run
