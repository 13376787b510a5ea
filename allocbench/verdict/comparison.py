"""Pass, fail or inconclusive: for two sides, and for a fleet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from scipy.special import bdtrc

from allocbench.errors import Exit
from allocbench.store.run import Facts, Row, Run
from allocbench.verdict.changes import Changes, Design, Rule
from allocbench.verdict.differences import REFERENCE, Difference, alike, differences
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.outcomes import wrong_data_in
from allocbench.verdict.pairing import paired_with

CONFIRMING_ROUNDS = 12
"""Further rounds for suspect rows. scripts/calibrate.py measures what they catch."""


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
    unpaired: list[Row]
    verdict: Verdict = Verdict.PASS
    open_points: Sequence[str] = ()
    """Why it is inconclusive, each with what would settle it."""
    left_out: tuple[Sequence[Facts], Sequence[Facts]] = ((), ())
    """Each side's other runs on its driver, oldest first."""

    @property
    def void(self) -> bool:
        """Whether no further rounds could make it a verdict on the driver."""
        return bool(_voiding(self))

    def ruled_out(self) -> dict[float, float | None]:
        """By limit: the slowdown that no headline time exceeds, or None if one has no bound."""
        bounds: dict[float, list[float | None]] = {}
        for change in self.changes:
            if change.limit is not None and change.unit == "seconds":
                bounds.setdefault(change.limit, []).append(change.high)
        return {
            limit: None if None in highs else max(0, *(high or 0 for high in highs))
            for limit, highs in sorted(bounds.items())
        }

    def suspect_rows(self, run: Run) -> set[int]:
        suspects = [change.row for change in self.changes if change.suspect]
        return {i for i, r in enumerate(run.rows) if (r.suite, r.allocator, r.params) in suspects}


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
    changes = Changes(old, new, design, rule)
    facts = [run.facts for run in old], [run.facts for run in new]
    differing = differences(old[-1], new[-1])
    elsewhere = wrong_data_in([run for run in others if alike(run, new[-1])], [*old, *new])
    found = Comparison(*facts, design, rule, elsewhere + changes.found, differing, changes.unpaired)
    if points := _voiding(found):  # nothing excuses wrong data
        fails = bool(elsewhere) or any(run.has_wrong_data for run in new)
    elif not (fails := any(change.finding.fails for change in found.changes)):
        points = _unsettled(found)
    if elsewhere:
        points.append(
            "Wrong data fails a driver for as long as its run is stored: if it had another cause, "
            "move that run's files out of the results."
        )
    verdict = Verdict.FAIL if fails else Verdict.INCONCLUSIVE if points else Verdict.PASS
    return replace(found, verdict=verdict, open_points=points)


def _voiding(comparison: Comparison) -> list[str]:
    """What makes even a clear change no evidence against the driver."""
    points = [
        f"Run {facts.id[:8]} was disturbed ({facts.disturbed}): measure again on an idle GPU."
        for facts in comparison.old + comparison.new
        if facts.disturbed
    ]
    planned = comparison.design is Design.INTERLEAVED and not comparison.new[-1].stands_for_driver
    if not planned and (names := [each.what for each in comparison.differences if each.decisive]):
        points.append(
            f"The sides differ in more than the driver ({', '.join(names)}): "
            "measure both drivers on one host with one installation."
        )
    return points


def _unsettled(comparison: Comparison) -> list[str]:
    points = [
        f"Run {facts.id[:8]} is incomplete: finish it with `allocbench run --resume`."
        for facts in comparison.old + comparison.new
        if not facts.complete
    ]
    more = {
        Design.INTERLEAVED: "more --rounds would narrow them",
        Design.SEVERAL_RUNS: "more nights on each driver would narrow them",
        Design.ONE_RUN_A_SIDE: "run both drivers interleaved, or each on several nights",
    }[comparison.design]
    remedies = {
        Finding.FLAKY: "Measurements that failed once, and not when repeated: {}. Run them again.",
        Finding.UNSTEADY: "Measurements that fail on the new side, and that the old one doesn't "
        "show to be sound: {}. Mend their cause, or leave them out with --without.",
        Finding.UNMATCHED: "Measurements with too few good samples on the old side: {}. "
        "Measure the old driver again.",
        Finding.MISSING: "Measurements that the new side never started: {}. See their reasons.",
        Finding.UNBOUNDED: f"Headline metrics whose bound is over the limit: {{}}; {more}.",
    }
    for finding, text in remedies.items():
        if count := sum(change.finding is finding for change in comparison.changes):
            points.append(text.format(count))
    if any(each.what == REFERENCE for each in comparison.differences):
        points.append(
            "The sides' times rest on different CPU references, and can't be compared: "
            "measure the old driver again with this allocbench."
        )
    elif not comparison.ruled_out():
        points.append("The sides share no headline time: run the same suites and workload on both.")
    return points


class Unaccounted(str):
    """Why a host is missing from a fleet's comparison, where that could hide a regression."""


def of_fleet(comparisons: Sequence[Comparison], left_out: Mapping[str, str]) -> Verdict:
    doubts = [Verdict.INCONCLUSIVE for why in left_out.values() if isinstance(why, Unaccounted)]
    return worst([*doubts, *(each.verdict for each in comparisons)])


def may_be_chance(failed: int, hosts: int, alpha: float) -> bool:
    """Whether that many of a fleet's hosts could fail with nothing wrong."""
    return bool(bdtrc(failed - 1, hosts, alpha) > alpha)


def by_gpu_model(comparisons: Sequence[Comparison]) -> dict[str, Verdict]:
    pairs = [(each.new[-1].gpu or "no GPU", each.verdict) for each in comparisons]
    return {model: worst(v for m, v in pairs if m == model) for model, _ in sorted(pairs)}
