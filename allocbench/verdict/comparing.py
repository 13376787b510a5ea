"""Finds the runs that `compare`'s two names stand for, and judges them."""

import json
import os
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from allocbench.errors import Refusal
from allocbench.store.files import RUN_SUFFIX, Unreadable
from allocbench.store.history import History, on_driver
from allocbench.store.nights import FILE_NAME, NOT_RUN, Night
from allocbench.store.opening import open_history, skipping_damage, summaries
from allocbench.store.run import Row, Status
from allocbench.text.document import Document
from allocbench.verdict import documents, fleet_documents, junit
from allocbench.verdict.comparison import Absence, Comparison, Verdict
from allocbench.verdict.evidence import RUNS_A_SIDE, weigh
from allocbench.verdict.findings import Change
from allocbench.verdict.fleet import FleetVerdict, may_be_chance, pooled
from allocbench.verdict.parallel import attempt_all
from allocbench.verdict.rule import Rule

_RECORDED = "reference-"


class _NoPair(Exception):
    """Why a host can't be compared with itself."""


@dataclass(frozen=True)
class Judgement:
    """All that `compare` finds: one comparison, or one for each host of a fleet."""

    comparisons: list[Comparison]
    not_compared: dict[str, Absence]
    """The reason for each of a fleet's hosts that has no comparison."""
    is_fleet: bool
    required_share: float = 0
    """The share of a fleet's hosts that a pass must have compared."""

    @property
    def fleet(self) -> FleetVerdict:
        return FleetVerdict(self.comparisons, self.not_compared, self.required_share)

    @property
    def verdict(self) -> Verdict:
        return self.fleet.verdict

    def to_dict(self) -> dict[str, Any]:
        """Returns what `compare --json` prints."""
        if self.is_fleet:
            data = fleet_documents.as_json(self.fleet)
        else:
            data = documents.as_json(self.comparisons[0])
        return dict(json.loads(json.dumps(data)))  # plain types, in place of enums

    def to_junit(self) -> str:
        """Returns what `compare --junit` prints."""
        return junit.report(self.fleet, self.is_fleet)

    def document(self, everything: bool = False) -> Document:
        if self.is_fleet:
            return fleet_documents.document(self.fleet, everything)
        return documents.document(self.comparisons[0], everything)


def compare_stored(
    old: str,
    new: str,
    results: Path,
    hosts: str | None = None,
    rule: Rule | None = None,
    required_share: float | None = None,
) -> Judgement:
    """Judges two runs, two of HOST@DRIVER, or two drivers' versions on the matching `hosts`."""
    rule = rule or Rule()
    is_fleet = is_driver_version(old) and is_driver_version(new)
    for option, given in (("--hosts", hosts), ("--require-hosts", required_share)):
        if given is not None and not is_fleet:
            raise Refusal(f"{option} goes with two drivers' versions, as in `compare 570 580`")
    if required_share is not None and not 0 <= required_share <= 1:
        raise Refusal(f"--require-hosts is {required_share:.0%}, and must be from 0% to 100%")
    history = open_history(results)
    if is_fleet:
        made, not_compared = compare_fleet(history, old, new, hosts or "*", rule)
    else:
        made, not_compared = [compare_named(history, old, new, rule)], {}
    for name in rule.without:
        if not any(change.is_named(name) for each in made for change in each.excused):
            raise Refusal(f"--without {name!r} names no suite, allocator or metric of these runs")
    made = [replace(each, results=results) for each in made]
    return Judgement(made, not_compared, is_fleet, required_share or 0)


def is_driver_version(name: str) -> bool:
    return bool(re.fullmatch(r"\d{3}(\.\d+)*(\+user-mode)?", name))


def compare_named(history: History, old: str, new: str, rule: Rule) -> Comparison:
    def judge() -> Comparison:
        before, after = (history.at(n) if n in drivers else [history.find(n)] for n in (old, new))
        if before == after:
            raise Refusal(f"{old} and {new} name the same runs")
        shared = {entry.facts.id for entry in before} & {entry.facts.id for entry in after}
        before, after = ([e for e in x if e.facts.id not in shared] or x for x in (before, after))
        made = weigh(before, after, rule, history.driver_runs if len(drivers) == 2 else ())
        return _with_its_host(history, made) if new in drivers else made

    drivers = [name for name in (old, new) if "@" in name and "/" not in name]
    return skipping_damage(history, judge)


def compare_fleet(
    history: History, old: str, new: str, pattern: str, rule: Rule
) -> tuple[list[Comparison], dict[str, Absence]]:
    """Compares each host with itself, and gives the reason for each that has no such pair."""
    if old == new:
        raise Refusal(f"OLD and NEW are both {old}; name two drivers")

    def of(host: str, rule: Rule = rule) -> Comparison:
        runs = history.of_host(host)
        before, after = on_driver(runs, old), on_driver(runs, new)
        if not (before and after):
            raise _NoPair(f"it has no run on {old if after else new}")
        if before == after:
            raise _NoPair(f"{old} and {new} both name its driver {after[0].facts.driver_label}")
        return _with_its_host(history, weigh(before, after, rule, runs))

    hosts, made, reasons = _members(history, pattern), [], {}
    ready = attempt_all(of, hosts)
    for host in hosts:
        try:
            made.append(ready.get(host) or skipping_damage(history, partial(of, host)))
        except _NoPair as reason:
            reasons[host] = str(reason)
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
    found = [change for each in made for change in each.changes]
    left_out = {host: _absence(history, host, why, new, found) for host, why in reasons.items()}
    return pooled(made, rule), left_out


def _members(history: History, pattern: str) -> list[str]:
    """Lists the fleet's hosts, also those that have left only a night's record or damaged files.
    The recorded runs in a checkout are no part of the user's own."""
    folders = {path.parent for path in history.results.glob(f"*/{FILE_NAME}")}
    folders |= {_folder(history, error) for error in history.unreadable}
    unheard = {folder.name for folder in folders if folder.parent == history.results}
    hosts = [host for host in sorted({*history.hosts, *unheard}) if fnmatchcase(host, pattern)]
    with_gpu = {entry.facts.host for entry in history.driver_runs if entry.facts.gpu}
    own = [host for host in hosts if not host.startswith(_RECORDED)]
    return own if pattern == "*" and with_gpu.intersection(own) else hosts


def _folder(history: History, error: Unreadable) -> Path:
    path = error.path or history.results
    return path.parent if path.suffix == RUN_SUFFIX else path


def _troubles(history: History, host: str, since: str = "") -> list[str]:
    """Says what could hide a regression on a host: its unreadable files from after `since`, and a
    latest night that could not run."""
    stamp = re.sub(r"[-:]", "", since[:19])  # as a run file's name starts
    found = [
        str(error)
        for error in history.unreadable
        if error.path and _folder(history, error).name == host
        if error.path.name >= stamp or not error.path.name[:8].isdecimal()
    ][-1:]
    night, record = Night.load(history.results, host), history.results / host / FILE_NAME
    if night and night.outcome == NOT_RUN:
        found.append(f"its latest night could not run: {night.summary}")
    elif not night and os.path.exists(record):
        found.append(f"{record} is damaged, so its latest night may not have run")
    return found


def _with_its_host(history: History, made: Comparison) -> Comparison:
    host, since = made.new[-1].host, min(made.old[0].started, made.new[0].started)
    return made.doubting(*(f"Evidence is missing: {x}." for x in _troubles(history, host, since)))


def _absence(history: History, host: str, why: str, new: str, found: list[Change]) -> Absence:
    """Accounts for a host with no comparison. Wrong data on the new driver needs none to fail, if
    it is in one of the suites and allocators that were `found` on the other hosts."""
    runs = history.of_host(host)
    on_new, troubles = on_driver(runs, new), _troubles(history, host)
    known = {(change.suite, change.allocator) for change in found} if on_new else set()

    def works_elsewhere(row: Row) -> bool:
        return any(c.metric and c.row == (row.suite, row.allocator, row.params) for c in found)

    faults = [
        (row.status is Status.WRONG_DATA and (row.suite, row.allocator) in known, run, row)
        for run in summaries(e for e in on_new if e.has_wrong_data or e in on_new[-RUNS_A_SIDE:])
        for row in run.rows
        if row.status.is_fault or (row.status is Status.OUT_OF_MEMORY and works_elsewhere(row))
    ]
    troubles += [entry.damage[0] for entry in on_new if entry.damage][-1:]
    fails = False
    if faults:
        fails, run, row = max(faults, key=lambda fault: fault[0])
        troubles.insert(0, f"{row.label} is {row.status} in run {run.facts.id[:8]}")
    absence = Absence("; ".join([*troubles, why]))
    absence.gpu = runs[-1].facts.gpu if runs else None
    absence.verdict = Verdict.FAIL if fails else Verdict.INCONCLUSIVE if troubles else Verdict.PASS
    return absence
