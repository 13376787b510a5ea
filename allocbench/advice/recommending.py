"""Answers a question by a search on the GPU, or without one from stored runs."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from allocbench.advice.question import Question
from allocbench.advice.recommendation import Recommendation
from allocbench.advice.searching import search
from allocbench.advice.stored_answer import from_stored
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
    if platform.system() == "Linux":
        with Host.open(drivers, devices, timeout) as host:
            if host.devices:
                workload = question.workload.within(len(set(host.devices)))
                with host.claim(allow_busy) as busy:
                    return search(replace(question, workload=workload), host, rounds, timeout, busy)
    return from_stored(question, results, or_examples=results == Path("results"))
