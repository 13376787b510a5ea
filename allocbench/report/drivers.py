"""Driver against driver."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from allocbench.measure.suite import suites
from allocbench.report import plots
from allocbench.report.answer import in_order
from allocbench.report.blocks import Chart, Folded, Notice, Part, absent
from allocbench.report.palette import ALARM, GREY, Look, Palette
from allocbench.report.suite_results import marked, run_marks
from allocbench.results import labels
from allocbench.store.run import PROGRAM, Role, case_label
from allocbench.verdict import documents, fleet_documents
from allocbench.verdict.comparison import Absence, Comparison, worst
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.fleet import FleetVerdict

MOST_PANELS = 6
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
    marks = dict.fromkeys(mark for facts in sides for mark in run_marks(facts))
    return [mark for mark in marks if mark != "user-mode"]  # which the driver's label says


def coverage(comparisons: Sequence[Comparison]) -> str:
    """Says what a verdict covered, and what it did not."""
    covered = in_order({suite for each in comparisons for suite in each.suites})
    others = [name for name in in_order(suites()) if name not in covered]
    others += ["your own program"] * (PROGRAM not in covered)
    if any(map(documents.user_mode_remark, comparisons)):
        others.insert(0, "the kernel driver (only libcuda changed)")
    text = f"It covers {', '.join(covered) or 'no measurement'}."
    return f"{text} It does not cover {', '.join(others)}." if others else text


def explanation(comparison: Comparison, among: Sequence[Comparison] = ()) -> list[str]:
    """Says why, what was covered among those comparisons, and how large the largest change is."""
    why = f"On {comparison.new[-1].host}: {documents.gist(comparison).removesuffix('.')}."
    return [why, documents.largest_change(comparison), coverage(among or [comparison])]


def verdict(drivers: DriverComparison | None) -> Notice:
    if drivers is None:
        return Notice("No driver verdict yet: no host has runs on two drivers.", "absent")
    gravest, whole = drivers.gravest, drivers.fleet.verdict
    text = marked(f"Driver {drivers.old} → {drivers.new}: {whole.upper()}", _marks(gravest))
    if len(drivers.comparisons) > 1:
        models = (f"{model}: {each}" for model, each in drivers.fleet.by_gpu_model().items())
        text += f" over {len(drivers.comparisons)} hosts ({'; '.join(models)})"
    more = explanation(gravest, drivers.comparisons)
    if whole is not gravest.verdict:
        more[0] = fleet_documents.opening(drivers.fleet)[0]
    return Notice(f"{text}.", whole, more)


def parts(changes: Sequence[DriverComparison], palette: Palette) -> list[Part]:
    found: list[Part] = []
    for drivers in changes:
        gravest = drivers.gravest
        found += [verdict(drivers), *filter(None, [documents.settling(gravest)])]
        found += [" ".join(documents.remarks(gravest)), *chart(gravest, palette)]
        if len(drivers.comparisons) + len(drivers.left_out) > 1:
            text = fleet_documents.document(drivers.fleet)
        else:
            text = documents.document(gravest)
        found.append(Folded(f"allocbench compare {drivers.old} {drivers.new}", text))
    return found or [absent("two drivers on one host", _COMMAND)]


def chart(comparison: Comparison, palette: Palette) -> list[Chart]:
    """Draws a panel for each of the worst metrics, of the headlines and those that changed."""
    measured = [change for change in comparison.changes if change.change is not None]
    usual = Finding.SAME, Finding.CONTROL
    notable = [c for c in measured if c.role is Role.HEADLINE or c.finding not in usual]
    first = dict.fromkeys((c.suite, case_label(c.params), c.metric) for c in notable or measured)
    panels = [*first][:MOST_PANELS]
    shown = [c for c in notable or measured if (c.suite, case_label(c.params), c.metric) in panels]
    left_out = len(notable) - len(shown) if notable else 0
    return [_chart(comparison, shown, len(measured), left_out, palette)] if shown else []


def _chart(
    comparison: Comparison, changes: list[Change], total: int, left_out: int, palette: Palette
) -> Chart:
    groups: dict[str, list[Change]] = {}
    for change in changes:
        words = (change.suite, case_label(change.params), labels.title(change.metric or ""))
        groups.setdefault(", ".join(filter(None, words)), []).append(change)
    names = [[change.allocator for change in group] for group in groups.values()]
    with plots.drawing([*map(plots.rows_inches, names)]) as made:
        for panel, (title, group) in zip(made.panels, groups.items(), strict=True):
            plots.entitle(panel, title)
            _intervals(panel, group, palette)
            panel.axvline(comparison.rule.margin, color=GREY, lw=1, ls=":")
        made.explain("margin", Look(GREY, ":"))
        made.explain("limit for a pass", Look(ALARM, "|"))
    sides = f"{documents.side(comparison.old)} → {documents.side(comparison.new)}"
    title = f"{len(changes)} of {total:,} metrics, headline or changed"
    return Chart(
        marked(f"Changes with {comparison.new[-1].side_label}: {title}", _marks(comparison)),
        f"For {sides}. Right of zero the new side is worse, and a pass needs each 95% interval to "
        "end before its limit. A hollow marker has no interval."
        + f" Another {left_out:,} such metrics don't fit here; `compare --all` lists them."
        * bool(left_out),
        made.svg,
        documents.table(changes),
    )


def _intervals(panel: Axes, changes: list[Change], palette: Palette) -> None:
    plots.name_rows(panel, [change.allocator for change in changes])
    for y, (change, name) in enumerate(zip(changes, panel.get_yticklabels(), strict=True)):
        look, bounded = palette[change.allocator], None not in (change.low, change.high)
        if bounded:
            panel.plot([change.low or 0, change.high or 0], [y, y], lw=2, **plots.stroke(look))
        panel.plot(change.change or 0, y, **plots.pen(look, hollow=not bounded))
        if change.limit is not None:
            panel.plot(change.limit, y, "|", color=ALARM, ms=12)
        if change.finding.blocks_a_pass:
            name.set(color=ALARM, weight="bold")
    panel.axvline(0, color=GREY, lw=1)
    panel.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:+,.6g}%" if x else "0"))
    panel.set_xlabel("change" + ", at one CPU speed" * (changes[0].unit == "seconds"))
