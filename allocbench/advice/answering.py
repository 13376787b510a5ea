"""From measured allocators to the choice, its gain, and what was ruled out."""

import shlex
from collections.abc import Sequence
from statistics import geometric_mean

from allocators import Spec
from allocators.sizes import format_size
from allocbench.advice import choosing, trace_notes
from allocbench.advice.choosing import Candidate, Goal, in_order
from allocbench.advice.measured import time_metric
from allocbench.advice.question import Question
from allocbench.advice.recommendation import (
    Basis,
    Gain,
    Option,
    Provenance,
    Recommendation,
    RuledOut,
)
from allocbench.advice.workload import Workload
from allocbench.errors import Refusal
from allocbench.frameworks.base import Snippet
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.memory.predictions import ran_on
from allocbench.results import call_paths
from allocbench.results.call_paths import PYTHON_SECONDS_PER_CALL
from allocbench.results.ranking import BASELINE
from allocbench.store.run import Run, Status
from allocbench.text import units


def default_of(question: Question, run: Run) -> str:
    """Returns what the program already uses, or else the named framework's default."""
    if question.framework:
        return question.ran_on or question.framework.default
    own = question.ran_on or ran_on(question.workload.traces[0]) or BASELINE
    ran = any(row.allocator == own and row.status is not Status.SKIPPED for row in run.rows)
    return own if ran or own in question.doomed else BASELINE


def snippets_to_paste(question: Question, choice: str) -> list[Snippet]:
    """There is nothing to paste for settings that the program already has."""
    is_set = choice == question.ran_on and Spec.parse(choice).settings
    return [] if is_set else question.snippets(choice)


def confirmation(question: Question, choice: str) -> str:
    recipes = [FRAMEWORKS[each.framework].recipe(choice) for each in question.snippets(choice)]
    how = "run the program as it is and with the snippet, and compare its output, time and peak"
    if not all(recipe and recipe.needs_edit for recipe in recipes):
        named = "" if choice == question.ran_on else f" -a {shlex.quote(choice)}"
        how = f"run `allocbench trial{named} -- COMMAND` on a GPU host"
    return f"Only the program itself shows that nothing breaks, and what it gains: {how}."


def undeployable(question: Question, allocator: str) -> RuledOut:
    where = f"--framework {question.framework.name}" if question.framework else "any framework"
    return RuledOut(allocator, "not-deployable", f"has no configuration to paste for {where}")


def answer_from(
    question: Question,
    run: Run,
    contenders: list[Candidate],
    measured: list[Candidate],
    excluded: list[RuledOut],
) -> Recommendation:
    """Chooses among the contenders. The rest of what was measured only shows the trade-off."""
    goal, default_name = question.goal, default_of(question, run)
    failed = [
        RuledOut(row.allocator, row.status.value, str(row.outcome[1]))
        for row in run.rows
        if row.status is not Status.OK and question.snippets(row.allocator)
    ]
    if not contenders:
        raise Refusal(why_none(question, failed + excluded))
    default = next((each for each in contenders if each.allocator == default_name), None)
    challenger = next((each for each in in_order(contenders, goal) if each is not default), None)
    choice, gain, as_good, notes = challenger or contenders[0], None, False, []
    was_measured = default is not None or any(
        each.allocator == default_name and each.status != Status.SKIPPED
        for each in failed + excluded
    )
    if default and challenger:
        choice = challenger if choosing.beats(challenger, default, goal) else default
        gain = Gain.of(challenger, default)
        as_good = choice is default and not choosing.is_unresolved(challenger, default, goal)
        if choice is default and not as_good:
            notes.append(f"{challenger.allocator} may be better; more --rounds would settle it.")
    elif default:
        notes.append("No other allocator that can be deployed has figures.")
    elif was_measured:
        notes.append(f"There is no gain to state: the default, {default_name}, is ruled out.")
    if call_paths.are_mixed(row for row in run.rows if question.snippets(row.allocator)):
        notes.append(
            f"Allocators that were called from C are charged {PYTHON_SECONDS_PER_CALL * 1e9:.0f} "
            "ns a call, as the others were called through Python."
        )
    if may_hold_more(question.workload, choice.allocator):
        notes.append(
            "The replay could not keep the GPU as busy as the program did. Beside "
            "running kernels cudaMallocAsync can hold more: leave it room."
        )
    notes += _remarks(run, (choice.allocator, default_name))
    notes += trace_notes.of(question, choice.allocator)

    latest = list(({c.allocator: c for c in (*measured, *contenders)}).values())
    ordered = sorted(in_order(latest, goal), key=lambda each: each is not choice)
    options = [_option(each, latest) for each in ordered]
    worse = [
        RuledOut(each.allocator, "outranked", reason)
        for each in ordered[1:]
        if (reason := _shortcoming(each, choice, goal))
    ]
    facts = run.facts
    return Recommendation(
        workload=question.workload.name,
        suite=run.rows[0].suite,
        metric=time_metric(run),
        goal=goal.value,
        framework=question.framework.name if question.framework else None,
        memory_limit_bytes=question.memory_limit_bytes,
        source=Provenance(facts.host, facts.gpu, facts.driver, None, facts.started),
        choice=options[0],
        default=default_name,
        default_was_measured=was_measured,
        default_is_as_good=as_good,
        gain=gain,
        smallest_limit_bytes=None,
        options=options,
        ruled_out=failed + worse + excluded,
        snippets=snippets_to_paste(question, choice.allocator),
        notes=notes,
        basis=Basis.REPLAY if question.workload.is_trace else Basis.SUITE,
        confirm=confirmation(question, choice.allocator),
    )


def may_hold_more(workload: Workload, allocator: str) -> bool:
    """Whether the program may need more than its replay. The driver's pool reuses a block by how
    far the GPU has got, which a replay follows only for one stream, and only if the trace tells."""
    trace = workload.traces[0]
    is_paced = trace.idle is not None and not trace.events["stream"].any()
    return Spec.parse(allocator).traits.driver_pool and workload.is_trace and not is_paced


def _remarks(run: Run, allocators: Sequence[str]) -> list[str]:
    """Passes on what the suite said of these allocators' figures."""
    said: dict[str, list[str]] = {}
    for row in run.rows:
        if row.allocator in allocators and (remark := row.notes.get("remark")):
            said.setdefault(str(remark), []).append(row.allocator)
    return [f"With {' and '.join(names)}: {remark}." for remark, names in said.items()]


def _option(one: Candidate, among: list[Candidate]) -> Option:
    first_pass, request_p99 = (
        geometric_mean(values) if values else None
        for values in (one.first_passes, one.request_p99s)
    )
    efficient = not choosing.is_dominated(one, among)
    figures = (one.seconds, one.peak_bytes, first_pass, request_p99)
    return Option(one.allocator, *figures, len(one.times), efficient)


def _shortcoming(one: Candidate, choice: Candidate, goal: Goal) -> str | None:
    if one.flattered:
        return "it gives memory back at each synchronisation, a cost that no replay shows"
    if goal is not Goal.MEMORY and choosing.stutters(one, [choice]):
        return "requests stutter while it swaps models"
    time, memory = one.seconds / choice.seconds, one.peak_bytes / choice.peak_bytes
    if goal.cost(time, memory) <= 1 + goal.margin:
        return None
    return f"{units.digits(time)}× the time and {units.digits(memory)}× the memory of the choice"


def why_none(question: Question, ruled_out: list[RuledOut]) -> str:
    too_large = [each for each in ruled_out if each.status == Status.OUT_OF_MEMORY]
    if not (examples := too_large or ruled_out):
        return "no allocator's memory could be measured on this GPU"
    example = f"{examples[0].allocator}: {examples[0].reason}"
    if too_large and (limit := question.memory_limit_bytes):
        return (
            f"no allocator fits in {format_size(limit)} ({example}); "
            "without --memory-limit, the answer names the smallest limit that works"
        )
    return f"no allocator that can be deployed ran {question.workload.name} ({example})"
