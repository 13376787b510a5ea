"""Pass, fail or inconclusive. Two sides pass only if nothing that either has is left open."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from allocbench.errors import Exit
from allocbench.store.levels import process_count
from allocbench.store.run import Facts, Role, Row, Run, Status
from allocbench.text import units
from allocbench.verdict.changes import Changes
from allocbench.verdict.controls import Changed
from allocbench.verdict.differences import REFERENCE, Difference, cards, differences
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.outcomes import wrong_data_in
from allocbench.verdict.pairing import paired_with
from allocbench.verdict.rule import CONFIRMING_ROUNDS as CONFIRMING_ROUNDS
from allocbench.verdict.rule import Design, Rule
from allocbench.verdict.scope import IN_ITS_PLACE
from allocbench.verdict.timings import HostState

_NOISY_SHARE = 0.6  # of a limit: chance then carries about one bound in ten past it


class Verdict(StrEnum):
    """What a comparison comes to, from best to worst."""

    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"

    @property
    def exit_code(self) -> Exit:
        return {Verdict.PASS: Exit.DONE, Verdict.FAIL: Exit.FAILED}.get(self, Exit.INCONCLUSIVE)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index, default=Verdict.PASS)


@dataclass(frozen=True)
class Comparison:
    """The verdict on two sides of one host, with all that it rests on."""

    old: list[Facts]
    new: list[Facts]
    design: Design
    rule: Rule
    changes: list[Change]
    differences: list[Difference]
    changed: Changed
    host_state: HostState
    request: Mapping[str, Any]
    """The options of the latest new run."""
    cards: Sequence[str] = ()
    """The GPUs' UUIDs, once for each different set that a run had."""
    new_rows: Sequence[Row] = ()
    """The rows that no old run has."""
    rows_left_out: Sequence[Row] = ()
    """The rows of one side that the other side's options leave out."""
    excused: Sequence[Change] = ()
    """What the rule's `without` leaves out."""
    doubts: Sequence[str] = ()
    """What is wrong with whole runs, and keeps the sides from passing."""
    verdict: Verdict = Verdict.PASS
    open_points: Sequence[str] = ()
    """Why it is inconclusive, each with what would settle it."""
    left_out: tuple[Sequence[Facts], Sequence[Facts]] = ((), ())
    """Each side's other runs on its driver, oldest first."""
    results: Path | None = None
    """The folder of the runs, for the command that would settle it."""
    is_night: bool = False
    """Whether the old side is a baseline."""

    @property
    def void(self) -> bool:
        """Whether no further rounds could make it a verdict on what is on trial."""
        return bool(self._spoiling() or self._confusing())

    @property
    def suites(self) -> list[str]:
        return sorted({change.suite for change in self.changes if change.change is not None})

    def ruled_out(self) -> dict[float, float | None]:
        """By limit: the slowdown that no headline time exceeds, or None if one has no bound."""
        bounds: dict[float, list[float | None]] = {}
        for change in self.changes:
            if change.role is Role.HEADLINE and change.shift and not change.control:
                bounds.setdefault(change.limit or 0, []).append(change.high)
        return {
            limit: None if None in highs else max(0, *(high or 0 for high in highs))
            for limit, highs in sorted(bounds.items())
        }

    def suspect_rows(self, run: Run) -> set[int]:
        return _rows_with(run, (change for change in self.changes if change.suspect))

    def open_rows(self, run: Run) -> set[int]:
        """The rows whose noise keeps an inconclusive verdict open."""
        worth_it = self.verdict is Verdict.INCONCLUSIVE and not self.void
        return _rows_with(run, (change for change in self.changes if worth_it and change.is_noisy))

    def doubting(self, *doubts: str) -> Self:
        """Returns it with more that keeps it from passing. A failure stands."""
        if not doubts:
            return self
        made = replace(self, doubts=[*self.doubts, *doubts])
        if self.verdict is Verdict.FAIL:
            return replace(made, open_points=[*self.open_points, *doubts])
        return made.concluded()

    def concluded(self) -> Self:
        """Returns it with the verdict that its changes and doubts come to."""
        spoiling, confusing = self._spoiling(), self._confusing()

        def counts(change: Change) -> bool:
            if change.finding is Finding.WRONG or change.status is Status.WRONG_DATA:
                return True  # nothing excuses wrong data
            excused = spoiling or (confusing and self.changed.runs_a_library(change))
            return change.finding.fails and not excused

        if not any(map(counts, self.changes)):
            points = [*spoiling, *confusing, *self.doubts, *self._unsettled()]
            verdict = Verdict.INCONCLUSIVE if points else Verdict.PASS
            return replace(self, verdict=verdict, open_points=points)
        points = [*spoiling, *self.doubts]
        if any(each.finding is Finding.WRONG and not each.status for each in self.changes):
            points.append(
                "Wrong data fails a driver for as long as its run is stored: if it had another "
                "cause, move that run's files out of the results."
            )
        return replace(self, verdict=Verdict.FAIL, open_points=points)

    def _spoiling(self) -> list[str]:
        """What makes even a clear change no evidence."""
        points = [
            f"Run {facts.id[:8]} was disturbed ({facts.disturbed}): measure again on an idle GPU."
            for facts in self.old + self.new
            if facts.disturbed
        ]
        if names := [each.what for each in self.differences if each.is_hardware]:
            points.append(
                f"The sides differ in their hardware ({', '.join(names)}): "
                "measure both on one host."
            )
        return points

    def _confusing(self) -> list[str]:
        """What makes a change no evidence in the rows that run a library."""
        if not (self.changed.driver and self.changed.libraries):
            return []
        names = ", ".join(each.what for each in self.changed.libraries)
        return [
            f"The sides differ in more than the driver ({names}): "
            "measure both drivers with one installation."
        ]

    def _unsettled(self) -> list[str]:
        points = []
        if self.host_state.unfamiliar:
            points.append(
                "The CPU reference ran slower than the old side has ever shown, and the work with "
                "it: that may be the host, or what is on trial."
            )
        groups: dict[str, list[Change]] = {}
        for change in (each for each in self.changes if each.finding.blocks_a_pass):
            noisy = f"Bounds that are over their limit: {{}}; {_NARROWING[self.design]}."
            text = noisy if change.is_noisy else _REMEDIES.get(change.finding, _FAILING)
            if (change.reason or "").endswith(IN_ITS_PLACE):
                text = "Not compared, as the two sides did different work: {}."
            groups.setdefault(text, []).append(change)
        for text, (first, *others) in groups.items():
            more = f", and {len(others):,} more" if others else ""
            points.append(text.format(f"{first.subject} ({first.extent}){more}"))
        broken = [each for each in self.changes if each.finding is Finding.STILL_BROKEN]
        if len(broken) > 1 and len(broken) > len({c.row_name for c in self.changes if c.metric}):
            points.append(
                f"Most rows fail on both sides: {broken[0].subject} ({broken[0].extent}), and "
                f"{len(broken) - 1:,} more. Mend the cause, or leave them out with --without."
            )
        if any(each.what == REFERENCE for each in self.differences):
            points.append(
                "The sides' times rest on different CPU references, and can't be compared: "
                "measure the old side again with this allocbench."
            )
        elif not self.ruled_out():
            points.append(
                "The sides share no headline time that bears on what changed: "
                "run the same suites and workload on both."
            )
        return points


_FAILING = "It would fail otherwise: {}."
_NARROWING = {
    Design.INTERLEAVED: "more --rounds would narrow them",
    Design.SEVERAL_RUNS: "more nights or an interleaved run would narrow them",
    Design.ONE_RUN_A_SIDE: "more nights or an interleaved run would narrow them",
}
_REMEDIES = {
    Finding.FLAKY: "Failed once, and not when repeated: {}. Run it again.",
    Finding.UNSTEADY: "Fails on the new side, and the old one doesn't show it to be sound: {}. "
    "Mend the cause, or leave it out with --without.",
    Finding.MISSING: "Missing on the new side: {}. Measure it, or leave it out with --without.",
    Finding.UNMATCHED: "No figure on the old side: {}. Measure it, or leave it out with --without.",
    Finding.SET_ASIDE: "Worse in a run that is left out: {}. Measure it again.",
    Finding.UNBOUNDED: "Past the limit at times: {}. Measure it again.",
    Finding.HOST_MOVED: "The host is in another state, as work that makes no call to what changed "
    "is past its limit: {}.",
}


def compare(
    old: Sequence[Run], new: Sequence[Run], rule: Rule, others: Sequence[Run] = ()
) -> Comparison:
    """Judges two sides, each of one or more runs on one driver, oldest first. `others` are further
    runs on the new driver, of which only wrong data counts."""
    old = [paired_with(run, new[-1]) for run in old]
    if len(old) + len(new) > 2:
        design = Design.SEVERAL_RUNS
    elif old[0].facts.group == new[0].facts.group:
        design = Design.INTERLEAVED
    else:
        design = Design.ONE_RUN_A_SIDE
    both, changed = [*old, *new], Changed.between(old, new)
    changes = Changes(old, new, design, rule, changed)
    found = wrong_data_in(others, both) + changes.found
    return Comparison(
        [run.facts for run in old],
        [run.facts for run in new],
        design,
        rule,
        [change for change in found if not any(map(change.is_named, rule.without))],
        differences(old[-1], new[-1]),
        changed,
        changes.host,
        new[-1].request,
        cards=list(dict.fromkeys(filter(None, map(cards, both)))),
        new_rows=changes.scope.new_only,
        rows_left_out=changes.scope.left_out,
        excused=[change for change in found if any(map(change.is_named, rule.without))],
        doubts=[doubt for run in both if (doubt := _flaw(run))],
    ).concluded()


def imprecise_rows(run: Run, rule: Rule) -> set[int]:
    """Finds the rows whose own noise would leave a later comparison little of their limit."""
    if run.facts.disturbed or run.facts.is_indicative:
        return set()
    noisy = [
        change
        for change in compare([run], [run], rule).changes
        if change.shift and change.shift.reach > _NOISY_SHARE * math.log1p(change.limit or 0)
    ]
    return _rows_with(run, noisy)


def _rows_with(run: Run, changes: Iterable[Change]) -> set[int]:
    rows = [change.row for change in changes]
    return {i for i, row in enumerate(run.rows) if (row.suite, row.allocator, row.params) in rows}


def damaged(facts: Facts, how: str) -> str:
    return (
        f"Run {facts.id[:8]} is damaged, which may hide a failure ({how}): restore its file, or "
        "move it out of the results."
    )


def _flaw(run: Run) -> str | None:
    facts = run.facts
    if run.warnings:
        return damaged(facts, run.warnings[0])
    if not facts.complete:
        return f"Run {facts.id[:8]} is incomplete: finish it with `allocbench run --resume`."
    short = [
        row
        for row in run.rows
        if not row.skipped
        and all(sample.status is Status.OK for sample in row.samples)
        and process_count(row.samples) < (row.rounds or facts.rounds)
    ]
    return (
        damaged(facts, f"samples are missing from {units.count(len(short), 'row')}")
        if short
        else None
    )


class Absence(str):
    """Why a host of a fleet has no comparison, and what that does to the fleet's verdict."""

    gpu: str | None = None
    verdict: Verdict = Verdict.PASS


def of_fleet(comparisons: Sequence[Comparison], left_out: Mapping[str, Absence]) -> Verdict:
    return worst([*(why.verdict for why in left_out.values()), *(c.verdict for c in comparisons)])
