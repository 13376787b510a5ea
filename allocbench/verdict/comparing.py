"""Finds the runs that `compare`'s two names stand for."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from allocbench.errors import Refusal
from allocbench.store.history import History, StoredRun, on_driver
from allocbench.store.nights import NOT_RUN, Night
from allocbench.store.opening import skipping_damage
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import Comparison, Unaccounted, Verdict, may_be_chance
from allocbench.verdict.evidence import weigh
from allocbench.verdict.parallel import attempt_all

_RECORDED = "reference-"


class _NoPair(Exception):
    """Why a host can't be compared with itself."""


def is_driver_version(name: str) -> bool:
    return bool(re.fullmatch(r"\d{3}(\.\d+)*(\+user-mode)?", name))


def compare_named(history: History, old: str, new: str, rule: Rule) -> Comparison:
    def judge() -> Comparison:
        stored = history.entries if _names_a_driver(old) and _names_a_driver(new) else ()
        return weigh(*_named_sides(history, old, new), rule, stored)

    return skipping_damage(history, judge)


def _names_a_driver(name: str) -> bool:
    return "@" in name and "/" not in name


def _named_sides(history: History, old: str, new: str) -> tuple[list[StoredRun], list[StoredRun]]:
    before, after = (history.at(n) if _names_a_driver(n) else [history.find(n)] for n in (old, new))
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

    if old == new:
        raise Refusal(f"OLD and NEW are both {old}; name two drivers")

    def of(host: str, rule: Rule = rule) -> Comparison:
        return weigh(*_host_sides(history, host, old, new), rule, history.of_host(host))

    hosts, made, left_out = _members(history, pattern), [], {}
    ready = attempt_all(of, hosts)
    for host in hosts:
        try:
            made.append(ready.get(host) or skipping_damage(history, partial(of, host)))
        except _NoPair as reason:
            left_out[host] = _excuse(history, host, str(reason))
    _allow_for_chance(made, rule, lambda *given: skipping_damage(history, partial(of, *given)))
    if not made:
        labels = {entry.facts.driver_label for entry in history.entries if entry.facts.gpu}
        drivers = ", ".join(sorted(labels)) or "none"
        raise Refusal(
            f"no host matching {pattern!r} has runs on both {old} and {new}; "
            f"the drivers in {history.results} are: {drivers}"
        )
    return made, left_out


def _allow_for_chance(
    made: list[Comparison], rule: Rule, again: Callable[[str, Rule], Comparison]
) -> None:
    """Any one host can fail the fleet, so while few do, they must fail by a stricter test."""
    failed = [each for each in made if each.verdict is Verdict.FAIL]
    if len(made) > 1 and failed and may_be_chance(len(failed), len(made), rule.alpha):
        shared = replace(rule, alpha=rule.alpha / len(made))
        doubt = f"It fails alone, but among {len(made)} hosts that may be chance: measure it again."
        for each in failed:
            if again(each.new[-1].host, shared).verdict is not Verdict.FAIL:
                each.verdict, each.open_points = Verdict.INCONCLUSIVE, [doubt]


def _members(history: History, pattern: str) -> list[str]:
    """The recorded runs in a checkout are no part of the user's own fleet."""
    hosts = [host for host in history.hosts if fnmatchcase(host, pattern)]
    with_gpu = {entry.facts.host for entry in history.entries if entry.facts.gpu}
    own = [host for host in hosts if not host.startswith(_RECORDED)]
    return own if pattern == "*" and with_gpu.intersection(own) else hosts


def _excuse(history: History, host: str, reason: str) -> str:
    if damaged := [str(e) for e in history.unreadable if e.path and e.path.parent.name == host]:
        return Unaccounted(f"{reason}; {damaged[-1]}")
    if (night := Night.load(history.results, host)) and night.outcome == NOT_RUN:
        return Unaccounted(f"{reason}, and its latest night could not run: {night.summary}")
    return reason


def _host_sides(
    history: History, host: str, old: str, new: str
) -> tuple[list[StoredRun], list[StoredRun]]:
    runs = history.of_host(host)
    before, after = on_driver(runs, old), on_driver(runs, new)
    if not (before and after):
        raise _NoPair(f"it has no run on {new if before else old}")
    if before == after:
        raise _NoPair(f"{old} and {new} both name its driver {after[0].facts.driver_label}")
    return before, after
