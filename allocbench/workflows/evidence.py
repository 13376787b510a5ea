"""Chooses which of a host's runs on two drivers a verdict rests on."""

from __future__ import annotations

from allocbench.analysis.changes import Design, Rule
from allocbench.analysis.differences import alike
from allocbench.analysis.verdict import Comparison, Verdict, compare
from allocbench.store.history import Entry
from allocbench.store.run import Facts, Run
from allocbench.workflows.stored import load

RUNS_A_SIDE = 5


def weigh(before: list[Entry], after: list[Entry], rule: Rule) -> Comparison:
    """The latest interleaved pair, unless the new driver has been run since; else the latest runs.

    Runs from different times are a weaker test, so only a pass on several overturns a failed pair.
    """

    def judge(old: list[Entry], new: list[Entry]) -> Comparison:
        sides = load_side(old), load_side(new)
        wrong = [entry for entry in after if entry.has_wrong_data]
        if wrong and any(run.has_wrong_data for run in sides[1]):
            wrong = []  # there may be a year of them, and the verdict is settled
        made = compare(*sides, rule, [entry.load_summary() for entry in wrong])
        made.left_out = _unused(before, made.old), _unused(after, made.new)
        return made

    if not (pair := _latest_pair(before, after)):
        return judge(_latest(before), _latest(after))
    old, new = pair
    since = [entry for entry in after[after.index(new) + 1 :] if entry.facts.is_sufficient]
    if not since:
        return judge([old], [new])
    later = judge(_latest(before), _latest(since))
    cleared = later.verdict is Verdict.PASS and later.design is Design.SEVERAL_RUNS
    if cleared or later.verdict is Verdict.FAIL:
        return later
    paired = judge([old], [new])
    return paired if paired.verdict is Verdict.FAIL else later


def _sufficient(side: list[Entry]) -> list[Entry]:
    return [entry for entry in side if entry.facts.is_sufficient] or side[-1:]


def _latest(side: list[Entry]) -> list[Entry]:
    return ([entry for entry in side if entry.facts.is_sound] or _sufficient(side))[-RUNS_A_SIDE:]


def _latest_pair(before: list[Entry], after: list[Entry]) -> tuple[Entry, Entry] | None:
    partners = {entry.facts.group: entry for entry in before}
    for new in reversed(_sufficient(after)):
        old = partners.get(new.facts.group)
        if old and (old.facts.is_sufficient or not new.facts.is_sufficient):
            return old, new
    return None


def _unused(side: list[Entry], used: list[Facts]) -> list[Facts]:
    ids = {facts.id for facts in used}
    return [entry.facts for entry in side if entry.facts.id not in ids]


def load_side(entries: list[Entry]) -> list[Run]:
    """Those that are like the latest. Several runs are read from their summaries."""
    if len(entries) == 1:
        return [load(entries[0])]
    runs = [entry.load_summary() for entry in entries]
    return [run for run in runs if alike(run, runs[-1])]
