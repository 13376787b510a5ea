"""What stopped or started working between two sides. Every process of every run counts."""

from collections.abc import Iterator, Sequence
from typing import Self

from allocbench.store.run import Row, Run, Sample, Status, worst_failure
from allocbench.verdict.controls import may_run
from allocbench.verdict.differences import differences
from allocbench.verdict.findings import Change, Finding

_STATUSES = {"yes": Status.OK, "no": Status.SKIPPED}
"""A probe's answers, as a row's tries."""


class _Tries:
    """One side's tries at one thing, oldest first."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.failures = [sample for sample in samples if sample.status is not Status.OK]
        self.worked = len(self.failures) < len(samples)
        self.recovered = self.worked and samples[-1].status is Status.OK
        self.status, self.reason = worst_failure(self.failures)

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        return cls([s for row in rows for s in sorted(row.samples, key=lambda s: s.round)])

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


def _loss(old: _Tries, new: _Tries) -> Finding | None:
    """What the new side's failures mean. A failure ends a row's tries for a set of rounds, so few
    are ever seen: if the old side has some too, only never working is surely worse."""
    if new.status is Status.WRONG_DATA:
        return Finding.BROKEN if old.worked and not old.failures else Finding.WRONG
    if not old.worked:
        if not new.status.is_fault:
            starved = old.status is new.status is Status.OUT_OF_MEMORY and not new.worked
            return Finding.STILL_BROKEN if starved else None
        return Finding.STILL_BROKEN if old.status.is_fault and not new.worked else Finding.UNSTEADY
    if not old.failures:
        return Finding.FLAKY if len(new.failures) == 1 and new.recovered else Finding.BROKEN
    never_works = not new.worked and len(new.failures) > len(old.failures)
    return Finding.BROKEN if never_works else Finding.UNSTEADY


def of_row(old: Sequence[Row], new: Sequence[Row], comparable: bool) -> Change | None:
    """Finds what became of one row, from each run that has it. `comparable` sides have figures."""
    if all(len(row.samples) == 1 and row.samples[0].errors for row in (*old, *new)):
        return None  # the summaries of runs with no failure, which is nearly all of a fleet
    before, after, row = _Tries.of(old), _Tries.of(new), new[-1]

    def change(finding: Finding, reason: str | None = None) -> Change:
        again = finding is not Finding.MISSING
        return Change(*row.key[:2], row.params, finding, reason, suspect=again, status=after.status)

    if after.failures and (finding := _loss(before, after)):
        also = f" (on the old side, {before})" if before.failures else ""
        return change(finding, f"{after}{also}")
    if before.worked and (absent := [each for each in new if not each.samples]):
        return change(Finding.MISSING, ": ".join(map(str, absent[-1].outcome)))
    if not after.worked or not old or (before.worked and not before.failures):
        return None
    if comparable:
        return change(Finding.MENDED, f"compared on its good samples; the old side had {before}")
    if before.worked or not _surely_failed(old, before):
        why = str(before) if before.failures else old[-1].outcome[1]
        return change(Finding.UNMATCHED, f"on the old side, {why}")
    return Change(*row.key[:2], row.params, Finding.MENDED)


def _surely_failed(rows: Sequence[Row], tries: _Tries) -> bool:
    """Says whether a row can't have worked. One failed process may be chance; a refusal is not."""
    if not tries.failures:
        return any(row.skipped for row in rows)
    return len(tries.failures) > 1 or tries.status is Status.SKIPPED


def wrong_data_in(others: Sequence[Run], compared: Sequence[Run]) -> list[Change]:
    """Finds wrong data in runs that are otherwise left out. Only the compared runs' rows count, so
    that a trial of somebody's own faulty allocator isn't held against the driver; and not those
    that may have run another version of a library."""
    known = {(row.allocator, row.workload_hash) for run in compared for row in run.rows}

    def counts(run: Run, row: Row) -> bool:
        other = (each for each in differences(run, compared[-1]) if each.decisive)
        return (row.allocator, row.workload_hash) in known and all(
            each.is_library and not may_run(row.suite, row.allocator, each.what) for each in other
        )

    found = {
        row.key: Change(
            *row.key[:2],
            row.params,
            Finding.WRONG,
            f"in run {run.facts.id[:8]} of {run.facts.started[:10]}: {row.outcome[1]}",
        )
        for run in others
        for row in run.rows
        if row.status is Status.WRONG_DATA and counts(run, row)
    }
    return list(found.values())


def of_probes(old: Sequence[Run], new: Sequence[Run]) -> Iterator[Change]:
    for name in dict.fromkeys(name for run in (*new, *old) for name in run.probes):
        before, after = (_answers(name, side) for side in (old, new))
        stored = (run.probes.get(name, {"detail": "the run has no such probe"}) for run in new)
        unasked = [each for each in stored if each.get("result") not in _STATUSES]
        if after.failures and (finding := _loss(before, after)):
            yield Change("probe", name, {}, finding, after.reason)
        elif before.worked and unasked:  # as when a driver has lost peer access
            yield Change("probe", name, {}, Finding.MISSING, unasked[-1].get("detail"))
        elif before.failures and after.worked and not (before.worked or after.failures):
            yield Change("probe", name, {}, Finding.MENDED)


def _answers(name: str, runs: Sequence[Run]) -> _Tries:
    asked = [p for run in runs if (p := run.probes.get(name, {})).get("result") in _STATUSES]
    return _Tries([Sample(0, _STATUSES[p["result"]], p.get("detail") or None) for p in asked])
