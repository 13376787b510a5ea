"""What later comparisons of the same two drivers make of an earlier one's findings."""

from collections.abc import Sequence
from dataclasses import replace

from allocbench.store.run import Status
from allocbench.verdict.comparison import Comparison
from allocbench.verdict.findings import Change, Finding, worst_first
from allocbench.verdict.rule import Design


def stands(failed: Comparison, others: Sequence[Comparison]) -> bool:
    """Says whether a failure is still the verdict: only later runs that measured it can clear it.

    Wrong data is never cleared; but where the old side doesn't show the row to be sound, as in a
    trial of somebody's own allocator, it is not held against the driver here.
    """
    later = [
        each
        for each in others
        if each.new[-1].started > failed.new[-1].started
        and each.design is not Design.ONE_RUN_A_SIDE
        and not each.void
    ]
    failures = [c for c in failed.changes if c.finding in (Finding.BROKEN, Finding.WORSE)]
    if any(change.status is Status.WRONG_DATA for change in failures):
        return True
    if failed.void:
        return False
    return not all(any(_clears(each, change) for each in later) for change in failures)


def _clears(comparison: Comparison, failure: Change) -> bool:
    same = [change for change in comparison.changes if change.row == failure.row]
    if any(change.metric is None and change.finding.blocks_a_pass for change in same):
        return False
    if failure.metric is None:
        return bool(same) or failure.suite == "probe"  # a probe is listed only if it changed
    return any(
        change.metric == failure.metric
        and not change.finding.fails
        and change.high is not None
        and (
            not change.finding.blocks_a_pass
            if failure.reason
            else change.high < (failure.change or 0)
        )
        for change in same
    )


def with_other_rows(newest: Comparison, others: Sequence[Comparison]) -> Comparison:
    """Returns the newest comparison with each row as its latest evidence has it.

    So a narrow run settles its own rows, and hides nothing that is open in the rest.
    """
    rows = {name: (newest, changes) for name, changes in _by_row(newest).items()}
    for other in (each for each in others if not each.void and not each.doubts):
        for name, changes in _by_row(other).items():
            if any(c.finding.fails or c.finding is Finding.UNMATCHED for c in changes):
                continue  # `stands` has weighed the first, and the second is no evidence
            if name not in rows or _replaces(other, changes, *rows[name]):
                rows[name] = other, changes
    changes = sorted((change for _, own in rows.values() for change in own), key=worst_first)
    unseen = [row for row in newest.rows_left_out if row.label not in rows]
    return replace(newest, changes=changes, rows_left_out=unseen).concluded()


def _by_row(comparison: Comparison) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for change in comparison.changes:
        found.setdefault(change.row_name, []).append(change)
    return found


def _replaces(other: Comparison, its: list[Change], held: Comparison, own: list[Change]) -> bool:
    if other.new[-1].started < held.new[-1].started:
        return False
    if open_now := [change for change in its if change.finding.blocks_a_pass]:
        return not all(change.is_noisy for change in open_now)
    only_noise = all(change.is_noisy for change in own if change.finding.blocks_a_pass)
    measured = {change.metric for change in own} <= {None, *(change.metric for change in its)}
    return measured and (only_noise or other.design is not Design.ONE_RUN_A_SIDE)
