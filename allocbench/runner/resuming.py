"""Picks up runs that were stopped, if nothing that bears on their figures has changed."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from allocbench.errors import Refusal
from allocbench.runner.request import Request
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.run import Run
from allocbench.verdict.changes import Rule
from allocbench.verdict.differences import differences

RULE_OPTIONS = ("margin", "limit", "system_limit")
"""What a run stores of its rule, beside its request's fields."""


class Unresumable(Refusal):
    pass


def rule_options(rule: Rule) -> dict[str, float]:
    return {name: getattr(rule, name) for name in RULE_OPTIONS}


def unfinished(history: History, host: str) -> list[RunFile]:
    """The host's latest run that was stopped, with those that were interleaved with it."""
    entries = history.all_of_host(host)
    group = next((e.facts.group for e in reversed(entries) if not e.facts.complete), None)
    return [RunFile(entry.path) for entry in entries if entry.facts.group == group]


def _check_options(run: Run, given: dict[str, Any]) -> None:
    """Refuses an option that differs from the run's. A run older than an option has its default."""
    stored = Request().to_stored() | rule_options(Rule()) | run.request
    for name, value in given.items():
        if value != stored[name]:
            raise Unresumable(
                f"can't resume run {run.facts.id[:8]}: it was started with "
                f"{name} {stored[name]}, not {value}"
            )


def stored_request(run: Run, given: Request) -> Request:
    """The request that the run was started with. Options may be repeated, but not changed."""
    unset = Request().to_stored()
    _check_options(run, {k: v for k, v in given.to_stored().items() if v != unset[k]})
    return Request.from_stored(run.request)


def stored_rule(run: Run, given: Rule, typed: Collection[str]) -> Rule:
    """The rule that the run was started with, or `given` if it stored none. `typed` names the
    options that the user gave, which may not differ from it."""
    stored = {name: run.request[name] for name in RULE_OPTIONS if name in run.request}
    _check_options(run, {name: getattr(given, name) for name in stored if name in typed})
    return replace(given, **stored)


def check_is_tonights(history: History, host: str, request: Request, rule: Rule) -> None:
    """Refuses to let a night finish any run but the host's latest, or one that it would not have
    started itself. A night's result is taken as news, and may join the baseline."""
    if stopped := unfinished(history, host):
        run, latest = stopped[0].run, history.all_of_host(host)[-1].facts
        if latest.group != run.facts.group:
            raise Unresumable(
                f"can't resume run {run.facts.id[:8]}: run {latest.id[:8]} was made after it"
            )
        _check_options(run, request.to_stored() | rule_options(rule))


def _other_changes(stored: Run, planned: Run) -> Iterator[str]:
    """Finds another build of a plugin, or another card, where the stored run tells."""
    for spec, digest in stored.environment.get("plugins", {}).items():
        if planned.environment["plugins"].get(spec) != digest:
            yield f"the library of {spec} has changed"
    for before, now in zip(stored.environment["gpus"], planned.environment["gpus"], strict=False):
        if before.get("uuid", now["uuid"]) != now["uuid"]:
            yield f"GPU {now['index']} is another card"


def check_unchanged(files: list[RunFile], planned: list[Run]) -> None:
    for file, run in zip(files, planned, strict=False):
        stored = file.run
        changed = [
            f"{d.what} has changed from {d.old} to {d.new}" for d in differences(stored, run)
        ]
        if (before := stored.facts.driver_label) != run.facts.driver_label:
            changed.insert(0, f"the driver has changed from {before} to {run.facts.driver_label}")
        changed[:0] = _other_changes(stored, run)
        if [(r.key, r.workload_hash) for r in stored.rows] != [
            (r.key, r.workload_hash) for r in run.rows
        ]:
            changed.append("the workload has changed")
        if changed:
            raise Unresumable(
                f"can't resume run {stored.facts.id[:8]}: {changed[0]}; start a new run"
            )
