"""What is measured, what it is held to, and what one round finds."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median
from typing import NamedTuple

from allocbench.store.run import Value

BARE = "bare C loop"


class Failed(Exception):
    """A measurement that gave no figure. The message says why."""


class Pair(NamedTuple):
    """Our figure and the yardstick's, taken one after the other."""

    ours: float
    theirs: float
    yardstick: str
    variant: str = ""
    """Where a measure has several, the table shows the one with our highest median rate."""
    detail: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def __str__(self) -> str:
        parts = (f"{self.ratio:.3f} × {self.yardstick}", self.variant, self.detail)
        return "; ".join(filter(None, parts))

    @classmethod
    def adjusted(cls, ours: Value, theirs: Value, yardstick: str) -> "Pair":
        """Both times as they would be on one CPU, whose speed lies between the two."""
        reference = math.sqrt(ours.reference * theirs.reference)
        return cls(ours.at(reference), theirs.at(reference), yardstick)


def middle(pairs: Sequence[Pair]) -> Pair:
    """The pair with the median ratio, or the mean of the two around it."""
    ordered = sorted(pairs, key=lambda pair: pair.ratio)
    low, high = ordered[(len(pairs) - 1) // 2], ordered[len(pairs) // 2]
    return low._replace(ours=fmean((low.ours, high.ours)), theirs=fmean((low.theirs, high.theirs)))


def median_ratio(pairs: Sequence[Pair]) -> float:
    return median(pair.ratio for pair in pairs)


class Target(NamedTuple):
    text: str
    is_met: Callable[[Sequence[Pair]], bool]


def within(share: float, nanoseconds: float = 0) -> Target:
    """In either direction: a harness that flatters is as wrong as one that slows."""

    def is_met(pairs: Sequence[Pair]) -> bool:
        gap = median(pair.ours - pair.theirs for pair in pairs)
        return abs(median_ratio(pairs) - 1) <= share or abs(gap) * 1e9 < nanoseconds

    return Target(f"within {share:.0%}" + (f" or {nanoseconds} ns" if nanoseconds else ""), is_met)


def at_least(share: float) -> Target:
    return Target(f"at least {share:.0%}", lambda pairs: median_ratio(pairs) >= share)


def at_most(seconds: float) -> Target:
    return Target(f"at most {seconds} s", lambda pairs: median(p.ours for p in pairs) <= seconds)


NO_SLOWER = Target("no slower", lambda pairs: median_ratio(pairs) <= 1)


class Measure(NamedTuple):
    name: str
    title: str
    unit: str = "seconds"
    target: Target | None = None
    bare_target: Target | None = None
    """Where `target` makes sense only against the peer."""


Reading = tuple[str, Pair | Failed]
"""A measure's name, and what was found."""
