"""From a question to a recommendation: by a search on the GPU, or from stored runs without one."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

from allocators.settings import name_of
from allocators.sizes import format_size
from allocbench.analysis import choosing
from allocbench.analysis.choosing import Goal, Trial, in_order
from allocbench.analysis.ranking import BASELINE, PYTHON_SECONDS_PER_CALL
from allocbench.analysis.statistics import ratio_interval
from allocbench.errors import Refusal
from allocbench.measure.host import Host
from allocbench.report import units
from allocbench.report.recommendation import Gain, Option, Ratio, Recommendation, RuledOut, Source
from allocbench.store.run import Row, Run, Status
from allocbench.workflows.measuring import Occasion
from allocbench.workflows.question import DEFAULTS, NEVER_TRIED, Question, is_sized
from allocbench.workflows.searching import Search, time_metric
from allocbench.workflows.stored import load, open_history


@dataclass(frozen=True)
class Effort:
    """Where to search, and how hard."""

    driver: str | None = None
    devices: Sequence[int] | None = None
    rounds: int = 8
    timeout: float | None = None


def recommend(question: Question, occasion: Occasion, effort: Effort) -> Recommendation:
    question.check()
    if platform.system() == "Linux":
        drivers = [effort.driver] if effort.driver else []
        with Host.open(drivers, effort.devices, effort.timeout) as host:
            if host.devices:
                with host.claim(occasion.allow_busy) as busy, tempfile.TemporaryDirectory() as tmp:
                    search = Search(question, host, "search", Path(tmp), effort.timeout)
                    answer = _searched(search, effort.rounds, busy)
                return replace(answer, source=replace(answer.source, host=occasion.host))
    return from_stored(question, occasion.results)


def _searched(search: Search, rounds: int, busy: str | None) -> Recommendation:
    question, limit = search.question, search.question.memory_limit_bytes
    specs = [spec for spec in question.candidates() if question.snippets(spec)]
    underway = search.begin(specs, [limit])
    run, finalists = underway.files[0].run, search.screen(underway)
    default = _default(question, run.rows)
    confirmed = search.confirm(underway, finalists, default, rounds) if finalists else []
    answer = _answer(question, run, confirmed, question.trials(run.rows, time_metric(run)), [])
    choice = next(trial for trial in confirmed if trial.allocator == answer.choice.allocator)
    smallest, ladder = search.smallest_limit(choice)

    free = min(search.host.free_bytes.values())
    disturbed = busy or run.facts.disturbed or ladder.facts.disturbed
    remarks = {
        f"The limit had no effect: this GPU has only {format_size(free)} free.": (limit or 0)
        > free,
        f"Every block was scaled by {question.scale:g}, so the figures are not the real "
        "program's, and no pool sizes were tried.": question.scale != 1,
        f"The trace has {len(question.workload.peaks)} devices. The peak is their sum, limits and "
        "pool sizes are for each, and the code must run on each.": len(question.workload.peaks) > 1,
    }
    facts = replace(run.facts, disturbed=disturbed, complete=True, rounds=max(8, rounds))
    notes = [*units.caveats(facts), *(text for text, applies in remarks.items() if applies)]
    notes += [f"In the file: {warning}." for warning in question.warnings]
    untried = [RuledOut(name, "not-tried", reason) for name, reason in NEVER_TRIED.items()]
    names = [name_of(spec) for spec in question.candidates()]
    others = [name for name in dict.fromkeys(names) if not question.snippets(name)]
    return replace(
        answer,
        smallest_limit_bytes=smallest,
        ruled_out=[*answer.ruled_out, *(_undeployable(question, n) for n in others), *untried],
        notes=notes + answer.notes,
    )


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
            excluded.append(_undeployable(question, row.allocator))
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
    answer = _answer(question, found, measured, measured, excluded)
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
        has_default = _default(question, run.rows) in deployable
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


def _default(question: Question, rows: Sequence[Row]) -> str:
    if question.framework:
        return DEFAULTS[question.framework]
    has_torch = any(row.allocator == "torch" and row.status is not Status.SKIPPED for row in rows)
    return "torch" if question.is_from_torch and has_torch else BASELINE


def _undeployable(question: Question, allocator: str) -> RuledOut:
    where = f"--framework {question.framework}" if question.framework else "any framework"
    return RuledOut(allocator, "not-deployable", f"has no configuration for {where}")


def _answer(
    question: Question,
    run: Run,
    contenders: list[Trial],
    measured: list[Trial],
    excluded: list[RuledOut],
) -> Recommendation:
    """Chooses among the contenders. The rest of what was measured only shows the trade-off."""
    goal, default_name = question.goal, _default(question, run.rows)
    failed = [
        RuledOut(row.allocator, row.status.value, str(row.outcome[1]))
        for row in run.rows
        if row.status is not Status.OK and question.snippets(row.allocator)
    ]
    if not contenders:
        raise Refusal(_why_none(question, failed + excluded))
    default = next((each for each in contenders if each.allocator == default_name), None)
    challenger = next((each for each in in_order(contenders, goal) if each is not default), None)
    choice, gain, as_good, notes = challenger or contenders[0], None, False, []
    was_measured = default is not None or any(
        each.allocator == default_name and each.status != Status.SKIPPED
        for each in failed + excluded
    )
    if default and challenger:
        choice = challenger if choosing.beats(challenger, default, goal) else default
        ratios = (
            ratio_interval(default.times, challenger.times),
            ratio_interval(default.peaks, challenger.peaks),
        )
        gain = Gain(challenger.allocator, *map(Ratio.of, ratios))
        as_good = choice is default and not choosing.is_unresolved(challenger, default, goal)
        if choice is default and not as_good:
            notes.append(f"{challenger.allocator} may be better; more --rounds would settle it.")
    elif default:
        notes.append("No other allocator that can be deployed has figures.")
    elif was_measured:
        notes.append(f"There is no gain to state: the default, {default_name}, is ruled out.")
    if choosing.mixes_call_paths(row for row in run.rows if question.snippets(row.allocator)):
        notes.append(
            f"Allocators that were called from C are charged {PYTHON_SECONDS_PER_CALL * 1e9:.0f} "
            "ns a call, as the others were called through Python."
        )
    if question.may_hold_more(choice.allocator):
        notes.append(
            "The replay could not keep the GPU as busy as the program did. Beside "
            "running kernels cudaMallocAsync can hold more: leave it room."
        )
    if not question.framework:
        notes.append("Pass --framework to rank only what your service can deploy.")

    latest = list(({t.allocator: t for t in (*measured, *contenders)}).values())
    ordered = sorted(in_order(latest, goal), key=lambda each: each is not choice)
    options = [_option(trial, latest) for trial in ordered]
    worse = [
        RuledOut(trial.allocator, "outranked", reason)
        for trial in ordered[1:]
        if (reason := _shortcoming(trial, choice, goal))
    ]
    facts = run.facts
    return Recommendation(
        workload=question.name,
        suite=run.rows[0].suite,
        metric=time_metric(run),
        goal=goal.value,
        framework=question.framework,
        memory_limit_bytes=question.memory_limit_bytes,
        source=Source(facts.host, facts.gpu, facts.driver, None, facts.started),
        choice=options[0],
        default=default_name,
        default_was_measured=was_measured,
        default_is_as_good=as_good,
        gain=gain,
        smallest_limit_bytes=None,
        options=options,
        ruled_out=failed + worse + excluded,
        snippets=question.snippets(choice.allocator),
        notes=notes,
    )


def _option(trial: Trial, among: list[Trial]) -> Option:
    first_pass, request_p99 = (
        geometric_mean(values) if values else None
        for values in (trial.first_passes, trial.request_p99s)
    )
    efficient = not choosing.is_dominated(trial, among)
    figures = (trial.seconds, trial.peak_bytes, first_pass, request_p99)
    return Option(trial.allocator, *figures, len(trial.times), efficient)


def _shortcoming(trial: Trial, choice: Trial, goal: Goal) -> str | None:
    if trial.flattered:
        return "it gives memory back at each synchronisation, a cost that no replay shows"
    if goal is not Goal.MEMORY and choosing.stutters(trial, [choice]):
        return "requests stutter while it swaps models"
    time, memory = trial.seconds / choice.seconds, trial.peak_bytes / choice.peak_bytes
    if goal.cost(time, memory) <= 1 + goal.margin:
        return None
    return f"{units.digits(time)}× the time and {units.digits(memory)}× the memory of the choice"


def _why_none(question: Question, ruled_out: list[RuledOut]) -> str:
    too_large = [each for each in ruled_out if each.status in (Status.OUT_OF_MEMORY, "over-limit")]
    if not (examples := too_large or ruled_out):
        return "no allocator's memory could be measured on this GPU"
    example = f"{examples[0].allocator}: {examples[0].reason}"
    if too_large and (limit := question.memory_limit_bytes):
        return (
            f"no allocator fits in {format_size(limit)} ({example}); "
            "without --memory-limit, the answer names the smallest limit that works"
        )
    return f"no allocator that can be deployed ran {question.name} ({example})"
