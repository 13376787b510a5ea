"""Panels, axes in the project's units, and a figure as SVG that can stand in a page."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    MultipleLocator,
    NullLocator,
)

from allocbench.report.palette import Look
from allocbench.text import plain, units

GREY = "#66707c"
ALARM = "#b3261e"
_WIDTH_INCHES = 12.5
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "allocbench",
    "text.parse_math": False,  # a $ in a file's name is a $
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "lines.linewidth": 1.4,
    "lines.markersize": 6,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.1,
}


def label(text: str, most: int = 44) -> str:
    """Shortens a name that is too long for a chart. Tables have the whole of it."""
    text = plain.printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


class Drawing:
    def __init__(self, count: int, columns: int, inches: float, **options: Any) -> None:
        rows = math.ceil(count / columns)
        self.figure = Figure((_WIDTH_INCHES, inches), layout="constrained")
        grid = list(self.figure.subplots(rows, columns, squeeze=False, **options).flat)
        for unused in grid[count:]:
            unused.remove()
        self.panels: list[Axes] = grid[:count]
        self.svg = ""
        self._key: dict[str, Any] = {}

    def explain(self, name: str, look: Look | None = None, handle: Any = None) -> None:
        """Adds to the legend."""
        self._key[name] = Line2D([], [], **pen(look)) if look else handle

    def finish(self) -> None:
        if self._key:
            names = [*map(label, self._key)]
            columns = min(8, 150 // (max(map(len, names)) + 6))
            self.figure.legend(self._key.values(), names, loc="outside upper left", ncols=columns)
            self.figure.set_figheight(
                self.figure.get_figheight() + 0.25 * math.ceil(len(names) / columns)
            )
        text = io.StringIO()
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.figure.savefig(text, format="svg", metadata=unsigned)
        self.svg = "<svg" + text.getvalue().partition("<svg")[2]


@contextmanager
def drawing(count: int, columns: int, row_inches: float, **options: Any) -> Iterator[Drawing]:
    """Makes that many panels. The drawing has its `svg` once the block is left."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        made = Drawing(count, columns, row_inches * math.ceil(count / columns), **options)
        yield made
        made.finish()


def pen(look: Look, hollow: bool = False) -> dict[str, Any]:
    return {"color": look.colour, "marker": look.marker, "mfc": "white" if hollow else look.colour}


def _limit(axis: Axis, scale: str, low: float, high: float) -> None:
    name = "x" if axis is axis.axes.xaxis else "y"
    axis.axes.set(**{f"{name}scale": scale, f"{name}lim": (low, high)})


def log_axis(
    axis: Axis, unit: str, values: Iterable[float], title: str, room: float = 0.06
) -> None:
    """Sets up a logarithmic axis of at least a factor of two, so that noise doesn't look like a
    difference. `room` is the share that is left free at the upper end."""
    logs = [math.log10(value) for value in values if value > 0] or [0]
    pad = max(0, 0.3 - (max(logs) - min(logs))) / 2
    low, high = min(logs) - pad, max(logs) + pad
    span = high - low
    bottom, top = 10 ** (low - 0.06 * span), 10 ** (high + room * span)
    ticks = [tick for tick in _log_ticks(unit, span, high).tick_values(bottom, top) if tick > 0]
    under = [tick for tick in ticks if 10 ** (low - 0.4 * span) <= tick <= 10 ** min(logs)]
    if under and span < 1.3:  # with few ticks, the best figures would have none on their left
        bottom = min(bottom, under[-1] / 10 ** (0.02 * span))
    kept: list[float] = []
    narrow = axis is axis.axes.xaxis and axis.axes.get_position().width < 0.2
    apart = (top / bottom) ** (0.22 if narrow else 0.16)
    for tick in ticks:  # even steps crowd at the upper end
        if tick >= bottom and (not kept or tick / kept[-1] > apart):
            kept.append(tick)
    _limit(axis, "log", bottom, top)
    axis.set_major_locator(FixedLocator(kept))
    _name(axis, unit, f"{title} (log scale)")


def _log_ticks(unit: str, span: float, high: float) -> Locator:
    if unit == "bytes":
        return LogLocator(2, numticks=6) if span > 0.5 else _size_ticks(10**high)
    for least, steps in (1.9, (1,)), (1.3, (1, 3)), (0.8, (1, 2, 5)), (0.5, (1, 2, 3, 5)):
        if span > least:
            return LogLocator(10, steps, numticks=8)
    return MaxNLocator(7, steps=[1, 2, 5, 10])


def linear_axis(axis: Axis, unit: str, top: float, title: str) -> None:
    """Sets up a linear axis that starts at zero."""
    _limit(axis, "linear", 0, 1.08 * top or 1)
    axis.set_major_locator(_size_ticks(top) if unit == "bytes" else MaxNLocator(4))
    _name(axis, unit, title)


def without_outlier(values: Sequence[float], factor: float) -> float:
    """The highest value; or a little above the next, if the highest would flatten all others."""
    *rest, highest = sorted(values)
    return 1.1 * rest[-1] if len(rest) > 1 and 0 < factor * rest[-1] < highest else highest


def _size_ticks(top: float) -> MultipleLocator:
    return MultipleLocator(2 ** math.ceil(math.log2(max(top, 8) / 5)))


def _name(axis: Axis, unit: str, title: str) -> None:
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda x, _: units.figure(x, unit) if x else "0"))
    axis.set_label_text(title)


def name_rows(panel: Axes, names: Sequence[str], shown: bool = True, most: int = 44) -> None:
    """Writes one name a line, from the top."""
    panel.set_yticks(range(len(names)), [label(name, most) if shown else "" for name in names])
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.tick_params(axis="y", length=0)


def write_beside(panel: Axes, x: float, y: float, text: str) -> None:
    made = panel.annotate(text, (x, y), (7, 0), textcoords="offset points", va="center", size=8)
    made.set_in_layout(False)
