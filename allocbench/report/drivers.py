"""Driver against driver."""

from dataclasses import dataclass

from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from allocbench.report import plots
from allocbench.report.blocks import Chart, Folded, Notice, Part, absent
from allocbench.report.palette import Palette
from allocbench.report.suite_results import marked, run_marks
from allocbench.store.run import Role
from allocbench.verdict import documents, fleet_documents
from allocbench.verdict.comparison import Absence, Comparison, worst
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.fleet import FleetVerdict

MOST_CHANGES = 20
_COMMAND = "allocbench run --profile standard --driver system --driver DIR"


@dataclass
class DriverComparison:
    """What `allocbench compare OLD NEW` finds across the fleet."""

    old: str
    new: str
    comparisons: list[Comparison]
    left_out: dict[str, Absence]

    @property
    def fleet(self) -> FleetVerdict:
        return FleetVerdict(self.comparisons, self.left_out)

    @property
    def gravest(self) -> Comparison:
        verdict = worst(each.verdict for each in self.comparisons)
        return next(each for each in self.comparisons if each.verdict is verdict)


def _marks(comparison: Comparison) -> list[str]:
    sides = comparison.old + comparison.new
    return list(dict.fromkeys(mark for facts in sides for mark in run_marks(facts)))


def verdict(drivers: DriverComparison | None) -> Notice:
    if drivers is None:
        return Notice("No driver verdict yet: no host has runs on two drivers.", "absent")
    gravest, whole = drivers.gravest, drivers.fleet.verdict
    text = marked(f"Driver {drivers.old} → {drivers.new}: {whole.upper()}", _marks(gravest))
    if len(drivers.comparisons) > 1:
        models = (f"{model}: {each}" for model, each in drivers.fleet.by_gpu_model().items())
        text += f" over {len(drivers.comparisons)} hosts ({'; '.join(models)})"
    if whole is not gravest.verdict:
        return Notice(f"{text}. {fleet_documents.opening(drivers.fleet)[0]}", whole)
    return Notice(f"{text}. On {gravest.new[-1].host}: {documents.gist(gravest)}", whole)


def parts(drivers: DriverComparison | None, palette: Palette) -> list[Part]:
    if drivers is None:
        return [absent("two drivers on one host", _COMMAND)]
    gravest = drivers.gravest
    found: list[Part] = [verdict(drivers), *map(Notice, documents.remarks(gravest))]
    found += chart(gravest, palette)
    if len(drivers.comparisons) + len(drivers.left_out) > 1:
        text = fleet_documents.document(drivers.fleet)
    else:
        text = documents.document(gravest)
    return [*found, Folded(f"allocbench compare {drivers.old} {drivers.new}", text)]


def chart(comparison: Comparison, palette: Palette) -> list[Chart]:
    """Draws the headlines and the metrics that changed, if any was compared."""
    measured = [change for change in comparison.changes if change.change is not None]
    usual = Finding.SAME, Finding.CONTROL
    notable = [c for c in measured if c.role is Role.HEADLINE or c.finding not in usual]
    shown = (notable or measured)[:MOST_CHANGES]
    return [_chart(comparison, shown, len(measured), palette)] if shown else []


def _chart(comparison: Comparison, changes: list[Change], total: int, palette: Palette) -> Chart:
    with plots.drawing(1, 1, 0.9 + 0.23 * len(changes)) as made:
        (panel,) = made.panels
        for y, change in enumerate(changes):
            look, bounded = palette[change.allocator], None not in (change.low, change.high)
            if bounded:
                panel.plot([change.low or 0, change.high or 0], [y, y], color=look.colour, lw=2)
            panel.plot(change.change or 0, y, **plots.pen(look, hollow=not bounded))
            if change.limit is not None:
                panel.plot(change.limit, y, "|", color=plots.ALARM, ms=12)
            colour = plots.ALARM if change.finding.fails else plots.GREY
            where = panel.get_yaxis_transform()
            panel.text(1.01, y, change.finding, transform=where, va="center", color=colour)
        panel.axvline(0, color=plots.GREY, lw=1)
        margin = panel.axvline(comparison.rule.margin, color=plots.GREY, lw=1, ls=":")
        made.explain("margin", handle=margin)
        made.explain("limit for a pass", handle=Line2D([], [], c=plots.ALARM, marker="|", ls=""))
        plots.name_rows(panel, [change.subject for change in changes], most=80)
        panel.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: f"{100 * x:+,.6g}%" if x else "0")
        )
        panel.set_xlabel("change on the new side")
    sides = f"{documents.side(comparison.old)} → {documents.side(comparison.new)}"
    return Chart(
        marked(
            f"{sides}: {len(changes)} of {total} metrics, headline or changed", _marks(comparison)
        ),
        "Right of zero the new side is worse, and a pass needs each 95% interval to end before "
        "its limit; a hollow marker has no interval.",
        made.svg,
        documents.table(changes),
    )
