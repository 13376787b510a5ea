"""Finds the runs that `compare`'s two names stand for, and judges them."""

import json
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from allocbench.errors import Refusal
from allocbench.store.history import History, on_driver
from allocbench.store.nights import NOT_RUN, Night
from allocbench.store.opening import open_history, skipping_damage
from allocbench.text.document import Document
from allocbench.verdict import documents
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import Comparison, Unaccounted, Verdict, may_be_chance, of_fleet
from allocbench.verdict.evidence import weigh
from allocbench.verdict.parallel import attempt_all

_RECORDED = "reference-"


class _NoPair(Exception):
    """Why a host can't be compared with itself."""


@dataclass(frozen=True)
class Judgement:
    """All that `compare` finds: one comparison, or one for each host of a fleet."""

    comparisons: list[Comparison]
    not_compared: dict[str, str]
    """The reason for each of a fleet's hosts that has no comparison."""
    is_fleet: bool

    @property
    def verdict(self) -> Verdict:
        return of_fleet(self.comparisons, self.not_compared)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `compare --json` prints."""
        made, rest = self.comparisons, self.not_compared
        data = documents.fleet_json(made, rest) if self.is_fleet else documents.as_json(made[0])
        return dict(json.loads(json.dumps(data)))  # plain types, in place of enums

    def document(self, everything: bool = False) -> Document:
        if self.is_fleet:
            return documents.fleet_document(self.comparisons, self.not_compared, everything)
        return documents.document(self.comparisons[0], everything)


def compare_stored(
    old: str, new: str, results: Path, hosts: str | None = None, rule: Rule | None = None
) -> Judgement:
    """Judges two runs, two of HOST@DRIVER, or two drivers' versions on the matching `hosts`."""
    history, rule = open_history(results), rule or Rule()
    if is_driver_version(old) and is_driver_version(new):
        return Judgement(*compare_fleet(history, old, new, hosts or "*", rule), is_fleet=True)
    if hosts is not None:
        raise Refusal("--hosts goes with two drivers' versions, as in `compare 570 580`")
    return Judgement([compare_named(history, old, new, rule)], {}, is_fleet=False)


def is_driver_version(name: str) -> bool:
    return bool(re.fullmatch(r"\d{3}(\.\d+)*(\+user-mode)?", name))


def compare_named(history: History, old: str, new: str, rule: Rule) -> Comparison:
    def judge() -> Comparison:
        drivers = [name for name in (old, new) if "@" in name and "/" not in name]
        before, after = (history.at(n) if n in drivers else [history.find(n)] for n in (old, new))
        if before == after:
            raise Refusal(f"{old} and {new} name the same runs")
        shared = {entry.facts.id for entry in before} & {entry.facts.id for entry in after}
        before, after = ([e for e in x if e.facts.id not in shared] or x for x in (before, after))
        return weigh(before, after, rule, history.driver_runs if len(drivers) == 2 else ())

    return skipping_damage(history, judge)


def compare_fleet(
    history: History, old: str, new: str, pattern: str, rule: Rule
) -> tuple[list[Comparison], dict[str, str]]:
    """Compares each host with itself, and gives the reason for each that has no such pair."""
    if old == new:
        raise Refusal(f"OLD and NEW are both {old}; name two drivers")

    def of(host: str, rule: Rule = rule) -> Comparison:
        runs = history.of_host(host)
        before, after = on_driver(runs, old), on_driver(runs, new)
        if not (before and after):
            raise _NoPair(f"it has no run on {new if before else old}")
        if before == after:
            raise _NoPair(f"{old} and {new} both name its driver {after[0].facts.driver_label}")
        return weigh(before, after, rule, runs)

    hosts, made, left_out = _members(history, pattern), [], {}
    ready = attempt_all(of, hosts)
    for host in hosts:
        try:
            made.append(ready.get(host) or skipping_damage(history, partial(of, host)))
        except _NoPair as reason:
            left_out[host] = _excuse(history, host, str(reason))
    # Any one host can fail the fleet, so while few do, they must fail by a stricter test.
    failed = {place: each for place, each in enumerate(made) if each.verdict is Verdict.FAIL}
    if len(made) > 1 and failed and may_be_chance(len(failed), len(made), rule.alpha):
        shared = replace(rule, alpha=rule.alpha / len(made))
        doubt = f"It fails alone, but among {len(made)} hosts that may be chance: measure it again."
        for place, each in failed.items():
            again = skipping_damage(history, partial(of, each.new[-1].host, shared))
            if again.verdict is not Verdict.FAIL:
                made[place] = replace(each, verdict=Verdict.INCONCLUSIVE, open_points=[doubt])
    if not made:
        labels = {entry.facts.driver_label for entry in history.driver_runs if entry.facts.gpu}
        drivers = ", ".join(sorted(labels)) or "none"
        raise Refusal(
            f"no host matching {pattern!r} has runs on both {old} and {new}; "
            f"the drivers in {history.results} are: {drivers}"
        )
    return made, left_out


def _members(history: History, pattern: str) -> list[str]:
    """Lists the fleet's hosts. The recorded runs in a checkout are no part of the user's own."""
    hosts = [host for host in history.hosts if fnmatchcase(host, pattern)]
    with_gpu = {entry.facts.host for entry in history.driver_runs if entry.facts.gpu}
    own = [host for host in hosts if not host.startswith(_RECORDED)]
    return own if pattern == "*" and with_gpu.intersection(own) else hosts


def _excuse(history: History, host: str, reason: str) -> str:
    if damaged := [str(e) for e in history.unreadable if e.path and e.path.parent.name == host]:
        return Unaccounted(f"{reason}; {damaged[-1]}")
    if (night := Night.load(history.results, host)) and night.outcome == NOT_RUN:
        return Unaccounted(f"{reason}, and its latest night could not run: {night.summary}")
    return reason
