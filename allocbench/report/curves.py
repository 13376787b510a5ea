"""Charts of the curves that a row's first process stores. Any suite that has one gets its chart."""

from itertools import pairwise

from matplotlib.axes import Axes

from allocbench.report import plots
from allocbench.report.blocks import Chart
from allocbench.report.palette import AREA, HAZE, SAND, Look, Palette
from allocbench.report.suite_results import SuiteResults
from allocbench.results.run_tables import contender, on_host
from allocbench.store.run import Row, Status
from allocbench.text import units
from allocbench.text.document import Table

MOST_CASES = 6
_PHASES = {1: ("unloading", SAND), 2: ("loading", HAZE)}


def _by_case(results: SuiteResults, curve: str) -> list[list[Row]]:
    """Groups the rows that have that curve by case, with the headline cases first."""
    cases: dict[str, list[Row]] = {}
    for row in results.rows:
        columns = row.curves.get(curve, [])
        if row.status is Status.OK and len(columns) == 3 and all(columns):
            cases.setdefault(results.case(row), []).append(row)
    ordered = sorted(cases.values(), key=lambda rows: not any(row.headline for row in rows))
    return ordered[:MOST_CASES]


def spans(due: list[float], phases: list[float], phase: int) -> list[tuple[float, float]]:
    """The start and length of each stretch in that phase."""
    starts = [i for i, now in enumerate(phases) if i == 0 or now != phases[i - 1]]
    edges = pairwise([*starts, len(due) - 1])
    return [(due[a], due[b] - due[a]) for a, b in edges if phases[a] == phase]


def latency(results: SuiteResults, palette: Palette) -> list[Chart]:
    """Draws every case, in the order of the answer: the worst stutter first."""
    order = [results.case(ranking.standings[0].row) for ranking in results.leading]
    cases = {results.case(rows[0]): rows for rows in _by_case(results, "latency")}
    names = dict.fromkeys(name for name in (*order, *cases) if name in cases)
    return [_latency(results, cases[name], palette) for name in names]


def _latency(results: SuiteResults, rows: list[Row], palette: Palette) -> Chart:
    headings = ["slowest with no swap", *(f"slowest while {name}" for name, _ in _PHASES.values())]
    table = Table(["allocator", *headings], [], (1, 2, 3))
    everything = [each for row in rows for each in row.curves["latency"][1]]
    with plots.drawing([1.9] * len(rows)) as made:
        for panel, row in zip(made.panels, rows, strict=True):
            due, seconds, phases = row.curves["latency"]
            name = contender(row, results.info)
            panel.plot(due, seconds, lw=1.2, **plots.stroke(palette[row.allocator]))
            for phase, (doing, colour) in _PHASES.items():
                shaded = spans(due, phases, phase)
                where = panel.get_xaxis_transform()
                panel.broken_barh(shaded, (0, 1), transform=where, fc=colour, zorder=0)
                made.explain(doing, Look(colour, "area"))
            plots.entitle(panel, name)
            panel.grid(False)
            plots.linear_axis(panel.xaxis, "seconds", due[-1], "when the request was due")
            plots.log_axis(panel.yaxis, "seconds", everything, "")
            slowest = (
                max((s for s, now in zip(seconds, phases, strict=True) if now == phase), default=0)
                for phase in (0, *_PHASES)
            )
            table.lines.append([name, *(units.figure(s, "seconds") if s else "–" for s in slowest)])
    return Chart(
        results.title(rows[0], "Request latency over time"),
        "The line is the slowest request of each stretch, in one process. In the shade one swap "
        "follows another, so a rise there is the stutter that swaps cause.",
        made.svg,
        table,
    )


def _scale_to_most(panel: Axes, rows: list[Row]) -> float:
    """Returns the top of the axis. A line that runs off it is named there."""
    peaks = [max(map(max, row.curves["bytes"][1:])) for row in rows]
    if (top := plots.without_outlier(peaks, 2)) < max(peaks):
        name = plots.label(rows[peaks.index(max(peaks))].allocator, 28)
        text = f"↑ {name} reaches {units.figure(max(peaks), 'bytes')}"
        panel.text(0.99, 0.98, text, transform=panel.transAxes, ha="right", va="top", size=9)
    return top


def held_bytes(results: SuiteResults, palette: Palette) -> list[Chart]:
    if not (cases := _by_case(results, "bytes")):
        return []
    headings = ["case", "allocator", "most requested", "most held", "held at the end"]
    table = Table(headings, [], (2, 3, 4))
    with plots.drawing([2.9] * len(cases)) as made:
        for panel, rows in zip(made.panels, cases, strict=True):
            title = results.title(rows[0])
            steps, requested, _ = rows[0].curves["bytes"]
            panel.fill_between(steps, requested, color=AREA, lw=0)
            made.explain("requested", Look(AREA, "area"))
            for index, row in enumerate(rows):
                steps, requested, held = row.curves["bytes"]
                look = palette[row.allocator]
                every = (0.03 * index, 0.03 * len(rows))  # lines that coincide all stay visible
                panel.plot(steps, held, markevery=every, ms=5, **plots.pen(look, on_host(row)))
                made.explain(row.allocator, look)
                sizes = (units.figure(n, "bytes") for n in (max(requested), max(held), held[-1]))
                table.lines.append([title, contender(row, results.info), *sizes])
            plots.entitle(panel, title)
            panel.set_xlabel("step along the trace")
            plots.linear_axis(panel.yaxis, "bytes", _scale_to_most(panel, rows), "memory")
    reading = (
        "The grey area is what the program asked for, and the gap up to a line is what that "
        "allocator holds beyond it (on the host, where the markers are hollow)."
    )
    return [Chart("Bytes held against bytes requested", reading, made.svg, table)]
