"""`index.html`: the answer, then a section for each question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from allocbench.measure.suite import suites
from allocbench.report import answer, builds, copies, curves, drivers, times, trends
from allocbench.report.blocks import Folded, Notice, Part, Picks, Section, absent, render
from allocbench.report.palette import Palette
from allocbench.report.suite_results import SuiteResults, run_marks
from allocbench.results import labels, run_tables
from allocbench.store.nights import Night
from allocbench.store.run import PROGRAM, Facts, Status, case_label
from allocbench.text.document import Heading, Table
from allocbench.verdict.comparison import Comparison


@dataclass
class Contents:
    lead: Facts
    """The run whose host and GPU the page is about."""
    questions: Mapping[str, str]
    """Of every suite, whether it was run or not."""
    results: Mapping[str, SuiteResults]
    other_gpus: Sequence[Sequence[SuiteResults]]
    change: drivers.DriverComparison | None
    tracks: Sequence[trends.Track]
    timelines: Mapping[str, trends.Timeline]
    stored_runs: Mapping[str, int]
    nights: Mapping[str, Night | None]
    notices: list[str] = field(default_factory=list)
    footer: list[Part] = field(default_factory=list)
    builds: list[Comparison] = field(default_factory=list)


def page(contents: Contents) -> str:
    palette, lead = Palette(), contents.lead
    order = answer.in_order({*contents.questions, *contents.results})
    found = [contents.results[name] for name in order if name in contents.results]
    sections = [
        _suite(contents.results[name], palette)
        if name in contents.results
        else Section(name, f"{name}: {contents.questions[name]}", [_absent(name, name)])
        for name in order
    ]
    trade = times.against_memory(found, palette) or _absent("time against memory", order[0])
    judged = builds.parts(contents.builds)
    sections += [
        Section("memory", "What does speed cost in memory?", [trade]),
        Section("drivers", "Is the new driver safe?", drivers.parts(contents.change, palette)),
        *([Section("builds", "Is the new library or build safe?", judged)] if judged else []),
        Section("history", "Has anything changed over the nights?", _history(contents, palette)),
        Section("hosts", "Do the hosts agree?", _hosts(contents, palette)),
        Section("more", "Every other metric and case", contents.footer),
    ]
    title = f"Allocators on {lead.gpu or 'a host with no GPU'}"
    return render(title, _opening(contents, found, palette), sections)


def _absent(what: str, suite: str) -> Notice:
    if suite == PROGRAM:
        return absent(what, "allocbench run --program 'COMMAND'")
    spec = suite if suite in suites() else f"{suite}.py"
    return absent(what, f"allocbench run --profile standard -s {spec}")


def _opening(contents: Contents, found: list[SuiteResults], palette: Palette) -> list[Part]:
    runs = {each.run.facts.id: each.run.facts for each in found}
    source = "; ".join(map(labels.describe, runs.values()))
    if len(runs) > 1 and len({facts.driver_label for facts in runs.values()}) == 1:
        first = labels.describe(next(iter(runs.values())))
        source = f"{first}, and {len(runs) - 1} more of that host's"
    parts: list[Part] = [f"From {source}.", drivers.verdict(contents.change)]
    parts += map(builds.verdict, contents.builds)
    for facts in runs.values():
        if caveats := " ".join(labels.caveats(facts)):
            names = ", ".join(each.suite for each in found if each.run.facts.id == facts.id)
            parts.append(Notice(f"{names}: {caveats}" if len(runs) > 1 else caveats))
    faults = [row for each in found for row in each.rows if row.status.is_fault]
    if lost := dict.fromkeys(f"{row.allocator} in {row.suite} ({row.status})" for row in faults):
        parts.append(Notice(f"Failed, and so without figures: {'; '.join(lost)}.", "fail"))
    nights = (night for night in contents.nights.values() if night and night.exit_code)
    if troubled := [f"{night.host} ({night.outcome})" for night in nights]:
        parts.append(Notice(f"The latest night did not pass on {', '.join(troubled)}."))
    if (chosen := answer.picks(found, palette)).lines:
        parts += [chosen, "Times are medians, and ratios allow for the CPU's changing speed."]
    if idle := ", ".join(each.suite for each in found if not answer.gives_an_answer(each)):
        parts.append(f"No answer from {idle}: the lanes were on the same device, with no link.")
    return [*parts, *map(Notice, contents.notices)]


def _suite(results: SuiteResults, palette: Palette) -> Section:
    run, name = results.run, results.suite
    about = f"From {labels.describe(run.facts)}, {labels.rounds(run.facts)}. "
    parts: list[Part] = [about + case_label(results.common)]
    parts += map(Notice, labels.caveats(run.facts))
    if results.rankings:
        parts.append(times.intervals(results, palette))
        parts += curves.latency(results, palette) + curves.held_bytes(results, palette)
        for chart in filter(copies.CHARTS.__contains__, results.described.charts):
            parts.append(copies.CHARTS[chart](results, palette) or _absent(chart, name))
        tables = run_tables.suite_tables(run, results.rankings)
        parts.append(Folded("Every case, ranked, with its other metrics", tables))
    elif not all(row.skipped for row in results.rows):  # or the same command would skip them again
        parts.append(_absent(name, name))
    if reasons := run_tables.missing(replace(run, rows=results.rows))[1:]:
        statuses = [row.status for row in results.rows if row.status is not Status.OK]
        counts = ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
        folded = Folded(f"Without figures: {counts}", reasons)
        is_minor = results.rankings and set(statuses) == {Status.SKIPPED}
        parts += [folded] if is_minor else [Heading(folded.title), *reasons]
    return Section(name, f"{name}: {results.info.question}", parts)


def _history(contents: Contents, palette: Palette) -> list[Part]:
    host, timelines = contents.lead.host, contents.timelines
    own = [(track.title, track, timelines[host]) for track in contents.tracks]
    parts: list[Part] = [
        trends.history(f"Each suite on {host}", own, palette)
        or absent(f"two nights of the same work on {host}", "allocbench nightly")
    ]
    others = [name for name in timelines if name != host]
    for track in contents.tracks[:1]:
        panels = [(name, track, timelines[name]) for name in others[: trends.MOST_HOST_PANELS]]
        if chart := trends.history(f"{track.title} on other hosts", panels, palette):
            parts.append(chart)
    if len(others) > trends.MOST_HOST_PANELS:
        parts.append("For a host that isn't drawn here: `allocbench report --run HOST`.")
    drawn, stored = sum(len(t.runs) for t in timelines.values()), sum(contents.stored_runs.values())
    if drawn < stored:
        parts.append(
            f"This is drawn from {drawn:,} of {stored:,} runs, on each host's present GPU: the "
            "latest, those beside a driver change, and an even sample of the rest."
        )
    return parts


def _hosts(contents: Contents, palette: Palette) -> list[Part]:
    table = Table(["host", "GPU", "driver", "runs", "latest", "marks", "latest night"], [], (3,))
    for host, timeline in contents.timelines.items():
        facts, night = timeline.runs[-1], contents.nights[host]
        table.lines.append(
            [
                *(host, facts.gpu or "none", facts.driver_label, f"{contents.stored_runs[host]:,}"),
                *(facts.started[:10], ", ".join(run_marks(facts))),
                f"{night.outcome}: {night.summary}" if night else "",
            ]
        )
    lacking = absent("the same work on two hosts", "cp -r OTHER_HOSTS_RESULTS/* results/")
    if len(contents.timelines) > 1:
        lacking = Notice(
            f"No other host has run the same work as {contents.lead.host}: they differ in suites, "
            "workloads or allocbench's version of them.",
            "absent",
        )
    parts: list[Part] = [
        trends.side_by_side(contents.tracks, contents.timelines, palette) or lacking,
        table,
    ]
    for found in contents.other_gpus:
        facts = found[0].run.facts
        picks = Picks([replace(x, anchor="hosts") for x in answer.picks(found, palette).lines])
        parts += [Heading(f"Allocators on {facts.gpu or 'a host with no GPU'}"), picks]
        parts.append(f"For its charts: `allocbench report --run {facts.host}`.")
    return parts
