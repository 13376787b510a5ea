"""Chooses which of a host's runs on two drivers a verdict rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from allocbench.store.history import StoredRun
from allocbench.store.opening import load
from allocbench.store.run import Facts, Run
from allocbench.verdict import set_aside
from allocbench.verdict.clearing import stands, with_other_rows
from allocbench.verdict.comparison import Comparison, Verdict, compare
from allocbench.verdict.differences import alike
from allocbench.verdict.rule import Rule

RUNS_A_SIDE = 5
"""The most runs that stand for a driver: a working week of nights."""


def weigh(
    before: list[StoredRun], after: list[StoredRun], rule: Rule, stored: Sequence[StoredRun] = ()
) -> Comparison:
    """Judges the newest evidence. An earlier failure that it leaves standing is the verdict.

    `stored` may have runs on the same two versions under another label, as a user-mode trial has.
    """
    comparisons = _comparisons(before, after, rule, stored)
    made = next(comparisons)
    if made.verdict is not Verdict.FAIL:
        every = [made, *comparisons]
        made = _standing_failure(every) or _with_the_rest(every, before, after)
    return replace(made, left_out=(_unused(before, made.old), _unused(after, made.new)))


def _standing_failure(every: list[Comparison]) -> Comparison | None:
    for made in every:
        if made.verdict is Verdict.FAIL and stands(made, every):
            point = "No later run has cleared this: measure the failed rows again on both drivers."
            return replace(made, open_points=[*made.open_points, point])
    return None


def _with_the_rest(
    every: list[Comparison], before: list[StoredRun], after: list[StoredRun]
) -> Comparison:
    """Adds to the newest comparison what the others show, and what the runs that none used do."""
    newest, *others = every
    since = min(newest.new[0].started, after[-RUNS_A_SIDE:][0].facts.started)
    return set_aside.weighed_in(
        with_other_rows(newest, others), every, _latest(before), after, since
    )


def _comparisons(
    before: list[StoredRun], after: list[StoredRun], rule: Rule, stored: Sequence[StoredRun]
) -> Iterator[Comparison]:
    """Compares the two sides, and then the runs of each other scope, profile or label."""
    used: set[str] = set()
    for made in _newest_first(before, after, rule):
        used |= {facts.id for facts in made.new}
        yield made
    trials = [entry for entry in _same_version(stored, after) if entry.facts.user_mode_only]
    groups: dict[object, list[StoredRun]] = {}
    for entry in sorted({e.file: e for e in (*after, *trials)}.values(), key=_started):
        if entry.facts.is_sufficient:
            key = entry.facts.driver_label, entry.facts.is_sound, entry.scope
            groups.setdefault(key, []).append(entry)
    olds = _same_version(stored, before) or before
    for new in sorted(groups.values(), key=lambda group: _started(group[-1]), reverse=True):
        pair = _latest_pair(olds, new)
        if (pair[1] if pair else new[-1]).facts.id not in used:
            label = (pair[0] if pair else before[-1]).facts.driver_label
            old = [e for e in olds if (e.facts.driver_label, e.scope) == (label, new[-1].scope)]
            yield from _newest_first(old or before, new, rule)


def _newest_first(
    before: list[StoredRun], after: list[StoredRun], rule: Rule
) -> Iterator[Comparison]:
    """Compares any runs that the new driver has had since the latest pair, and then that pair."""

    def judge(old: list[StoredRun], new: list[StoredRun]) -> Comparison:
        sides = load_side(old), load_side(new)
        wrong = [entry for entry in after if entry.has_wrong_data]
        if wrong and any(run.has_wrong_data for run in sides[1]):
            wrong = []  # there may be a year of them, and the verdict is settled
        return compare(*sides, rule, [entry.load_summary() for entry in wrong])

    if not (pair := _latest_pair(before, after)):
        yield judge(_latest(before), _latest(after))
        return
    old, new = pair
    if since := [entry for entry in after[after.index(new) + 1 :] if entry.facts.is_sufficient]:
        yield judge(_latest(before), _latest(since))
    yield judge([old], [new])


def _started(entry: StoredRun) -> str:
    return entry.facts.started


def _same_version(stored: Sequence[StoredRun], side: list[StoredRun]) -> list[StoredRun]:
    facts = side[-1].facts
    return [e for e in stored if (e.facts.host, e.facts.driver) == (facts.host, facts.driver)]


def _sufficient(side: list[StoredRun]) -> list[StoredRun]:
    return [entry for entry in side if entry.facts.is_sufficient] or side[-1:]


def _latest(side: list[StoredRun]) -> list[StoredRun]:
    return ([entry for entry in side if entry.facts.is_sound] or _sufficient(side))[-RUNS_A_SIDE:]


def _latest_pair(
    before: list[StoredRun], after: list[StoredRun]
) -> tuple[StoredRun, StoredRun] | None:
    partners = {entry.facts.group: entry for entry in before}
    for new in reversed(_sufficient(after)):
        old = partners.get(new.facts.group)
        if old and (old.facts.is_sufficient or not new.facts.is_sufficient):
            return old, new
    return None


def _unused(side: list[StoredRun], used: list[Facts]) -> list[Facts]:
    ids = {facts.id for facts in used}
    return [entry.facts for entry in side if entry.facts.id not in ids]


def load_side(entries: list[StoredRun]) -> list[Run]:
    """Loads the runs that are like the latest. Several runs are read from their summaries."""
    if len(entries) == 1:
        return [load(entries[0])]
    runs = [entry.load_processes() for entry in entries]
    return [run for run in runs if alike(run, runs[-1])]
