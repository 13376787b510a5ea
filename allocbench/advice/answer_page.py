"""The answer of `recommend` or `trial` as a page."""

from typing import NamedTuple

from allocbench.advice import recommendation
from allocbench.advice.recommendation import Recommendation
from allocbench.report import plots
from allocbench.report.blocks import Chart, render
from allocbench.report.palette import Palette
from allocbench.results import labels
from allocbench.text import units
from allocbench.text.document import Document, Heading, Table


class Point(NamedTuple):
    name: str
    figure: float
    peak_bytes: int
    efficient: bool


def page(answer: Recommendation) -> str:
    points = [Point(o.allocator, o.seconds or 0, o.peak_bytes, o.efficient) for o in answer.options]
    chart = trade_off(points, labels.title(answer.metric)) if answer.metric else _peaks(answer)
    return with_chart(recommendation.document(answer), chart)


def with_chart(document: Document, chart: Chart) -> str:
    """Makes a page of an answer, with the chart under its table, and so after what to deploy."""
    title, *parts = document
    assert isinstance(title, Heading)
    at = next(index for index, part in enumerate(parts) if isinstance(part, Table)) + 1
    return render(title.text, [*parts[:at], chart, *parts[at:]], [])


def _peaks(answer: Recommendation) -> Chart:
    names, peaks = [o.allocator for o in answer.options], [o.peak_bytes for o in answer.options]
    sizes, palette = [units.figure(peak, "bytes") for peak in peaks], Palette()
    with plots.drawing([plots.rows_inches(names)]) as drawing:
        (panel,) = drawing.panels
        for row, (name, peak, size) in enumerate(zip(names, peaks, sizes, strict=True)):
            panel.barh(row, peak, 0.7, **plots.stroke(palette[name]))
            plots.write_beside(panel, peak, row, size)
        plots.name_rows(panel, names)
        plots.linear_axis(panel.xaxis, "bytes", 1.25 * max(peaks), "predicted peak")
    table = Table(["allocator", "peak"], [*map(list, zip(names, sizes, strict=True))], (1,))
    return Chart("The choice among the others", "The choice is first.", drawing.svg, table)


def trade_off(
    points: list[Point], metric: str, unit: str = "seconds", higher_is_better: bool = False
) -> Chart:
    """Draws the deciding figure against memory. The first point is the choice."""
    choice, palette = points[0], Palette()
    with plots.drawing([3.4]) as drawing:
        (panel,) = drawing.panels
        top = plots.without_outlier([each.peak_bytes for each in points], 4)
        for each in points:
            look, place = palette[each.name], (each.figure, min(top, each.peak_bytes))
            if top < each.peak_bytes:
                plots.write_beside(panel, *place, f"↑ {units.figure(each.peak_bytes, 'bytes')}")
            panel.plot(*place, linestyle="", **plots.pen(look, hollow=not each.efficient))
            drawing.explain(each.name, look)
        if choice.peak_bytes <= top:
            plots.write_beside(panel, choice.figure, choice.peak_bytes, "the choice")
        plots.log_axis(panel.xaxis, unit, (each.figure for each in points), metric, 0.3)
        plots.linear_axis(panel.yaxis, "bytes", top, "peak")
    lines = [
        [each.name, units.figure(each.figure, unit), units.figure(each.peak_bytes, "bytes")]
        for each in points
    ]
    side = "right" if higher_is_better else "left"
    reading = f"Lower and further {side} is better; another allocator beats a hollow mark on both."
    table = Table(["allocator", metric, "peak"], lines, (1, 2))
    return Chart("The choice among the others", reading, drawing.svg, table)
