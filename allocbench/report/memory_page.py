"""What `inspect` found, as a page: memory over time, and the segments when a request failed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import format_size
from allocbench.memory import inspection
from allocbench.memory.failures import Failure, telling
from allocbench.memory.predictions import ALWAYS, Predictions, has_history
from allocbench.memory.summary import InspectedTrace
from allocbench.report import plots
from allocbench.report.blocks import Chart, Notice, Part, render
from allocbench.report.palette import ALARM, AREA, Look, Palette
from allocbench.text.document import Heading, Table
from allocbench.traces.layout import Layout
from allocbench.traces.trace import Trace

_POINTS = 800
_MOST_SEGMENTS = 40
_RUNS_A_SEGMENT = 300
_LIVE, _GRAPHS, _RECORDED = "#0072B2", "#E69F00", "#222222"


def page(name: str, trace: InspectedTrace, found: dict[str, Any]) -> str:
    title, *parts = inspection.document(name, found)
    assert isinstance(title, Heading)
    failures = [*map(Failure.from_dict, found["failures"])]
    charts: list[Part] = [_over_time(trace.predictions)]
    for at in telling(failures):
        failure = failures[at]
        when = f"failure {at + 1:,}" if len(failures) > 1 else "the failure"
        charts += _segments(trace, failure.event, failure.device, when, failure.requested_bytes)
    if not failures:
        charts += _segments(trace, len(trace.events), trace.busiest_device, "the end")
    first = next(at for at, part in enumerate(parts) if isinstance(part, Heading))
    end = next(at for at, part in enumerate(parts) if part == Heading(inspection.PREDICTIONS))
    cause = [
        Notice(heading.text, "fail")
        for heading in parts[first : first + bool(failures)]
        if isinstance(heading, Heading)
    ]
    body = [*parts[:first], charts[0], *parts[first:end], *charts[1:], *parts[end:]]
    return render(title.text, [*cause, *body], [])


def _thinned(places: NDArray[np.int64], values: NDArray[np.int64]) -> tuple[Any, Any]:
    """Keeps the highest value of each stretch, so that no peak is lost."""
    firsts = np.unique(np.linspace(0, len(values) - 1, _POINTS).astype(int))
    return places[firsts], np.maximum.reduceat(values, firsts)


def _recorded(trace: Trace) -> NDArray[np.int64] | None:
    """What the program's allocator held after each event."""
    if trace.segments is None or not trace.reserved_bytes or not has_history(trace):
        return None
    changes, events = np.zeros(len(trace.events) + 1, np.int64), len(trace.events)
    for column, sign in ("first", 1), ("last", -1):
        np.add.at(changes, trace.segments[column].clip(0, events), sign * trace.segments["size"])
    return changes.cumsum()[:-1]


def _over_time(predictions: Predictions) -> Chart:
    trace, palette = predictions.trace, Palette()
    events, live = 1 + np.arange(len(trace.events)), trace.live_bytes(trace.busiest_device)
    peaks = {"requested": trace.peak_bytes}
    with plots.drawing([3.6]) as drawing:
        (panel,) = drawing.panels
        panel.fill_between(*_thinned(events, live), step="post", color=AREA, lw=0)
        drawing.explain("requested", Look(AREA, "area"))

        def draw(name: str, places: Any, held: Any, colour: str, style: str) -> None:
            pen: dict[str, Any] = {"color": colour, "linestyle": style}
            panel.step(*_thinned(places, held), where="post", **pen)
            drawing.explain(name, Look(colour, style))
            peaks[name] = int(held.max())

        if (recorded := _recorded(trace)) is not None:
            draw("held, as recorded", events, recorded, _RECORDED, "-")
        for spec in dict.fromkeys(filter(None, [predictions.ran_on, *ALWAYS])):
            each = predictions.all[spec]
            if each.places[-1] == len(events):  # a model with no private pools plays other events
                draw(f"{spec}, predicted", each.places, each.held, palette[spec].colour, "--")
        if trace.failures is not None:
            needs = trace.live_at_failures + trace.failures["size"]
            highest = np.minimum(needs, 1.5 * max(peaks.values()))[-_POINTS:]
            mark: dict[str, Any] = {"color": ALARM, "marker": "X", "linestyle": ""}
            panel.plot(trace.failures["place"][-_POINTS:], highest, clip_on=False, **mark)
            drawing.explain("live and a failed request", Look(ALARM, "X"))
            if needs.max() > highest.max():
                above = f"↑ {format_size(needs.max())}"
                plots.write_beside(
                    panel, trace.failures["place"][needs.argmax()], highest.max(), above
                )
            top = max(highest.max(), *peaks.values())
            peaks["live and a failed request"] = int(needs.max())
        else:
            top = max(peaks.values())
        plots.linear_axis(panel.xaxis, "count", len(events), "allocations and frees")
        plots.linear_axis(panel.yaxis, "bytes", top, f"on device {trace.busiest_device}")
    table = Table(["bytes", "peak"], [[name, format_size(n)] for name, n in peaks.items()], (1,))
    reading = "The space between a line and the shaded area is memory that is held and not in use."
    return Chart("Held against requested bytes", reading, drawing.svg, table)


def _segments(trace: Trace, place: int, device: int, when: str, asked: int = 0) -> list[Chart]:
    layout = Layout.at(trace, place, device)
    if layout is None or not len(segments := layout.segments):
        return []
    used, largest = layout.used_bytes, layout.largest_free_bytes
    shown = np.argsort(used - segments["size"], kind="stable")[:_MOST_SEGMENTS]
    names = [f"{address:#x}" for address in segments["address"][shown].tolist()]
    with plots.drawing([plots.rows_inches(names)]) as drawing:
        (panel,) = drawing.panels
        for row, index in enumerate(shown):
            size, inside = int(segments["size"][index]), layout.owners == index
            panel.barh(row, size, 0.7, color=_GRAPHS if segments["pool"][index] else AREA)
            runs = _runs(layout.offsets[inside], layout.nbytes[inside], size)
            panel.broken_barh(runs, (row - 0.35, 0.7), color=_LIVE, lw=0)
        drawing.explain("live", Look(_LIVE, "area"))
        drawing.explain("free", Look(AREA, "area"))
        if segments["pool"][shown].any():
            drawing.explain("free, but only for its CUDA graph", Look(_GRAPHS, "area"))
        widest = int(segments["size"][shown].max())
        if asked:
            panel.barh(len(shown), length := min(asked, 3 * widest), 0.7, color=ALARM)
            plots.write_beside(panel, length, len(shown), format_size(asked))
            widest = max(widest, length)
        plots.name_rows(panel, names + ["the request"] * bool(asked))
        plots.linear_axis(panel.xaxis, "bytes", widest, "from the segment's start")
    columns = (segments["size"][shown], used[shown], largest[shown])
    lines = [[name, *map(format_size, sizes)] for name, *sizes in zip(names, *columns, strict=True)]
    reading = "A request needs one free stretch of its size, in a segment of its own stream."
    if len(shown) < len(segments):
        reading += f" These are the {len(shown)} of {len(segments):,} with the most free bytes."
    table = Table(["segment", "size", "live", "largest free block"], lines, (1, 2, 3))
    return [Chart(f"The segments at {when}", reading, drawing.svg, table)]


def _runs(offsets: NDArray[np.int64], nbytes: NDArray[np.int64], size: int) -> list[Any]:
    """Joins blocks across gaps that are too narrow to see, and returns starts and lengths."""
    if not len(offsets):
        return []
    ends = offsets + nbytes
    apart = offsets[1:] - ends[:-1] > size / _RUNS_A_SEGMENT
    starts = offsets[np.append(True, apart)]
    return [*zip(starts, ends[np.append(apart, True)] - starts, strict=True)]
