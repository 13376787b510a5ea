"""One colour and one marker an allocator.

The colours are Okabe and Ito's and Paul Tol's, which stay apart under the common kinds of colour
blindness. There are more allocators than safe colours, so the marker tells them apart too.
"""

from itertools import cycle, product
from typing import NamedTuple


class Look(NamedTuple):
    colour: str
    marker: str = "o"


_USUAL = {
    "cuda-malloc": Look("#222222"),
    "async-pool": Look("#56B4E9", "v"),
    "async-pool:release=max": Look("#0072B2", "^"),
    "rmm-pool": Look("#D55E00", "s"),
    "host-caching": Look("#009E73", "D"),
    "zero-copy": Look("#CC79A7", "P"),
    "torch": Look("#E69F00", "p"),
    "slab": Look("#999933", "h"),
    "vmm": Look("#332288", "<"),
    "rmm-arena": Look("#882255", ">"),
    "rmm-binning": Look("#CC6677", "d"),
    "cupy-pool": Look("#117733", "*"),
    "managed": Look("#AA4499", "X"),
    "pageable": Look("#888888", "s"),
    "pinned": Look("#004488", "D"),
    "registered": Look("#DDAA33", "^"),
    "cupy-pinned": Look("#44AA99", "*"),
}
_SPARE_COLOURS = ("#661100", "#6699CC", "#EE7733", "#225555", "#EE3377", "#666633")


class Palette:
    """Gives looks: the usual allocators the same on every page, and others throughout one page."""

    def __init__(self) -> None:
        self._given = dict(_USUAL)
        self._spare = cycle(product("osD^v", _SPARE_COLOURS))

    def __getitem__(self, allocator: str) -> Look:
        if allocator not in self._given:
            marker, colour = next(self._spare)
            self._given[allocator] = Look(colour, marker)
        return self._given[allocator]
