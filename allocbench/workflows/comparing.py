"""Finds the runs that `compare`'s two names stand for."""

from __future__ import annotations

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from allocbench.analysis.changes import Rule
from allocbench.analysis.verdict import Comparison
from allocbench.errors import Refusal
from allocbench.store.history import Entry, History, on_driver
from allocbench.workflows.evidence import weigh
from allocbench.workflows.parallel import attempt_all
from allocbench.workflows.stored import skipping_damage


class _NoPair(Exception):
    """Why a host can't be compared with itself."""


def is_driver_version(name: str) -> bool:
    return bool(re.fullmatch(r"\d{3}(\.\d+)*(\+user-mode)?", name))


def compare_named(history: History, old: str, new: str, rule: Rule) -> Comparison:
    return skipping_damage(history, lambda: weigh(*_named_sides(history, old, new), rule))


def _named_sides(history: History, old: str, new: str) -> tuple[list[Entry], list[Entry]]:
    before, after = (
        history.at(n) if "@" in n and "/" not in n else [history.find(n)] for n in (old, new)
    )
    if before == after:
        raise Refusal(f"{old} and {new} name the same runs")
    shared = {entry.facts.id for entry in before} & {entry.facts.id for entry in after}
    before, after = (
        [e for e in side if e.facts.id not in shared] or side for side in (before, after)
    )
    return before, after


def compare_fleet(
    history: History, old: str, new: str, pattern: str, rule: Rule
) -> tuple[list[Comparison], dict[str, str]]:
    """Each host against itself, and the reason for each that has no such pair."""
    hosts, made, left_out = [], [], {}
    for host in filter(lambda host: fnmatchcase(host, pattern), history.hosts):
        try:
            _host_sides(history, host, old, new)
        except _NoPair as reason:
            left_out[host] = str(reason)
        else:
            hosts.append(host)

    def of(host: str) -> Comparison:
        shared_rule = replace(rule, alpha=rule.alpha / len(hosts))  # any one can fail the fleet
        return weigh(*_host_sides(history, host, old, new), shared_rule)

    ready = attempt_all(of, hosts)
    for host in hosts:
        try:
            made.append(ready.get(host) or skipping_damage(history, partial(of, host)))
        except _NoPair:
            left_out[host] = history.problems[-1]
    if not made:
        drivers = (
            ", ".join(sorted({entry.facts.driver_label for entry in history.entries})) or "none"
        )
        raise Refusal(
            f"no host matching {pattern!r} has runs on both {old} and {new}; "
            f"the drivers in {history.results} are: {drivers}"
        )
    return made, left_out


def _host_sides(history: History, host: str, old: str, new: str) -> tuple[list[Entry], list[Entry]]:
    runs = history.of_host(host)
    before, after = on_driver(runs, old), on_driver(runs, new)
    if not (before and after):
        raise _NoPair(f"it has no run on {new if before else old}")
    if before == after:
        raise _NoPair(f"{old} and {new} both name its driver {after[0].facts.driver_label}")
    return before, after
