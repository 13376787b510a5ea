"""All that `recommend` does: a search on the GPU, or an answer from stored runs without one."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from allocators.settings import Parser, one_of, positive_size, whole
from allocbench.advice.choosing import Goal
from allocbench.advice.question import Question
from allocbench.advice.recommendation import Recommendation
from allocbench.advice.searching import search
from allocbench.advice.stored_answer import from_stored
from allocbench.advice.workload import Workload
from allocbench.errors import Refusal
from allocbench.frameworks.table import named
from allocbench.host.machine import Host
from allocbench.traces.reshaping import scale_factor


def recommend(
    files: Sequence[Path | str] = (),
    *,
    goal: str = "balanced",
    framework: str | None = None,
    memory_limit: int | str | None = None,
    rate: int = 1000,
    kernel_us: int = 200,
    scale: float | str = 1,
    rounds: int = 8,
    devices: Sequence[int] | None = None,
    driver: str | None = None,
    timeout: float | None = None,
    allow_busy: bool = False,
    results: Path | str = "results",
) -> Recommendation:
    """Chooses an allocator for one recorded trace, or for models. The arguments are the command's
    options. Raises Refusal or SpecError for bad input, an unusable GPU, or if nothing works."""
    limit = None if memory_limit is None else _parsed("memory-limit", memory_limit, positive_size)
    rounds = _parsed("rounds", rounds, whole(2, 1000))
    question = Question(
        goal=Goal(_parsed("goal", goal, one_of(*(each.value for each in Goal)))),
        framework=None if framework is None else named(framework),
        memory_limit_bytes=limit,
        rate=_parsed("rate", rate, whole(0, 100_000)),
        kernel_us=_parsed("kernel-us", kernel_us, whole(1, 10**6)),
        scale=_parsed("scale", scale, scale_factor),
        workload=Workload.read(files),
    )
    if platform.system() == "Linux":
        with Host.open([driver] if driver else [], devices, timeout) as host:
            if host.devices:
                workload = question.workload.within(len(set(host.devices)))
                with host.claim(allow_busy) as busy:
                    return search(replace(question, workload=workload), host, rounds, timeout, busy)
    return from_stored(question, Path(results), or_examples=Path(results) == Path("results"))


def _parsed(option: str, value: object, parse: Parser) -> Any:
    try:
        return parse(str(value))
    except ValueError as error:
        raise Refusal(f"--{option}: {error}") from None
