"""The charts that any suite has: its headline times, and time against memory."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from allocbench.report import plots
from allocbench.report.blocks import Chart
from allocbench.report.palette import ALARM, GREY, Palette
from allocbench.report.suite_results import SuiteResults
from allocbench.results import labels
from allocbench.results.ranking import Ranking
from allocbench.results.run_tables import call_marks, contender, interval, on_host
from allocbench.store.run import Row, Status
from allocbench.text import units
from allocbench.text.document import Table

MOST_RANKINGS = 6


def _metrics(results: SuiteResults, ranking: Ranking) -> list[str]:
    """The ranked one, the other headline times, and the first tail that the terminal shows."""
    info, measured = results.info, ranking.standings[0].row.values()
    ranked = info.ranked_by[0].removeprefix("1/")
    wanted = (labels.with_weights(ranking.metric), ranked, *info.headline_times)
    tails = [name for name in info.columns if name.endswith("_p99")]
    return [
        name for name in dict.fromkeys([ranking.shown, *wanted, *tails[:1]]) if name in measured
    ]


def intervals(results: SuiteResults, palette: Palette) -> Chart:
    cells = [
        (ranking, metric, [s.row for s in ranking.standings] + results.without_figures(ranking))
        for ranking in results.leading[:MOST_RANKINGS]
        for metric in _metrics(results, ranking)
    ]
    names = [[contender(row, results.info) for row in rows] for *_, rows in cells]
    table = Table(["case", "metric", "allocator", "figure", "95% interval"], [], (3, 4))
    with plots.drawing([*map(plots.rows_inches, names)]) as made:
        for panel, named, (ranking, metric, rows) in zip(made.panels, names, cells, strict=True):
            apart = ranking.host_only and not all(each.host_only for each in results.rankings)
            where = "host memory" if apart else ""
            plots.entitle(panel, results.title(rows[0], labels.title(metric), where))
            plots.name_rows(panel, named)
            title = results.title(rows[0], where)
            table.lines += [[title, *x] for x in _dots(panel, results, rows, metric, palette)]
    titles = dict.fromkeys(labels.title(metric).removeprefix("time ") for _, metric, _ in cells)
    side = "left" if all(ranking.shown == ranking.metric for ranking, *_ in cells) else "right"
    reading = f"Further {side} is faster. A line is the 95% interval, at one CPU speed."
    drawn = (row for *_, rows in cells for row in rows)
    if slow := ", ".join(dict.fromkeys(row.allocator for row in drawn if call_marks(row))):
        reading += f" Called through Python, which adds to each call: {slow}."
    return Chart(f"Time: {', '.join(titles)}", reading, made.svg, table)


def _dots(
    panel: Axes, results: SuiteResults, rows: list[Row], metric: str, palette: Palette
) -> list[list[str]]:
    unit, lines, ends = results.info.metrics[metric].unit, [], []
    for y, row in enumerate(rows):
        if found := results.estimate(row, metric):
            look = palette[row.allocator]
            # Two rounds can give an interval that would squeeze every marker into one spot.
            low, high = max(found.low, found.value / 10), min(found.high, found.value * 10)
            panel.plot([low, high], [y, y], lw=2, **plots.stroke(look))
            panel.plot(found.value, y, **plots.pen(look))
            plots.write_beside(panel, high, y, units.figure(found.value, unit), look)
            ends += [low, high]
            cells = [results.figure(row, metric), interval(row, found, unit)]
        else:
            cells = ["not measured" if row.status is Status.OK else row.status, ""]
            colour = GREY if row.status in (Status.OK, Status.SKIPPED) else ALARM
            where = panel.get_yaxis_transform()
            panel.text(0.01, y, cells[0], transform=where, va="center", color=colour)
        lines.append([labels.title(metric), contender(row, results.info), *cells])
    plots.log_axis(panel.xaxis, unit, ends, "", room=0.45)
    return lines


def _costs(results: SuiteResults, ranking: Ranking) -> list[tuple[Row, float, float]]:
    """Each row's peak bytes and time."""
    peaks = ((each, results.estimate(each.row, "peak_bytes")) for each in ranking.standings)
    return [(each.row, peak.value, each.score) for each, peak in peaks if peak]


def _name_choices(
    panel: Axes, results: SuiteResults, points: list[tuple[Row, float, float]], palette: Palette
) -> None:
    """Writes a strategy or a route beside its marker, where there is room."""
    taken: list[tuple[float, float]] = []
    places = (panel.transScale + panel.transLimits).transform([point[1:] for point in points])
    for (row, peak, time), (x, y) in zip(points, places, strict=True):
        choice = contender(row, results.info).removeprefix(row.allocator).lstrip(", ")
        hides_a_marker = any(0 < a - x < 0.3 and abs(y - b) < 0.03 for a, b in places)
        hides_a_name = any(abs(x - a) < 0.3 and abs(y - b) < 0.05 for a, b in taken)
        if choice and not (hides_a_marker or hides_a_name):
            plots.write_beside(panel, peak, time, plots.label(choice), palette[row.allocator])
            taken.append((x, y))


def against_memory(found: Sequence[SuiteResults], palette: Palette) -> Chart | None:
    """Draws time against peak memory for each suite's leading case."""
    firsts = ((results, ranking) for results in found for ranking in results.leading[:1])
    shown = [(f, ranking, points) for f, ranking in firsts if (points := _costs(f, ranking))]
    if not shown:
        return None
    table = Table(["case", "allocator", "metric", "time", "peak memory", "where"], [], (3, 4))
    with plots.drawing([3.1] * len(shown)) as made:
        for panel, (results, ranking, points) in zip(made.panels, shown, strict=True):
            title, metric = results.title(points[0][0], results.suite), ranking.metric
            unit = results.info.metrics[metric].unit
            _, peaks, times = zip(*points, strict=True)
            right = 1.15 * plots.without_outlier(peaks, 4)
            for row, peak, time in points:
                name, look = contender(row, results.info), palette[row.allocator]
                x = min(peak, right)
                panel.plot(x, time, ms=8, clip_on=False, **plots.pen(look, on_host(row)))
                made.explain(row.allocator, look)
                figures = units.figure(time, unit, metric), units.figure(peak, "bytes")
                if x < peak:
                    beyond = f"{figures[1]} →"
                    panel.annotate(
                        beyond, (x, time), (8, 7), textcoords="offset points", ha="right"
                    )
                place = "host" if on_host(row) else "device"
                table.lines.append([title, name, labels.title(metric), *figures, place])
            plots.entitle(panel, f"{title}: {labels.title(metric)}")
            plots.linear_axis(panel.xaxis, "bytes", right, "peak memory")
            plots.log_axis(panel.yaxis, unit, times, "")
            _name_choices(panel, results, points, palette)
    return Chart(
        "Time against memory",
        "The lower left is best, faster and smaller; a hollow marker's memory is on the host.",
        made.svg,
        table,
    )
