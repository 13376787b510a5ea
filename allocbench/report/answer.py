"""The first screen: the fastest allocator for each kind of work, and what it costs."""

from collections.abc import Iterable
from dataclasses import replace

from allocbench.measure.suite import Suite, suites
from allocbench.report.blocks import Pick, Picks
from allocbench.report.palette import Palette
from allocbench.report.suite_results import SuiteResults
from allocbench.results import labels
from allocbench.results.ranking import BASELINE, Gap, Ranking, Standing, rank, usual_reference
from allocbench.results.run_tables import contender, estimate, on_host
from allocbench.store.run import PROGRAM, SAME_DEVICE, Status
from allocbench.text import units

CASES_A_SUITE = 2


def in_order(names: Iterable[str]) -> list[str]:
    """Orders suites as they ask to be, after the user's program. Other suites come last."""
    return sorted(names, key=lambda name: (name != PROGRAM, suites().get(name, Suite).order, name))


def gives_an_answer(results: SuiteResults) -> bool:
    """Whether the suite belongs on the first screen. Lanes of one GPU say nothing of links."""
    return not results.described.measures_links or results.common.get("lanes") != SAME_DEVICE


def picks(found: Iterable[SuiteResults], palette: Palette) -> Picks:
    lines = []
    for results in filter(gives_an_answer, found):
        for_kernels = {ranking.case for ranking in results.headlines if not ranking.host_only}
        shown = [r for r in results.headlines if not (r.host_only and r.case in for_kernels)]
        if len(shown) == 1:
            shown += _by_other_times(results, shown[0])
        lines += [pick(results, ranking, palette) for ranking in shown[:CASES_A_SUITE]]
    return Picks(lines)


def _by_other_times(results: SuiteResults, ranking: Ranking) -> list[Ranking]:
    """Ranks the same rows by each other headline time. A warm load's winner may be slow cold."""
    rows, reference = [each.row for each in ranking.standings], usual_reference(results.run.rows)
    return [
        replace(ranking, metric=name, standings=rank(rows, name, reference))
        for name in results.info.headline_times
        if name not in results.info.ranked_by and all(name in row.values() for row in rows)
    ]


def pick(results: SuiteResults, ranking: Ranking, palette: Palette) -> Pick:
    best, metric, info = ranking.standings[0], ranking.metric, results.info
    rival, time = _rival(ranking), estimate(best.row, metric)
    assert time is not None
    return Pick(
        results.described.title or results.suite,
        results.case(best.row),
        results.suite,
        contender(best.row, info),
        palette[best.row.allocator].colour,
        labels.title(metric),
        units.figure(time.value, info.metrics[metric].unit, metric),
        _gain(results, best, rival),
        _memory(best, rival),
        _marks(results, ranking),
        _with_weights(metric, best, rival),
    )


def _rival(ranking: Ranking) -> Standing | None:
    """Returns the baseline, or the runner-up if the baseline wins or is absent."""
    others = ranking.standings[1:]
    baselines = (each for each in others if each.row.allocator == BASELINE and each.ratio == 1)
    return next(baselines, others[0] if others else None)


def _gain(results: SuiteResults, best: Standing, rival: Standing | None) -> str:
    if rival is None:
        return "nothing else was measured"
    name = contender(rival.row, results.info)
    if rival.place == 1:
        return f"{'ties with' if rival.gap is Gap.TIE else 'not shown to beat'} {name}"
    return f"{units.digits(rival.score / best.score)}× as fast as {name}"


def _with_weights(metric: str, best: Standing, rival: Standing | None) -> str:
    """Gives both times with weights, as copying takes most of a load and may reverse the order."""
    found = (each and estimate(each.row, labels.with_weights(metric)) for each in (best, rival))
    times = [units.figure(each.value, "seconds") for each in found if each]
    return f"with weights, {' vs '.join(times)}" if len(times) == 2 else ""


def _memory(best: Standing, rival: Standing | None) -> str:
    peak, theirs = estimate(best.row, "peak_bytes"), rival and estimate(rival.row, "peak_bytes")
    if peak is None:
        return "–"
    text = units.figure(peak.value, "bytes") + (" on the host" if on_host(best.row) else "")
    if rival and theirs:
        text += f" vs {units.figure(theirs.value, 'bytes')}"
        text += " on the host" if on_host(rival.row) else ""
    return text


def _marks(results: SuiteResults, ranking: Ranking) -> list[str]:
    best, *others = ranking.standings
    marks = results.marks(best.row)
    if remark := best.row.notes.get("remark"):
        marks.append(str(remark))
    for gap, words in ((Gap.TIE, "tied with"), (Gap.UNRESOLVED, "unresolved against")):
        if level := [each.row for each in others if each.place == 1 and each.gap is gap]:
            who = contender(level[0], results.info) if len(level) == 1 else f"{len(level)} others"
            marks.append(f"{words} {who}")
    if on_host(best.row) and (read := estimate(best.row, "read")):
        marks.append(f"reading it takes {units.figure(read.value, 'seconds')}")
    faults = (row for row in results.run.rows if row.allocator == best.row.allocator)
    marks += dict.fromkeys(f"{r.status} in {r.suite}" for r in faults if r.status.is_fault)
    if failed := sum(row.status is not Status.SKIPPED for row in results.without_figures(ranking)):
        marks.append(f"{units.count(failed, 'other')} failed")
    return marks
