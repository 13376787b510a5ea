"""Accounts for every row of two sides: it is paired, the user left it out, or it is lost."""

from collections.abc import Sequence
from pathlib import Path

from allocators.settings import name_of
from allocbench.store.run import PROGRAM, Row, Run, Status
from allocbench.verdict.findings import Change, Finding

Work = tuple[str, str]
"""An allocator and a workload's hash."""
IN_ITS_PLACE = "in its place"
"""Ends the reason for a row that the new side has too, but with other work."""


def work_of(row: Row) -> Work:
    return row.allocator, row.workload_hash


def _worked(row: Row) -> bool:
    return any(sample.status is Status.OK for sample in row.samples)


def _specs(run: Run, suite: str) -> set[str]:
    """The settings with which a run's options name that suite, where "" is none."""
    parts = (spec.partition(":") for spec in run.request.get("suites", ()))
    return {settings.strip() for name, _, settings in parts if Path(name.strip()).stem == suite}


def _asked_without(run: Run, row: Row, other: Run) -> bool:
    """Says whether the options of `run` explain why it lacks a row that `other` has."""

    def differ(*options: str) -> bool:
        given = ((run.request.get(name) or [], other.request.get(name) or []) for name in options)
        return run.facts.profile != other.facts.profile or any(a != b for a, b in given)

    if name_of(row.allocator) in run.request.get("left_out", ()):
        return True
    of_suite = [each for each in run.rows if each.suite == row.suite]
    if not of_suite:
        return differ("suites", "program") and not _specs(run, row.suite)
    if not any(each.allocator == row.allocator for each in of_suite):
        options = "allocators", "extra_allocators"
        named = any(row.allocator in run.request.get(name, ()) for name in options)
        return differ(*options) and not named
    return (_specs(run, row.suite) or {""}) != (_specs(other, row.suite) or {""})


def _refusal(run: Run, row: Row) -> Row | None:
    """The row that says why a run refused that allocator before it planned its cases."""
    own = [each for each in run.rows if (each.suite, each.allocator) == (row.suite, row.allocator)]
    return own[0] if own and own[0].skipped and not any(each.memory for each in own) else None


class Scope:
    """`pairs` has the rows of each side for each work that the new side has, oldest first."""

    def __init__(self, old: Sequence[Run], new: Sequence[Run]) -> None:
        self._old, self._new = (
            [(run, {work_of(r): r for r in run.rows}) for run in side] for side in (old, new)
        )
        self.pairs: list[tuple[list[Row], list[Row]]] = []
        self.changes: list[Change] = []
        """For rows that a run lacks, though its options don't say so."""
        self.left_out: list[Row] = []
        """Rows of one side only, that the other's options leave out."""
        self.new_only: list[Row] = []
        for work in dict.fromkeys(work for _, rows in self._new + self._old for work in rows):
            before, after = (
                [(run, rows[work]) for run, rows in side if work in rows]
                for side in (self._old, self._new)
            )
            if worked := [each for each in before if _worked(each[1])]:
                self._follow(*worked[-1], bool(after))
            elif not before and (worked := [each for each in after if _worked(each[1])]):
                self._introduce(*worked[-1])
            if after:
                self.pairs.append(([row for _, row in before], [row for _, row in after]))

    def _follow(self, source: Run, row: Row, is_paired: bool) -> None:
        """Accounts for a row that worked on the old side, in each new run that lacks it."""
        if not (lacking := [run for run, rows in self._new if work_of(row) not in rows]):
            return
        latest, rows = self._old[-1]
        if not is_paired and work_of(row) not in rows and _namesake(latest, row):
            return  # its workload had changed before the new side began
        if not (lost := [run for run in lacking if not _asked_without(run, row, source)]):
            self.left_out += [] if is_paired else [row]
        elif refusal := _refusal(lost[-1], row):
            self._add(row, Finding.MISSING, f"skipped: {refusal.skipped}")
        else:
            other = "other output or options" if row.suite == PROGRAM else "another workload"
            what = f"{other} {IN_ITS_PLACE}" if _namesake(lost[-1], row) else "no such row"
            self._add(row, Finding.MISSING, f"run {lost[-1].facts.id[:8]} has {what}")

    def _introduce(self, source: Run, row: Row) -> None:
        """Accounts for a row that works on the new side, and that no old run has."""
        self.new_only.append(row)
        old = [run for run, _ in self._old]
        if all(_asked_without(run, row, source) for run in old):
            self.left_out.append(row)
        elif _refusal(old[-1], row):
            self._add(row, Finding.MENDED, None)
        elif not ((namesake := _namesake(old[-1], row)) and _worked(namesake)):
            self._add(row, Finding.UNMATCHED, "the old side has no such row")

    def _add(self, row: Row, finding: Finding, reason: str | None) -> None:
        self.changes.append(Change(row.suite, row.allocator, row.params, finding, reason))


def _namesake(run: Run, row: Row) -> Row | None:
    name = row.suite, row.allocator, row.params
    return next(
        (each for each in run.rows if (each.suite, each.allocator, each.params) == name), None
    )
