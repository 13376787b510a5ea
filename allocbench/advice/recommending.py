"""Answers a question by a search on the GPU, or without one from a stored run or from models."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from allocators import Spec
from allocbench.advice.modelled_answer import from_models
from allocbench.advice.question import Question
from allocbench.advice.recommendation import Recommendation
from allocbench.advice.searching import search
from allocbench.advice.stored_answer import from_own_run, from_stored
from allocbench.host.machine import Host


def recommend(
    question: Question,
    rounds: int,
    devices: Sequence[int] | None,
    drivers: Sequence[str],
    timeout: float | None,
    allow_busy: bool,
    results: Path,
) -> Recommendation:
    question = question.within_the_programs_limit()
    if platform.system() == "Linux":
        with Host.open(drivers, devices, timeout) as host:
            if host.devices and (missing := _missing_libraries(question)):
                return from_models(question, f"{missing} is not installed beside allocbench")
            if host.devices:
                with host.claim(allow_busy) as busy:
                    workload = question.workload.within(len(set(host.devices)))
                    if question.scale == 1:
                        workload = workload.on_a_gpu_of(min(host.free_bytes.values()))
                    return search(replace(question, workload=workload), host, rounds, timeout, busy)
    if not question.workload.files:
        return from_stored(question, results, or_examples=results == Path("results"))
    return from_own_run(question, results) or from_models(question)


def _missing_libraries(question: Question) -> str | None:
    """Names a library without which nothing can be run that the trace leaves in the running."""
    needs = [Spec.parse(each).traits.libraries for each in question.deployable()]
    missing = [[name for name in names if not find_spec(name)] for names in needs]
    return missing[0][0] if question.workload.files and missing and all(missing) else None
