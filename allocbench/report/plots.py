"""Panels, axes in the project's units, and a figure as SVG that can stand in a page."""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    MultipleLocator,
    NullLocator,
)

from allocbench.report.blocks import escaped, key_entry
from allocbench.report.palette import GREY, GRID, INK, PAPER, Look, themed
from allocbench.text import plain, units

_WIDTH_INCHES = 4.8  # at 358 px, what a phone leaves, a point is about a pixel
_NAME_CHARS = 29
_CHAR_INCHES, _LINE_INCHES = 0.082, 0.19
_OWNER = "allocator-"
_SERIAL = itertools.count()
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "allocbench",
    "text.parse_math": False,  # a $ in a file's name is a $
    "font.size": 10,
    "text.color": INK,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "axes.titley": 1.0,  # spares the search for a place
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "lines.linewidth": 1.4,
    "lines.markersize": 6,
}


def label(text: str, most: int = 44) -> str:
    """Shortens a name that is too long for a chart. Tables have the whole of it."""
    text = plain.printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


class Drawing:
    """Each panel is a figure of its own, as wide as a phone, so that the page can reflow them."""

    def __init__(self, heights_inches: Sequence[float]) -> None:
        self._figures = [Figure((_WIDTH_INCHES, inches)) for inches in heights_inches]
        self.panels: list[Axes] = [figure.subplots() for figure in self._figures]
        self.svg = ""
        self._key: dict[str, Look] = {}

    def explain(self, name: str, look: Look) -> None:
        """Adds to the legend."""
        self._key[name] = look

    def finish(self) -> None:
        """A panel that stands alone is also drawn wide, for a screen that has the room."""
        key = "".join(key_entry(name, look) for name, look in self._key.items())
        panels, roomy = "".join(map(_as_svg, self._figures)), ""
        if len(self._figures) == 1:
            self._figures[0].set_figwidth(2 * _WIDTH_INCHES)
            roomy = f"<div class=roomy>{_as_svg(self._figures[0])}</div>"
        self.svg = f"<div class=key>{key}</div>{roomy}<div class=panels>{panels}</div>"


def _set_margins(figure: Figure) -> None:
    """Goes by counts of characters. Matplotlib's own layouts would draw each panel twice."""
    (panel,), (width, height) = figure.axes, figure.get_size_inches()
    names, under = (
        axis.get_major_formatter().format_ticks([*axis.get_majorticklocs()])
        for axis in (panel.yaxis, panel.xaxis)
    )
    longest = max((len(line) for name in names for line in name.splitlines()), default=0)
    left = 0.2 + _CHAR_INCHES * longest + _LINE_INCHES * bool(panel.get_ylabel())
    above = len(figure.get_suptitle().splitlines())
    below = bool(panel.get_xlabel()) + max((len(each.splitlines()) for each in under), default=0)
    top, bottom = (0.12 + _LINE_INCHES * lines for lines in (above, below))
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.3 / width, 1 - top / height)


def _as_svg(figure: Figure) -> str:
    """Gives it the page's colours, and ids that no other picture on the page has."""
    _set_margins(figure)
    text = io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=unsigned, transparent=True)
    svg, own = "<svg" + text.getvalue().partition("<svg")[2], f"p{next(_SERIAL)}-"

    def adapt(found: re.Match[str]) -> str:
        if owner := re.fullmatch(rf'<g id="{_OWNER}(\w*)">', tag := found[0]):
            return f'<g data-allocator="{escaped(bytes.fromhex(owner[1]).decode())}">'
        if tag.startswith("<g id="):
            return "<g>"
        tag = re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{own}", tag)
        return re.sub(r"(?<=: )#[0-9a-f]{6}", lambda colour: themed(colour[0]), tag)

    return re.sub(r"<[^>]*>", adapt, re.sub(r">\s+<", "><", svg))


@contextmanager
def drawing(heights_inches: Sequence[float]) -> Iterator[Drawing]:
    """Makes a panel of each height. The drawing has its `svg` once the block is left."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        made = Drawing(heights_inches)
        yield made
        made.finish()


def owned(look: Look) -> dict[str, Any]:
    """Lets the page's filter find a mark or a text."""
    return {"gid": _OWNER + plain.printable(look.allocator).encode().hex()}


def stroke(look: Look) -> dict[str, Any]:
    return {"color": look.colour, **owned(look)}


def pen(look: Look, hollow: bool = False) -> dict[str, Any]:
    return {**stroke(look), "marker": look.marker, "mfc": PAPER if hollow else look.colour}


def _wrapped(text: str, width: int, lines: int) -> str:
    return "\n".join(textwrap.wrap(label(text, width * lines), width, break_on_hyphens=False))


def entitle(panel: Axes, text: str) -> None:
    """Starts at the figure's edge, as the names of rows may take half of its width."""
    title = _wrapped(text, 48, 2)
    panel.figure.suptitle(title, x=0.01, y=1, ha="left", size=10, weight="bold")


def rows_inches(names: Sequence[str]) -> float:
    """The height of a panel with a title, an axis and a row for each name."""
    lines = max((_wrapped(name, _NAME_CHARS, 3).count("\n") for name in names), default=0)
    return 1.05 + (0.22 + 0.14 * lines) * len(names)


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
    apart = (top / bottom) ** (0.27 if axis is axis.axes.xaxis else 0.16)
    for tick in ticks:  # even steps crowd at the upper end
        if tick >= bottom and (not kept or tick / kept[-1] > apart):
            kept.append(tick)
    _limit(axis, "log", bottom, top)
    axis.set_major_locator(FixedLocator(kept))
    _name(axis, unit, f"{title} (log scale)" if title else "log scale")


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
    return MultipleLocator(2 ** math.ceil(math.log2(max(top, 8) / 4)))


def _name(axis: Axis, unit: str, title: str) -> None:
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda x, _: units.figure(x, unit) if x else "0"))
    axis.set_label_text(title)


def name_rows(panel: Axes, names: Sequence[str]) -> None:
    """Writes a name beside each row, from the top."""
    panel.set_yticks(range(len(names)), [_wrapped(name, _NAME_CHARS, 3) for name in names])
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.tick_params(axis="y", length=0, labelsize=9.5, labelcolor=INK)


def write_beside(panel: Axes, x: float, y: float, text: str, look: Look | None = None) -> None:
    made = panel.annotate(text, (x, y), (7, 0), textcoords="offset points", va="center", size=9)
    made.set(**(owned(look) if look else {}))
