"""Looks into the new driver's runs that a verdict doesn't rest on. They are too poor to fail it,
but what they show keeps it from passing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from allocbench.store.history import StoredRun
from allocbench.store.run import Facts, Run
from allocbench.verdict.comparison import Comparison, compare, damaged
from allocbench.verdict.differences import alike, differences
from allocbench.verdict.findings import Change, Finding, worst_first
from allocbench.verdict.rule import Design

_MOST_RUNS = 10  # there may be a year of disturbed nights


def weighed_in(
    verdict: Comparison,
    made: Sequence[Comparison],
    old: Sequence[StoredRun],
    after: Sequence[StoredRun],
    since: str,
) -> Comparison:
    """Adds to a verdict what the runs in `after` show that none of `made` has judged. Any damage
    counts, and other trouble from `since`."""
    counted = [verdict, *(each for each in made if not (each.void or each.doubts))]
    used = {facts.id for each in counted for facts in each.new}
    unused = [entry for entry in after if entry.facts.id not in used]
    found: dict[str, Change] = {}
    damage = {e.facts.id: damaged(e.facts, e.damage[0]) for e in unused if e.damage}
    if recent := [entry for entry in unused if entry.facts.started >= since][-_MOST_RUNS:]:
        olds = [entry.load_processes() for entry in old]
        latest = next(e for e in after if e.facts.id == verdict.new[-1].id).load_summary()
        for run in (entry.load_processes() for entry in recent):
            found |= {c.subject: c for c in _shown(run, olds, latest, counted)}
            if run.warnings:  # a summary of the right size may have stood for it so far
                damage[run.facts.id] = damaged(run.facts, run.warnings[0])
    changes = sorted([*verdict.changes, *found.values()], key=worst_first)
    return replace(verdict, changes=changes).concluded().doubting(*damage.values())


def _shown(run: Run, olds: list[Run], latest: Run, made: Sequence[Comparison]) -> Iterator[Change]:
    if why := _why_set_aside(run, latest):
        like = [each for each in olds if alike(each, run)] or olds
        for change in _trouble(compare(like, [run], made[0].rule), run, latest.facts):
            if not _settled(change, run.facts, made[1:]):
                reason = f"run {run.facts.id[:8]} {why}, and shows {change.extent}"
                yield Change(*change.row, Finding.SET_ASIDE, reason, change.metric)


def _why_set_aside(run: Run, latest: Run) -> str | None:
    other = ", ".join(each.what for each in differences(run, latest) if each.decisive)
    reasons = {
        "was disturbed": run.facts.disturbed,
        "was cut short": not run.facts.complete,
        f"has another {other}": other,
        "is a quick run": run.facts.is_quick,
    }
    return next((text for text, applies in reasons.items() if applies), None)


def _trouble(comparison: Comparison, run: Run, latest_used: Facts) -> Iterator[Change]:
    """Finds what failed or is past its limit. A later sound run explains slowness beside another
    process, or in a quick run, and other hardware explains any. It also speaks for a row that
    is missing."""
    facts = run.facts
    excused = any(each.is_hardware for each in comparison.differences) or (
        (facts.disturbed or facts.is_quick) and facts.started < latest_used.started
    )
    new_rows = {row.label for row in comparison.new_rows}
    unreached = {row.label for row in run.rows if not (row.samples or row.skipped)}
    may_lack = excused or facts.profile == "quick" or facts.started < latest_used.started
    for change in comparison.changes:
        if change.finding is Finding.MISSING and change.metric is None:
            if not (may_lack or change.row_name in unreached):
                yield change
        elif change.metric is None:
            if change.finding.is_loss and change.row_name not in new_rows:
                yield change
        elif change.finding.blocks_a_pass and not excused:
            noise = change.is_noisy and not _looks_past(change, facts, comparison.rule.margin)
            if not noise:
                yield change


def _looks_past(change: Change, facts: Facts, margin: float) -> bool:
    """Few rounds leave most bounds over their limit, so it takes half of that to count. The rounds
    of a quick run are so few that it must be surely slower too."""
    if facts.is_quick and (change.low or 0) <= margin:
        return False
    return (1 + (change.change or 0)) ** 2 > 1 + (change.limit or 0)


def _settled(change: Change, facts: Facts, made: Sequence[Comparison]) -> bool:
    """Says whether a later interleaved run has measured that row, and so speaks for it."""
    return any(
        each.design is Design.INTERLEAVED
        and each.new[-1].started > facts.started
        and any(other.row == change.row for other in each.changes)
        for each in made
    )
