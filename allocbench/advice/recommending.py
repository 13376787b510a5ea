"""From a question to a recommendation: by a search on the GPU, or from stored runs without one."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from allocators.settings import name_of
from allocators.sizes import format_size
from allocbench.advice.answering import answer_from, default_of, undeployable
from allocbench.advice.question import NEVER_TRIED, Question
from allocbench.advice.recommendation import Recommendation, RuledOut
from allocbench.advice.searching import Search, time_metric
from allocbench.advice.stored_answer import from_stored
from allocbench.host.machine import Host
from allocbench.results import labels
from allocbench.runner.measuring import RunOptions


@dataclass(frozen=True)
class SearchOptions:
    """Where to search, and how hard."""

    driver: str | None = None
    devices: Sequence[int] | None = None
    rounds: int = 8
    timeout: float | None = None


def recommend(
    question: Question, occasion: RunOptions, effort: SearchOptions, or_examples: bool = False
) -> Recommendation:
    question.check()
    if platform.system() == "Linux":
        drivers = [effort.driver] if effort.driver else []
        with Host.open(drivers, effort.devices, effort.timeout) as host:
            if host.devices:
                asked = question.within(len(set(host.devices)))
                with host.claim(occasion.allow_busy) as busy, tempfile.TemporaryDirectory() as tmp:
                    search = Search(asked, host, "search", Path(tmp), effort.timeout)
                    answer = _searched(search, effort.rounds, busy)
                return replace(answer, source=replace(answer.source, host=occasion.host))
    return from_stored(question, occasion.results, or_examples)


def _searched(search: Search, rounds: int, busy: str | None) -> Recommendation:
    question, limit = search.question, search.question.memory_limit_bytes
    specs = [spec for spec in question.candidates() if question.snippets(spec)]
    underway = search.begin(specs, [limit])
    run, finalists = underway.files[0].run, search.screen(underway)
    default = default_of(question, run.rows)
    confirmed = search.confirm(underway, finalists, default, rounds) if finalists else []
    answer = answer_from(question, run, confirmed, question.trials(run.rows, time_metric(run)), [])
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
    notes = [*labels.caveats(facts), *(text for text, applies in remarks.items() if applies)]
    untried = [RuledOut(name, "not-tried", reason) for name, reason in NEVER_TRIED.items()]
    names = [name_of(spec) for spec in question.candidates()]
    others = [name for name in dict.fromkeys(names) if not question.snippets(name)]
    return replace(
        answer,
        smallest_limit_bytes=smallest,
        ruled_out=[*answer.ruled_out, *(undeployable(question, n) for n in others), *untried],
        notes=notes + answer.notes,
    )
