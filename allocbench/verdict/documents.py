"""Verdicts as documents and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from allocbench.results import labels
from allocbench.store.run import Facts, Run, case_label
from allocbench.text import units
from allocbench.text.document import Document, Heading, Table
from allocbench.verdict.changes import GROSS_MARGIN, GROSS_SYSTEM_MARGIN, Design
from allocbench.verdict.comparison import Comparison, Verdict, by_gpu_model, of_fleet
from allocbench.verdict.findings import Change, Finding

STYLES = {Verdict.PASS: "bold green", Verdict.INCONCLUSIVE: "bold yellow", Verdict.FAIL: "bold red"}
_SHOWN_UNCHANGED = 5
_SHOWN_OF_A_KIND = 25


def percent(share: float) -> str:
    return f"{share:+.1%}" if abs(share) < 0.995 else f"{share:+,.0%}"


def _days(runs: Sequence[Facts]) -> str:
    return " to ".join(dict.fromkeys(facts.started[:10] for facts in (runs[0], runs[-1])))


def side(runs: Sequence[Facts]) -> str:
    which = f"run {runs[0].id[:8]}" if len(runs) == 1 else f"{len(runs)} runs"
    return f"{runs[-1].host}@{runs[-1].side_label} ({which}, {_days(runs)})"


def _left_out(used: Sequence[Facts], others: Sequence[Facts]) -> str:
    text = (
        f"Left out: {units.count(len(others), 'other run')} on "
        f"{others[-1].driver_label} ({_days(others)})"
    )
    if others[-1].started > used[-1].started:
        text += f"; the latest, {others[-1].id[:8]}, is newer than those used"
    return f"{text}."


def _evidence(comparison: Comparison) -> str:
    """Says which days a host's runs are from, for a fleet's table."""
    count = sum(map(len, comparison.left_out))
    days = f"{_days(comparison.old)} → {_days(comparison.new)}"
    return f"{days}, {count} left out" if count else days


def subject(change: Change) -> str:
    parts = (change.suite, change.allocator, case_label(change.params), change.metric)
    return " ".join(filter(None, parts))


def gist(comparison: Comparison) -> str:
    """The one line that a fleet's table has room for."""
    if comparison.verdict is Verdict.FAIL:
        first, *others = (change for change in comparison.changes if change.finding.fails)
        how = first.finding if first.change is None else percent(first.change)
        return f"{subject(first)}: {how}" + (f", and {len(others)} more" if others else "")
    return comparison.open_points[0] if comparison.open_points else _ruled_out(comparison)


def _ruled_out(comparison: Comparison) -> str:
    parts = [
        f"{'without a bound' if bound is None else f'at most {bound:.1%} slower'} where the limit "
        f"is {limit:.0%}"
        for limit, bound in comparison.ruled_out().items()
    ]
    suites = sorted({change.suite for change in comparison.changes if change.limit is not None})
    return f"Headline times of {', '.join(suites)}: {'; '.join(parts)}." if parts else ""


def remarks(comparison: Comparison) -> list[str]:
    found = []
    if comparison.design is Design.ONE_RUN_A_SIDE:
        found.append(
            "With one run a side, the drift between runs is unknown, so only gross changes fail: "
            f"over {GROSS_MARGIN:+.0%}, or {GROSS_SYSTEM_MARGIN:+.0%} for work that enters the "
            "operating system."
        )
    sides = (comparison.old[-1], comparison.new[-1])
    if any(facts.user_mode_only for facts in sides):
        found.append(
            "A driver marked +user-mode changed libcuda only; the kernel driver was "
            f"{sides[1].kernel_driver or 'unknown'}."
        )
    if any(facts.is_indicative for facts in sides):
        found.append(labels.INDICATIVE)
    if unpaired := comparison.unpaired:
        names = ", ".join(dict.fromkeys(row.suite for row in unpaired))
        found.append(
            f"Not compared, as only one side has that workload: "
            f"{units.count(len(unpaired), 'row')} of {names}."
        )
    both = zip((comparison.old, comparison.new), comparison.left_out, strict=True)
    return found + [_left_out(used, others) for used, others in both if others]


def document(comparison: Comparison, everything: bool = False) -> Document:
    verdict, changes = comparison.verdict, comparison.changes
    title = f"{verdict.upper()}: {side(comparison.old)} → {side(comparison.new)}"
    compared = sum(change.metric is not None for change in changes)
    parts: Document = [
        Heading(title, STYLES[verdict]),
        f"{units.count(compared, 'metric')} compared, {comparison.design}; the margin is "
        f"{comparison.rule.margin * 100:g}%.",
        *filter(None, [*comparison.open_points, _ruled_out(comparison), *remarks(comparison)]),
    ]
    if whole := [change for change in changes if change.metric is None]:
        lines = [[change.finding, subject(change), change.reason or ""] for change in whole]
        parts += [
            Heading("What stopped or started working"),
            Table(["finding", "what", "why"], lines),
        ]
    measured = [change for change in changes if change.metric is not None]
    if shown := measured if everything else _selection(measured):
        parts += [Heading("Changes, worst first"), table(shown)]
        if len(shown) < len(measured):
            parts.append(f"{len(measured) - len(shown)} more are listed by `compare --all`.")
    if lines := [[d.what, d.old or "none", d.new or "none"] for d in comparison.differences]:
        parts += [Heading("What else differed"), Table(["", "old", "new"], lines)]
    return parts


def faults(runs: Sequence[Run]) -> list[str]:
    """A line for each row that makes a measuring command exit 1 whatever the verdict."""
    return [
        f"{row.label} on {run.facts.side_label}: " + ": ".join(map(str, row.outcome))
        for run in runs
        for row in run.rows
        if row.status.is_fault
    ]


def verdicts(comparisons: Sequence[Comparison], runs: Sequence[Run]) -> Document:
    """Gives the verdicts on runs that were just measured, and any faults that set the exit code."""
    parts = [part for comparison in comparisons for part in document(comparison)]
    failed = any(comparison.verdict is Verdict.FAIL for comparison in comparisons)
    if comparisons and not failed and (lines := faults(runs)):
        title = "FAULTY: no regression is shown, but the exit code is 1 for these measurements"
        parts += [Heading(title, STYLES[Verdict.FAIL]), *lines]
    return parts


def table(changes: list[Change]) -> Table:
    figures = ["old", "new", "change at equal CPU", "95% interval", "limit"]
    return Table(["finding", "measurement", *figures], [*map(_line, changes)], (2, 3, 4, 5, 6))


def _selection(changes: list[Change]) -> list[Change]:
    shown = []
    for finding in Finding:
        most = _SHOWN_UNCHANGED if finding is Finding.SAME else _SHOWN_OF_A_KIND
        of_kind = [change for change in changes if change.finding is finding]
        shown += of_kind[-most:] if finding is Finding.BETTER else of_kind[:most]
    return shown


def _line(change: Change) -> list[str]:
    old, new = (units.figure(value or 0, str(change.unit)) for value in (change.old, change.new))
    bounded = change.low is not None and change.high is not None
    return [
        change.finding,
        subject(change),
        old,
        new,
        "" if change.change is None else percent(change.change),
        f"{percent(change.low or 0)} to {percent(change.high or 0)}" if bounded else "unbounded",
        "" if change.limit is None else f"{change.limit:+.0%}",
    ]


def _change_json(change: Change) -> dict[str, Any]:
    return {key: value for key, value in vars(change).items() if key != "status"}


def as_json(comparison: Comparison) -> dict[str, Any]:
    host = comparison.new[-1].host
    return {
        "verdict": comparison.verdict,
        "old": [asdict(facts) for facts in comparison.old],
        "new": [asdict(facts) for facts in comparison.new],
        "left_out": dict(zip(("old", "new"), map(len, comparison.left_out), strict=True)),
        "design": comparison.design,
        "rule": asdict(comparison.rule),
        "ruled_out": [{"limit": a, "slowdown": b} for a, b in comparison.ruled_out().items()],
        "open_points": list(comparison.open_points),
        "remarks": remarks(comparison),
        "changes": [{"host": host, **_change_json(change)} for change in comparison.changes],
        "differences": [
            {"host": host, **asdict(each), "decisive": each.decisive}
            for each in comparison.differences
        ],
    }


def fleet_document(
    comparisons: Sequence[Comparison], left_out: dict[str, str], everything: bool = False
) -> Document:
    verdict = of_fleet(comparisons, left_out)
    ordered = sorted(comparisons, key=lambda each: -list(Verdict).index(each.verdict))
    lines = [
        [c.new[-1].host, c.new[-1].gpu or "", c.verdict, gist(c), _evidence(c)] for c in ordered
    ]
    lines += [[host, "", "not compared", reason, ""] for host, reason in left_out.items()]
    title = f"{verdict.upper()}: {units.count(len(comparisons), 'host')}, each against itself"
    parts: Document = [
        Heading(title, STYLES[verdict]),
        *(f"{model}: {each}" for model, each in by_gpu_model(comparisons).items()),
        Table(["host", "GPU", "verdict", "why", "runs"], lines),
    ]
    for comparison in ordered:
        if everything or comparison.verdict is not Verdict.PASS:
            parts += document(comparison, everything)
    return parts


def fleet_json(comparisons: Sequence[Comparison], left_out: dict[str, str]) -> dict[str, Any]:
    hosts = [as_json(comparison) for comparison in comparisons]
    changes = [change for host in hosts for change in host.pop("changes")]
    changes.sort(key=lambda change: (change["finding"].rank, -(change["change"] or 0)))
    return {
        "verdict": of_fleet(comparisons, left_out),
        "gpu_models": by_gpu_model(comparisons),
        "changes": changes,
        "differences": [each for host in hosts for each in host.pop("differences")],
        "hosts": {host["new"][-1]["host"]: host for host in hosts},
        "not_compared": left_out,
    }
