"""A recommendation from stored runs, for a machine with no GPU."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from allocators import Spec
from allocators.settings import UNLIMITED
from allocators.sizes import format_size
from allocbench.advice.answering import answer_from, default_of, undeployable
from allocbench.advice.measured import candidates_in
from allocbench.advice.question import Question
from allocbench.advice.recommendation import Recommendation, RuledOut
from allocbench.errors import Refusal
from allocbench.measure.suite import suites
from allocbench.results import figures, labels
from allocbench.store.opening import example_results, load, open_history
from allocbench.store.run import Row, Run, Status


class _Case(NamedTuple):
    run: Run
    """With only that case's rows."""
    whole: Run
    """With every row. `show` gives its times at the CPU speed that was usual in this."""


def from_own_run(question: Question, results: Path) -> Recommendation | None:
    """Answers from a run on the user's own file, if one set the default against another."""
    found = _best_stored(question, results)
    if found is None or not all(_merits(question, found.run)):
        return None
    return _answer(question, *found)


def from_stored(question: Question, results: Path, or_examples: bool = False) -> Recommendation:
    """Answers a question that names no file from a run on the suites' default workload.
    `or_examples` turns to the runs that ship with the package if the folder has none that suits."""
    name, found = question.workload.name, _best_stored(question, results)
    if found is None and or_examples:
        with example_results() as folder:
            found = _best_stored(question, folder)
    if found is None:
        raise Refusal(
            f"there is no GPU here, and {results} holds no run from one that suits {name}; name "
            "a results folder with --results, or ask on a GPU host"
        )
    return _answer(question, *found)


def _answer(question: Question, found: Run, whole: Run) -> Recommendation:
    name, is_foreign, notes = question.workload.name, not _is_own(question, found), []
    ran = {row.allocator for row in found.rows if row.status is Status.OK}
    question = replace(question, has_builds=ran.issuperset(question.own_builds()))
    if is_foreign:
        notes.append(
            f"No stored run has measured {name} under {found.rows[0].suite}. These "
            "figures are another workload's, and don't predict its time or its peak."
        )

    excluded = []
    for row in found.rows:
        if not question.snippets(row.allocator):
            excluded.append(undeployable(question, row.allocator))
        elif objection := question.objection(row.allocator):
            excluded.append(objection)
        elif is_foreign and _is_sized(row.allocator):
            excluded.append(RuledOut(row.allocator, "not-tried", "is sized for another workload"))
    names = {each.allocator for each in excluded}
    usable = [row for row in found.rows if row.allocator not in names]
    speed = figures.usual_speed(whole)
    measured = candidates_in(replace(found, rows=usable), question, speed=speed)
    if question.memory_limit_bytes and is_foreign:
        notes.append("The limit was not checked.")
    elif limit := question.memory_limit_bytes:
        notes.append("The limit was not enforced, only set against the stored peaks.")
        over = [each for each in measured if each.peak_bytes > limit]
        for each in over:
            measured.remove(each)
            reason = f"held {format_size(each.peak_bytes)}, which is over the limit"
            excluded.append(RuledOut(each.allocator, "over-limit", reason))
        if over and not measured:
            raise Refusal(
                f"every allocator held more than {format_size(limit)} in run {found.facts.id[:8]}, "
                "which had no limit; a cache may still fit under one, so ask on a GPU host"
            )
    caveat = suites()[found.rows[0].suite].caveat
    remarks = {
        caveat: bool(caveat),
        "Stored figures don't follow --rate or --kernel-us.": not question.workload.is_trace,
        "Stored figures don't follow --scale.": question.scale != 1,
    }
    notes += [text for text, applies in remarks.items() if applies]
    answer = answer_from(question, found, measured, measured, excluded)
    return replace(
        answer,
        workload="the suite's default workload" if is_foreign else name,
        memory_limit_bytes=None if is_foreign else question.memory_limit_bytes,
        source=replace(answer.source, run=found.facts.id),
        ruled_out=[*answer.ruled_out, *_not_in(found, question)],
        notes=[*labels.caveats(found.facts), *notes, *answer.notes],
    )


def _is_sized(allocator: str) -> bool:
    """Whether one of its settings is a number of bytes that must suit the workload."""
    settings, keys = Spec.parse(allocator).settings, ("initial", "max", "size", "prime", "release")
    return any(0 < settings.get(key, 0) < UNLIMITED for key in keys)


def _not_in(run: Run, question: Question) -> list[RuledOut]:
    """Lists what a search on a GPU would have tried too, apart from pool sizes."""
    there = {row.allocator for row in run.rows}
    return [
        RuledOut(spec, "not-tried", "not in that run")
        for spec in question.deployable()
        if spec not in there and not _is_sized(spec)
    ] + [each for each in question.ruled_out() if each.allocator not in there]


def _is_own(question: Question, run: Run) -> bool:
    """Whether it measured the question's workload. The default model is `hot_load`'s default,
    and that of `hot_swap`'s large service."""
    first = run.rows[0]
    has_the_default = first.suite == "hot_load" or first.params.get("service") == "large"
    if not question.workload.files and has_the_default and "workload" not in first.params:
        return True
    digests = [trace.digest for trace in question.workload.traces]
    return any([row.notes.get("trace")] == digests for row in run.rows)


def _merits(question: Question, run: Run) -> tuple[bool, ...]:
    """Whether a case is on the question's own workload, if there is a file or a limit to hold
    against it; whether it has the default; and whether it has another. Empty if it can't answer."""
    ran = {row.allocator for row in run.rows if row.status is Status.OK}
    usable = {each for each in ran if question.snippets(each) and not question.objection(each)}
    is_own, has_files = _is_own(question, run), bool(question.workload.files)
    if not usable or not (is_own or not (has_files or "workload" in run.rows[0].params)):
        return ()
    any_will_do = not (has_files or question.memory_limit_bytes)
    return is_own or any_will_do, default_of(question, run) in usable, len(usable) > 1


def _best_stored(question: Question, results: Path) -> _Case | None:
    best: tuple[bool, ...] = ()
    found = None
    for case in _stored_cases(question, results):
        if (merits := _merits(question, case.run)) > best:
            best, found = merits, case
            if all(merits):
                break
    return found


def _stored_cases(question: Question, results: Path) -> Iterator[_Case]:
    """Yields each suitable case as a run of its own: latest first, and indicative runs last."""
    entries = [
        entry
        for entry in reversed(open_history(results).driver_runs)
        if entry.facts.gpu and entry.facts.complete and not entry.facts.disturbed
    ]
    services = ["light"] if question.workload.files else ["large", "light"]
    for entry in sorted(entries, key=lambda each: not each.facts.is_sound):
        run = load(entry)
        for suite in ("replay",) if question.workload.is_trace else ("hot_swap", "hot_load"):
            cases: dict[str, list[Row]] = {}
            for row in run.rows:
                plain = not row.params.keys() & {"scale", "limit_bytes", "weights"}
                if row.suite == suite and plain and _service(row) in services:
                    cases.setdefault(row.case, []).append(row)
            for rows in sorted(cases.values(), key=lambda rows: services.index(_service(rows[0]))):
                if any(row.status is Status.OK for row in rows):
                    yield _Case(replace(run, rows=rows), run)


def _service(row: Row) -> str:
    return str(row.params.get("service", "light"))
