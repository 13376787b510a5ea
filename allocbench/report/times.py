"""The charts that any suite has: its headline times, and time against memory."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from allocbench.report import plots
from allocbench.report.blocks import Chart
from allocbench.report.palette import Palette
from allocbench.report.suite_results import SuiteResults, marked
from allocbench.results import labels
from allocbench.results.ranking import Ranking
from allocbench.results.run_tables import call_marks, contender, estimate, on_host
from allocbench.store.run import Row, Status
from allocbench.text import units
from allocbench.text.document import Table

MOST_RANKINGS = 6


def _metrics(results: SuiteResults, ranking: Ranking) -> list[str]:
    """The ranked one, the same with weights, the other headline times, and the first tail that the
    terminal shows."""
    measured = ranking.standings[0].row.values()
    wanted = (labels.with_weights(ranking.metric), *results.info.headline_times)
    headlines = [name for name in wanted if name in measured]
    tails = [name for name in results.info.columns if name.endswith("_p99") and name in measured]
    return list(dict.fromkeys([ranking.metric, *headlines, *tails[:1]]))


def intervals(results: SuiteResults, palette: Palette) -> Chart:
    shown = results.headlines[:MOST_RANKINGS]
    metrics = {id(ranking): _metrics(results, ranking) for ranking in shown}
    most = max(map(len, metrics.values()))
    columns = most if most > 1 else min(2, len(shown))
    cells = [(ranking, index) for ranking in shown for index in range(most)]
    rows = {id(r): [s.row for s in r.standings] + results.without_figures(r) for r in shown}
    heights = [
        0.95 + 0.23 * max(len(rows[id(ranking)]) for ranking, _ in cells[start : start + columns])
        for start in range(0, len(cells), columns)
    ]
    table = Table(["case", "metric", "allocator", "median", "95% interval"], [], (3, 4))
    inches = sum(heights) / len(heights)
    with plots.drawing(len(cells), columns, inches, height_ratios=heights) as made:
        for panel, (ranking, index) in zip(made.panels, cells, strict=True):
            if index >= len(metrics[id(ranking)]):
                panel.remove()
                continue
            metric, lines = metrics[id(ranking)][index], rows[id(ranking)]
            apart = ranking.host_only and not all(each.host_only for each in results.rankings)
            title = results.title(lines[0], "host memory" if apart else "")
            panel.set_title(plots.label(title, 64) if index == 0 else "")
            names = [marked(contender(row, results.info), call_marks(row)) for row in lines]
            plots.name_rows(panel, names, index == 0)
            table.lines += [[title, *x] for x in _dots(panel, results, lines, metric, palette)]
    titles = dict.fromkeys(labels.title(name) for names in metrics.values() for name in names)
    return Chart(
        f"Time: {', '.join(titles)}",
        "Further left is faster: a marker is the median over processes and its line the "
        f"{labels.INTERVAL}, in an order that allows for the CPU's speed.",
        made.svg,
        table,
    )


def _dots(
    panel: Axes, results: SuiteResults, rows: list[Row], metric: str, palette: Palette
) -> list[list[str]]:
    unit, lines, ends = results.info.metrics[metric].unit, [], []
    for y, row in enumerate(rows):
        if found := estimate(row, metric):
            look, text = palette[row.allocator], units.figure(found.value, unit, metric)
            panel.plot([found.low, found.high], [y, y], color=look.colour, lw=2)
            panel.plot(found.value, y, **plots.pen(look))
            plots.write_beside(panel, found.high, y, text)
            ends += [found.low, found.high]
            cells = [text, units.interval(*found, unit)]
        else:
            cells = ["not measured" if row.status is Status.OK else row.status, ""]
            colour = plots.GREY if row.status in (Status.OK, Status.SKIPPED) else plots.ALARM
            where = panel.get_yaxis_transform()
            panel.text(0.01, y, cells[0], transform=where, va="center", color=colour)
        lines.append([labels.title(metric), contender(row, results.info), *cells])
    room = 0.45 if metric.endswith("per_gib") else 0.3
    plots.log_axis(panel.xaxis, unit, ends, labels.title(metric), room)
    return lines


def _costs(ranking: Ranking) -> list[tuple[Row, float, float]]:
    """Each row's peak bytes and time."""
    rows = (standing.row for standing in ranking.standings)
    pairs = ((row, estimate(row, "peak_bytes"), estimate(row, ranking.metric)) for row in rows)
    return [(row, peak.value, time.value) for row, peak, time in pairs if peak and time]


def _name_choices(
    panel: Axes, results: SuiteResults, points: list[tuple[Row, float, float]]
) -> None:
    """Writes a strategy or a route beside its marker, where there is room."""
    taken: list[tuple[float, float]] = []
    places = (panel.transScale + panel.transLimits).transform([point[1:] for point in points])
    for (row, peak, time), (x, y) in zip(points, places, strict=True):
        choice = contender(row, results.info).removeprefix(row.allocator).lstrip(", ")
        hides_a_marker = any(0 < a - x < 0.3 and abs(y - b) < 0.03 for a, b in places)
        hides_a_name = any(abs(x - a) < 0.3 and abs(y - b) < 0.05 for a, b in taken)
        if choice and not (hides_a_marker or hides_a_name):
            plots.write_beside(panel, peak, time, plots.label(choice))
            taken.append((x, y))


def against_memory(found: Sequence[SuiteResults], palette: Palette) -> Chart | None:
    """Draws time against peak memory for each suite's first headline case."""
    firsts = ((results, ranking) for results in found for ranking in results.headlines[:1])
    shown = [(f, ranking, points) for f, ranking in firsts if (points := _costs(ranking))]
    if not shown:
        return None
    table = Table(["case", "allocator", "metric", "time", "peak memory", "where"], [], (3, 4))
    with plots.drawing(len(shown), min(3, len(shown)), 3.1) as made:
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
            panel.set_title(plots.label(title))
            plots.linear_axis(panel.xaxis, "bytes", right, "peak memory")
            plots.log_axis(panel.yaxis, unit, times, labels.title(metric))
            _name_choices(panel, results, points)
    return Chart(
        "Time against memory",
        "The lower left is best, faster and smaller; a hollow marker's memory is on the host.",
        made.svg,
        table,
    )
