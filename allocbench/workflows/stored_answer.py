"""A recommendation from stored runs, for a machine with no GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from allocators.sizes import format_size
from allocbench.errors import Refusal
from allocbench.report import units
from allocbench.report.recommendation import Recommendation, RuledOut
from allocbench.store.run import Row, Run, Status
from allocbench.workflows.answering import answer_from, default_of, undeployable
from allocbench.workflows.question import Question, is_sized
from allocbench.workflows.searching import time_metric
from allocbench.workflows.stored import load, open_history


def from_stored(question: Question, results: Path) -> Recommendation:
    """From a run on the question's own workload, or else on the suites' default one."""
    found = _best_stored(question, results)
    is_own = _is_own(question, found)
    workload = question.name if is_own else "the suite's default workload"
    is_foreign, notes = bool(question.files) and not is_own, []
    if is_foreign:
        notes.append(
            f"No stored run has measured {question.name}. These figures are another workload's, "
            "and don't predict its time or its peak."
        )

    excluded = []
    for row in found.rows:
        if not question.snippets(row.allocator):
            excluded.append(undeployable(question, row.allocator))
        elif is_foreign and is_sized(row.allocator):
            excluded.append(RuledOut(row.allocator, "not-tried", "is sized for another workload"))
    names = {each.allocator for each in excluded}
    usable = [row for row in found.rows if row.allocator not in names]
    measured = question.trials(usable, time_metric(found))
    if question.memory_limit_bytes and is_foreign:
        notes.append("The limit was not checked.")
    elif limit := question.memory_limit_bytes:
        notes.append("The limit was not enforced, only set against the stored peaks.")
        for trial in [each for each in measured if each.peak_bytes > limit]:
            measured.remove(trial)
            reason = f"held {format_size(trial.peak_bytes)}, which is over the limit"
            excluded.append(RuledOut(trial.allocator, "over-limit", reason))
    if not question.is_trace:
        notes.append("Stored figures don't follow --rate or --kernel-us.")
    answer = answer_from(question, found, measured, measured, excluded)
    return replace(
        answer,
        workload=workload,
        memory_limit_bytes=None if is_foreign else question.memory_limit_bytes,
        source=replace(answer.source, run=found.facts.id),
        notes=[*units.caveats(found.facts), *notes, *answer.notes],
    )


def _is_own(question: Question, run: Run) -> bool:
    return any(row.notes.get("trace") == question.workload.digest for row in run.rows)


def _best_stored(question: Question, results: Path) -> Run:
    """The first case on the user's own files; and of those, the first that sets the default against
    something else."""
    best, found = None, None
    for run in _stored_cases(question, results):
        is_own = _is_own(question, run)
        ran = {r.allocator for r in run.rows if r.status is Status.OK}
        deployable = {allocator for allocator in ran if question.snippets(allocator)}
        if not deployable or not (is_own or "workload" not in run.rows[0].params):
            continue
        has_default = default_of(question, run.rows) in deployable
        merits = (is_own or not question.files, has_default, len(deployable) > 1)
        if best is None or merits > best:
            best, found = merits, run
        if all(merits):
            break
    if found is None:
        raise Refusal(
            f"there is no GPU here, and {results} holds no run from one that suits {question.name}"
            "; name a results folder with --results, or ask on a GPU host"
        )
    return found


def _stored_cases(question: Question, results: Path) -> Iterator[Run]:
    """Latest first, and indicative runs last, each cut down to the rows of one suitable case."""
    entries = [
        entry
        for entry in reversed(open_history(results).entries)
        if entry.facts.gpu and entry.facts.complete and not entry.facts.disturbed
    ]
    for entry in sorted(entries, key=lambda each: not each.facts.is_sound):
        run = load(entry)
        for suite in ("replay",) if question.is_trace else ("hot_swap", "hot_load"):
            cases: dict[str, list[Row]] = {}
            for row in run.rows:
                plain = not row.params.keys() & {"scale", "limit_bytes"}
                if row.suite == suite and plain and row.params.get("service", "light") == "light":
                    cases.setdefault(row.case, []).append(row)
            for rows in cases.values():
                if any(row.status is Status.OK for row in rows):
                    yield replace(run, rows=rows)
