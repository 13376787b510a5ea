"""What a finished night comes to, and whether it starts or joins the host's baseline."""

import math
from collections.abc import Sequence
from dataclasses import replace

from allocbench.nightly import baselines
from allocbench.store.run import Role, Row, Run
from allocbench.verdict.comparison import Comparison, Verdict, compare
from allocbench.verdict.documents import some
from allocbench.verdict.findings import Change, Finding, worst_first


def unfit(run: Run) -> str | None:
    """Says why a run can be in no baseline."""
    reasons = {
        "nothing was measured": not any(row.values() for row in run.rows),
        "it has the quick profile": run.facts.profile == "quick",
        f"it was disturbed ({run.facts.disturbed})": run.facts.disturbed,
        "it is faulty": run.has_fault,
        "its file is damaged": run.warnings,
    }
    return next((text for text, applies in reasons.items() if applies), None)


def judged(made: Comparison, baseline: Sequence[Run], run: Run) -> tuple[Comparison, bool]:
    """Returns the verdict on a night, and whether the night joins the baseline.

    Nights that each drift a little would carry the baseline along, and widen its intervals. So a
    night is also held against the baseline's first.
    """
    anchor = compare(baseline[:1], [run], made.rule) if len(baseline) > 1 else made
    made = replace(_with_failures_of(anchor, made), is_night=True)
    if not unfit(run) and len(baseline) < baselines.SIZE and _is_like(made, anchor):
        starting = {row.label for row in made.new_rows}  # for those, this is the first night
        rest = [c for c in made.changes if c.finding.fails or c.row_name not in starting]
        return replace(made, changes=rest).concluded(), True
    if made.new_rows:
        return made.doubting(_unwatched(made.new_rows, baseline, run)), False
    return made, False


def _unwatched(rows: Sequence[Row], baseline: Sequence[Run], run: Run) -> str:
    """Names the rows that the baseline can't judge: those whose work has changed, and new ones."""
    known = {row.key for each in baseline for row in each.rows if row.values()}
    kinds = {
        "Rows whose work has changed since the baseline": [r for r in rows if r.key in known],
        "Rows that the baseline lacks": [r for r in rows if r.key not in known],
    }
    named = (f"{kind} ({len(own)}): {_by_suite(own)}." for kind, own in kinds.items() if own)
    return (
        f"{' '.join(named)} `allocbench accept {run.facts.id[:8]}` starts a baseline with them; "
        "until then only the other rows are judged."
    )


def _by_suite(rows: Sequence[Row]) -> str:
    suites = dict.fromkeys(row.suite for row in rows)
    return "; ".join(some((r.label for r in rows if r.suite == each), 3) for each in suites)


def _with_failures_of(anchor: Comparison, made: Comparison) -> Comparison:
    def counts(change: Change) -> bool:
        if change.finding is Finding.WORSE:
            return anchor.verdict is Verdict.FAIL
        cannot_fail = change.role is Role.CONTEXT and not change.shift
        return cannot_fail and change.finding is Finding.UNBOUNDED and change.change is not None

    failed = {
        change.subject: replace(
            change, reason=f"{change.change:+.0%} since the baseline's first night"
        )
        for change in filter(counts, anchor.changes)
    }
    if made.verdict is Verdict.FAIL or anchor is made or not failed:
        return made
    changes = sorted((failed.get(c.subject, c) for c in made.changes), key=worst_first)
    return replace(made, changes=changes).concluded()


def _is_like(made: Comparison, anchor: Comparison) -> bool:
    """Says whether a night has the baseline's driver and libraries, and nothing that looks like a
    regression. Noise alone doesn't keep it out, as more nights are what narrows that."""

    def is_harmless(change: Change) -> bool:
        if change.shift and (change.change or 0) > (change.limit or 0):
            return False
        return (
            change.is_noisy
            or not change.finding.blocks_a_pass
            or change.finding is Finding.UNMATCHED
        )

    def has_crept(change: Change) -> bool:
        if not (shift := change.shift) or shift.size < math.log1p(change.limit or 0) / 2:
            return False
        return shift.size - shift.reach - shift.below > math.log1p(made.rule.margin)

    return (
        made.new[-1].driver_label == made.old[0].driver_label
        and not (made.void or made.doubts or made.changed.libraries or anchor.host_state.unfamiliar)
        and bool(made.ruled_out())
        and all(map(is_harmless, made.changes))
        and not any(map(has_crept, anchor.changes))
    )
