"""All that `trial` does: claims the GPUs, finds the candidates, and keeps each sample on disk."""

import fcntl
import os
import secrets
import termios
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from allocbench.advice.choosing import Goal
from allocbench.advice.recommendation import Provenance
from allocbench.advice.trial.answer import TrialAnswer, answer_from
from allocbench.advice.trial.contest import Contest
from allocbench.errors import Refusal
from allocbench.frameworks.base import Framework
from allocbench.host.machine import Host
from allocbench.launch import candidates
from allocbench.launch.deployment import Deployment
from allocbench.launch.program import Program
from allocbench.launch.sampling import VISIBLE, Outcome, Sampler
from allocbench.runner.measuring import default_host_name
from allocbench.runner.progress import progress
from allocbench.saving import check_writable, writing
from allocbench.store.files import now
from allocbench.store.format import to_line
from allocbench.text.messages import LOG


@dataclass(frozen=True)
class TrialRequest:
    program: Program
    allocators: Sequence[str]
    tries: Sequence[str]
    framework: Framework | None
    goal: Goal
    memory_limit_bytes: int | None
    budget_seconds: float
    timeout_seconds: float | None
    devices: Sequence[int] | None
    driver: str | None
    allow_busy: bool
    results: Path


def trial(request: TrialRequest, began: float) -> TrialAnswer:
    """`began` is when the budget began, on the monotonic clock. Ctrl-C gives the answer so far."""
    candidates.named(request.allocators, request.tries, request.framework)  # refuses a bad one now
    check_writable(request.results)
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    samples = request.results / f"trial-{stamp}-{secrets.token_hex(2)}.ndjson"
    with Host.open([request.driver] if request.driver else [], request.devices) as host:
        if not (library := host.drivers[0].library):
            raise Refusal(
                "no NVIDIA driver is installed, and trial needs a GPU; `recommend` does not"
            )
        gpu = next(iter(host.gpus.values()))
        source = Provenance(default_host_name(), gpu.name, library.version, None, now())
        sampler = Sampler.on(host, host.drivers[0], request.program)
        # An open driver would take a tenth of a second off each start, which the user won't get.
        with (
            host.claim(request.allow_busy, keep_open=False) as busy,
            progress(log_seconds=5) as watch,
        ):
            disturbed = [busy] if busy else []

            def take(candidate: Deployment, most_seconds: float, watched: bool) -> Outcome:
                _keep(samples, candidate, outcome := sampler.take(candidate, most_seconds, watched))
                if not disturbed and (other := host.watch.disturbance(None, {})):
                    disturbed.append(other)
                return outcome

            limits = (request.memory_limit_bytes, request.budget_seconds, request.timeout_seconds)
            contest = Contest(request.program, request.goal, *limits, take, watch, began=began)
            complete = True
            try:
                found = candidates.frameworks_of(contest.open())
                contest.run(_candidates(request, request.framework or found[0]))
            except KeyboardInterrupt:
                if not contest.outcomes:
                    raise
                complete = False
    found = candidates.frameworks_of(contest.outcomes[candidates.DEFAULT.allocator][0])
    answer = answer_from(contest, request.framework or found[0], source, complete, str(samples))
    notes = [f"Disturbed: {each}." for each in disturbed]
    if len(found) > 2 and not request.framework:
        notes.append(
            f"It has also loaded {found[1].title}; --framework {found[1].name} tries that."
        )
    if "LD_LIBRARY_PATH" in sampler.base:
        notes.append("Every run had the folder of --driver first in LD_LIBRARY_PATH.")
    if VISIBLE in sampler.base:
        notes.append(f"Every run had only the GPUs of --devices in {VISIBLE}.")
    if _has_input():
        notes.append("The program got none of trial's input; write `-- sh -c 'PROGRAM < FILE'`.")
    return replace(answer, notes=notes + answer.notes)


def _has_input() -> bool:
    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _candidates(request: TrialRequest, framework: Framework) -> list[Deployment]:
    """The user's own come first, as the last are dropped when time is short."""
    found = candidates.named(request.allocators or framework.trials, request.tries, framework)
    found = [each for each in found if each.is_users or not candidates.changes_nothing(each)]
    found.sort(key=lambda each: not each.is_users)
    LOG.info(f"Trying {', '.join(each.allocator for each in found) or 'nothing else'}.")
    return found


def _keep(path: Path, candidate: Deployment, outcome: Outcome) -> None:
    figures = ("status", "reason", "seconds", "peak_bytes", "metrics")
    record = {"allocator": candidate.allocator, "watched": bool(outcome.inside)}
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(to_line(record | {name: getattr(outcome, name) for name in figures}))
