"""A recommendation from stored runs, for a machine with no GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from allocators.sizes import format_size
from allocbench.advice.answering import answer_from, default_of, undeployable
from allocbench.advice.question import Question, is_sized
from allocbench.advice.recommendation import Recommendation, RuledOut
from allocbench.advice.searching import time_metric
from allocbench.errors import Refusal
from allocbench.results import labels
from allocbench.store.opening import example_results, load, open_history
from allocbench.store.run import Row, Run, Status


def from_stored(question: Question, results: Path, or_examples: bool = False) -> Recommendation:
    """From a run on the question's own workload, or else on the suites' default one. `or_examples`
    turns to the runs that ship with the package if the folder has none that suits."""
    found = _best_stored(question, results)
    if found is None and or_examples:
        with example_results() as folder:
            found = _best_stored(question, folder)
    if found is None:
        raise Refusal(
            f"there is no GPU here, and {results} holds no run from one that suits {question.name}"
            "; name a results folder with --results, or ask on a GPU host"
        )
    is_foreign, notes = not _is_own(question, found), []
    if is_foreign:
        notes.append(
            f"No stored run has measured {question.name} under {found.rows[0].suite}. These "
            "figures are another workload's, and don't predict its time or its peak."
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
        over = [each for each in measured if each.peak_bytes > limit]
        for trial in over:
            measured.remove(trial)
            reason = f"held {format_size(trial.peak_bytes)}, which is over the limit"
            excluded.append(RuledOut(trial.allocator, "over-limit", reason))
        if over and not measured:
            raise Refusal(
                f"every allocator held more than {format_size(limit)} in run {found.facts.id[:8]}, "
                "which had no limit; a cache may still fit under one, so ask on a GPU host"
            )
    remarks = {
        "hot_load only allocates, on an idle GPU, so it shows neither copies nor stutter.": (
            found.rows[0].suite == "hot_load"
        ),
        "Stored figures don't follow --rate or --kernel-us.": not question.is_trace,
        "Stored figures don't follow --scale.": question.scale != 1,
    }
    notes += [text for text, applies in remarks.items() if applies]
    answer = answer_from(question, found, measured, measured, excluded)
    return replace(
        answer,
        workload="the suite's default workload" if is_foreign else question.name,
        memory_limit_bytes=None if is_foreign else question.memory_limit_bytes,
        source=replace(answer.source, run=found.facts.id),
        ruled_out=[*answer.ruled_out, *_not_in(found, question)],
        notes=[*labels.caveats(found.facts), *notes, *answer.notes],
    )


def _not_in(run: Run, question: Question) -> list[RuledOut]:
    """What a search on a GPU would have tried too, apart from pool sizes."""
    there = {row.allocator for row in run.rows}
    return [
        RuledOut(spec, "not-tried", "not in that run")
        for spec in question.candidates()
        if spec not in there and question.snippets(spec) and not is_sized(spec)
    ]


def _is_own(question: Question, run: Run) -> bool:
    """Of the suites' default workloads, only `hot_load`'s is the default model."""
    first = run.rows[0]
    if not question.files and first.suite == "hot_load" and "workload" not in first.params:
        return True
    return any(row.notes.get("trace") == question.workload.digest for row in run.rows)


def _best_stored(question: Question, results: Path) -> Run | None:
    """The first case on the workload that was asked about, if there is a file or a limit to hold
    against it; and of those, the first that sets the default against something else."""
    best, found = None, None
    any_will_do = not (question.files or question.memory_limit_bytes)
    for run in _stored_cases(question, results):
        is_own = _is_own(question, run)
        ran = {r.allocator for r in run.rows if r.status is Status.OK}
        deployable = {allocator for allocator in ran if question.snippets(allocator)}
        if not deployable or not (is_own or "workload" not in run.rows[0].params):
            continue
        has_default = default_of(question, run.rows) in deployable
        merits = (is_own or any_will_do, has_default, len(deployable) > 1)
        if best is None or merits > best:
            best, found = merits, run
        if all(merits):
            break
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
