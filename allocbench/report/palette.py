"""One colour and one marker an allocator.

The colours are Okabe and Ito's and Paul Tol's, which stay apart under the common kinds of colour
blindness. There are more allocators than safe colours, so the marker tells them apart too.
"""

from itertools import cycle, product
from typing import NamedTuple


class Look(NamedTuple):
    colour: str
    marker: str = "o"
    """As matplotlib names it; in a legend also "-" or "--" for a line, and "area"."""
    allocator: str = ""
    """Whose it is, for the page's filter."""

    @property
    def glyph(self) -> str:
        return _GLYPHS[self.marker]


_GLYPHS = dict(zip("ov^sDPph<>d*Xx|", "●▼▲■◆✚⬟⬢◀▶⧫★✖×┃", strict=True))
_GLYPHS |= {"-": "━━", "--": "╍╍", ":": "┊", "area": "█"}

_USUAL = {
    "cuda-malloc": Look("#222222"),
    "async-pool": Look("#56B4E9", "v"),
    "async-pool:release=max": Look("#0072B2", "^"),
    "rmm-pool": Look("#D55E00", "s"),
    "rmm-pool:build=cpp": Look("#EE3377", "p"),
    "host-caching": Look("#009E73", "D"),
    "zero-copy": Look("#CC79A7", "P"),
    "torch": Look("#E69F00", "p"),
    "slab": Look("#999933", "h"),
    "best-fit": Look("#8F66E0", "s"),
    "vmm": Look("#332288", "<"),
    "rmm-arena": Look("#882255", ">"),
    "rmm-binning": Look("#CC6677", "d"),
    "cupy-pool": Look("#117733", "*"),
    "managed": Look("#AA4499", "X"),
    "default": Look("#222222"),
    "pageable": Look("#888888", "s"),
    "pinned": Look("#004488", "D"),
    "registered": Look("#DDAA33", "^"),
    "cupy-pinned": Look("#44AA99", "*"),
}
_SPARE_COLOURS = ("#661100", "#6699CC", "#EE7733", "#225555", "#666633")

PAPER, INK, GREY, GRID = "#ffffff", "#1c2128", "#66707c", "#e8ebee"
AREA, ALARM, SAND, HAZE = "#d5dae0", "#b3261e", "#f3dca6", "#dde3ea"
_IN_THE_DARK = {
    **{PAPER: "#14181d", INK: "#e3e8ee", GREY: "#a5b0bd", GRID: "#2a313a", AREA: "#454f5b"},
    **{ALARM: "#ff8a80", SAND: "#57471d", HAZE: "#323b47"},
    **{"#222222": "#f0f0f0", "#332288": "#9d8df1", "#882255": "#d9679f", "#117733": "#4cb86e"},
    **{"#004488": "#6fa8e8", "#661100": "#e08a76", "#225555": "#6fb5b5", "#666633": "#b8b870"},
    "#0072b2": "#2f8fdd",
}
"""What stands in for each colour that a dark page would swallow, or that would glare on one."""


def themed(colour: str) -> str:
    """A colour as CSS that follows the reader's theme."""
    return f"var(--c{colour[1:].lower()},{colour})" if colour.lower() in _IN_THE_DARK else colour


def dark_theme() -> str:
    values = "".join(f"--c{light[1:]}:{dark};" for light, dark in _IN_THE_DARK.items())
    return f"@media screen and (prefers-color-scheme: dark) {{ :root {{ {values} }} }}"


class Palette:
    """Gives looks: the usual allocators the same on every page, and others throughout one page."""

    def __init__(self) -> None:
        self._given = dict(_USUAL)
        self._spare = cycle(product("osD^v", _SPARE_COLOURS))

    def __getitem__(self, allocator: str) -> Look:
        if allocator not in self._given:
            marker, colour = next(self._spare)
            self._given[allocator] = Look(colour, marker)
        return self._given[allocator]._replace(allocator=allocator)
