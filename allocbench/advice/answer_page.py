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
    return render(title.text, [*parts[:opening], _trade_off(answer), *parts[opening:]], [])


def _trade_off(answer: Recommendation) -> Chart:
    options, palette, metric = answer.options, Palette(), labels.title(answer.metric)
    with plots.drawing(1, 1, 4) as drawing:
        (panel,) = drawing.panels
        top = plots.without_outlier([each.peak_bytes for each in options], 4)
        for option in options:
            look, place = palette[option.allocator], (option.seconds, min(top, option.peak_bytes))
            if top < option.peak_bytes:
                plots.write_beside(panel, *place, f"↑ {units.figure(option.peak_bytes, 'bytes')}")
            panel.plot(*place, linestyle="", **plots.pen(look, hollow=not option.efficient))
            drawing.explain(option.allocator, look)
        if answer.choice.peak_bytes <= top:
            plots.write_beside(panel, answer.choice.seconds, answer.choice.peak_bytes, "the choice")
        plots.log_axis(panel.xaxis, "seconds", (each.seconds for each in options), metric, 0.12)
        plots.linear_axis(panel.yaxis, "bytes", top, "peak")
    lines = [
        [o.allocator, units.figure(o.seconds, "seconds"), units.figure(o.peak_bytes, "bytes")]
        for o in options
    ]
    reading = "Lower and further left is better; another allocator beats a hollow mark on both."
    table = Table(["allocator", metric, "peak"], lines, (1, 2))
    return Chart("The choice among the others", reading, drawing.svg, table)
