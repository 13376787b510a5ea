"""The answer of `recommend` as a page."""

from allocbench.advice import recommendation
from allocbench.advice.recommendation import Recommendation
from allocbench.report import plots
from allocbench.report.blocks import Chart, render
from allocbench.report.palette import Palette
from allocbench.results import labels
from allocbench.text import units
from allocbench.text.document import Heading, Table


def page(answer: Recommendation) -> str:
    title, *parts = recommendation.document(answer)
    assert isinstance(title, Heading)
    opening = next((i for i, part in enumerate(parts) if isinstance(part, Heading)), len(parts))
    chart = _trade_off(answer, labels.title(answer.metric)) if answer.metric else _peaks(answer)
    return render(title.text, [*parts[:opening], chart, *parts[opening:]], [])


def _peaks(answer: Recommendation) -> Chart:
    names, peaks = [o.allocator for o in answer.options], [o.peak_bytes for o in answer.options]
    sizes, palette = [units.figure(peak, "bytes") for peak in peaks], Palette()
    with plots.drawing(1, 1, 0.8 + 0.28 * len(names)) as drawing:
        (panel,) = drawing.panels
        for row, (name, peak, size) in enumerate(zip(names, peaks, sizes, strict=True)):
            panel.barh(row, peak, 0.7, color=palette[name].colour)
            plots.write_beside(panel, peak, row, size)
        plots.name_rows(panel, names)
        plots.linear_axis(panel.xaxis, "bytes", max(peaks), "predicted peak")
    table = Table(["allocator", "peak"], [*map(list, zip(names, sizes, strict=True))], (1,))
    return Chart("The choice among the others", "The choice is first.", drawing.svg, table)


def _trade_off(answer: Recommendation, metric: str) -> Chart:
    options, palette = answer.options, Palette()
    seconds = {each.allocator: each.seconds or 0 for each in options}
    with plots.drawing(1, 1, 4) as drawing:
        (panel,) = drawing.panels
        top = plots.without_outlier([each.peak_bytes for each in options], 4)
        for option in options:
            look, place = (
                palette[option.allocator],
                (seconds[option.allocator], min(top, option.peak_bytes)),
            )
            if top < option.peak_bytes:
                plots.write_beside(panel, *place, f"↑ {units.figure(option.peak_bytes, 'bytes')}")
            panel.plot(*place, linestyle="", **plots.pen(look, hollow=not option.efficient))
            drawing.explain(option.allocator, look)
        if answer.choice.peak_bytes <= top:
            plots.write_beside(
                panel, seconds[answer.choice.allocator], answer.choice.peak_bytes, "the choice"
            )
        plots.log_axis(panel.xaxis, "seconds", seconds.values(), metric, 0.12)
        plots.linear_axis(panel.yaxis, "bytes", top, "peak")
    lines = [
        [
            o.allocator,
            units.figure(seconds[o.allocator], "seconds"),
            units.figure(o.peak_bytes, "bytes"),
        ]
        for o in options
    ]
    reading = "Lower and further left is better; another allocator beats a hollow mark on both."
    table = Table(["allocator", metric, "peak"], lines, (1, 2))
    return Chart("The choice among the others", reading, drawing.svg, table)
