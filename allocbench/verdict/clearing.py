"""Whether later comparisons of the same two drivers overturn one that failed."""

from collections.abc import Sequence

from allocbench.store.run import Status
from allocbench.verdict.changes import Design
from allocbench.verdict.comparison import Comparison
from allocbench.verdict.findings import Change, Finding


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
        and change.high < (failure.change or 0)
        for change in same
    )
