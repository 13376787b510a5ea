"""Finds the runs that `compare`'s two names stand for."""

from __future__ import annotations

import re
from dataclasses import replace
from fnmatch import fnmatchcase

from allocbench.analysis.changes import Rule
from allocbench.analysis.differences import alike
from allocbench.analysis.verdict import Comparison, compare
from allocbench.errors import Refusal
from allocbench.store.history import Entry, History, on_driver
from allocbench.store.run import Run
from allocbench.workflows.stored import load

RUNS_A_SIDE = 5


def is_driver_version(name: str) -> bool:
    return bool(re.fullmatch(r"\d{3}(\.\d+)*(\+user-mode)?", name))


def compare_named(history: History, old: str, new: str, rule: Rule) -> Comparison:
    before, after = (
        history.at(n) if "@" in n and "/" not in n else [history.find(n)] for n in (old, new)
    )
    if before == after:
        raise Refusal(f"{old} and {new} name the same runs")
    shared = {entry.facts.id for entry in before} & {entry.facts.id for entry in after}
    before, after = (
        [e for e in side if e.facts.id not in shared] or side for side in (before, after)
    )
    return _compare(before, after, rule)


def compare_fleet(
    history: History, old: str, new: str, pattern: str, rule: Rule
) -> tuple[list[Comparison], dict[str, str]]:
    """Each host against itself, and the reason for each that has no such pair."""
    pairs, left_out = [], {}
    for host in filter(lambda host: fnmatchcase(host, pattern), history.hosts):
        runs = history.of_host(host)
        before, after = on_driver(runs, old), on_driver(runs, new)
        if not (before and after):
            left_out[host] = f"it has no run on {new if before else old}"
        elif before == after:
            left_out[host] = f"{old} and {new} both name its driver {after[0].facts.driver_label}"
        else:
            pairs.append((before, after))
    if not pairs:
        drivers = (
            ", ".join(sorted({entry.facts.driver_label for entry in history.entries})) or "none"
        )
        raise Refusal(
            f"no host matching {pattern!r} has runs on both {old} and {new}; "
            f"the drivers in {history.results} are: {drivers}"
        )
    shared_rule = replace(rule, alpha=rule.alpha / len(pairs))  # any one host can fail the fleet
    return [_compare(before, after, shared_rule) for before, after in pairs], left_out


def _compare(before: list[Entry], after: list[Entry], rule: Rule) -> Comparison:
    """The latest runs that were interleaved, if there are any; otherwise the latest sound runs."""
    before, after = ([e for e in side if e.facts.is_sound] or side[-1:] for side in (before, after))
    groups = {entry.facts.group: entry for entry in before}
    for entry in reversed(after):
        if entry.facts.group in groups:
            return compare([load(groups[entry.facts.group])], [load(entry)], rule)
    return compare(load_side(before[-RUNS_A_SIDE:]), load_side(after[-RUNS_A_SIDE:]), rule)


def load_side(entries: list[Entry]) -> list[Run]:
    """Those that are like the latest. Several runs are read from their summaries."""
    if len(entries) == 1:
        return [load(entries[0])]
    runs = [entry.load_summary() for entry in entries]
    return [run for run in runs if alike(run, runs[-1])]
