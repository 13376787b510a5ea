"""`compare --html`: a verdict on one page, which needs no other file."""

from pathlib import Path

from allocbench.report import drivers
from allocbench.report.blocks import Folded, Notice, Part, Section, render
from allocbench.report.palette import Palette
from allocbench.results import labels
from allocbench.saving import write_whole
from allocbench.text.document import Table
from allocbench.verdict import documents, fleet_documents
from allocbench.verdict.comparing import Judgement
from allocbench.verdict.comparison import Verdict


def write(path: Path, found: Judgement) -> None:
    fleet = found.fleet
    gravest = max(found.comparisons, key=lambda each: list(Verdict).index(each.verdict))
    parts: list[Part] = [*drivers.chart(gravest, Palette())]
    if found.is_fleet:
        title, (why, *lines) = fleet_documents.title(fleet), fleet_documents.opening(fleet)
        hosts = Folded("Each host", [fleet_documents.hosts_table(fleet)])
        parts = [*fleet_documents.details(fleet), *parts, hosts]
    else:
        title, (why, *lines) = documents.title(gravest), documents.opening(gravest)
        parts += documents.details(gravest)
    sections = [Section("findings", "What was found", parts), _runs(found)]
    covered = drivers.coverage(found.comparisons)
    opening: list[Part] = [
        Notice(f"{found.verdict.upper()}.", found.verdict, [why, covered]),
        *lines,
    ]
    write_whole(path, render(title, opening, sections).encode())


def _runs(found: Judgement) -> Section:
    rule = found.comparisons[0].rule
    lines = [
        [facts.host, side, facts.gpu or "", facts.side_label, facts.id[:8], labels.when(facts)]
        for each in found.comparisons
        for side, runs in (("old", each.old), ("new", each.new))
        for facts in runs
    ]
    table = Table(["host", "side", "GPU", "on trial", "run", "started, UTC"], lines)
    limits = (
        f"The margin is {100 * rule.margin:g}%. A headline's limit is {100 * rule.limit:g}%, or "
        f"{100 * rule.system_limit:g}% for work in the operating system."
    )
    shown = Folded("Each run", [table]) if found.is_fleet else table
    return Section("runs", "What it rests on", [limits, shown])
