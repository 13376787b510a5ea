"""What a comparison can find about one measurement."""

from dataclasses import dataclass, field
from enum import StrEnum

from allocbench.store.run import Params, Role, Status, case_label
from allocbench.text.units import percent
from allocbench.verdict.shifts import Shift


class Finding(StrEnum):
    """What a change means for the verdict, from worst to best."""

    WRONG = "wrong data"
    """Where the old side didn't simply work; otherwise it is BROKEN."""
    BROKEN = "stopped working"
    WORSE = "worse"
    FLAKY = "failed once"
    UNSTEADY = "unreliable"
    MISSING = "not measured"
    UNMATCHED = "no old figure"
    SET_ASIDE = "worse in a run that is left out"
    UNBOUNDED = "may be over its limit"
    HOST_MOVED = "control over its limit"
    STILL_BROKEN = "fails on both sides"
    SAME = "no change shown"
    CONTROL = "control"
    BETTER = "better"
    MENDED = "works now"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def fails(self) -> bool:
        return self in (Finding.WRONG, Finding.BROKEN, Finding.WORSE)

    @property
    def blocks_a_pass(self) -> bool:
        return self.rank < Finding.STILL_BROKEN.rank

    @property
    def is_loss(self) -> bool:
        """The new side lacks something that the old one had, at least at times."""
        return self in (Finding.BROKEN, Finding.FLAKY, Finding.UNSTEADY, Finding.MISSING)


_RANKS = {finding: rank for rank, finding in enumerate(Finding)}


@dataclass
class Change:
    """What was found about one metric or, with no metric, about a whole row or a probe."""

    suite: str
    allocator: str
    params: Params
    finding: Finding = Finding.SAME
    reason: str | None = None
    metric: str | None = None
    unit: str | None = None
    old: float | None = None
    new: float | None = None
    change: float | None = None
    """0.1 is 10% worse, after allowing for the CPU's speed. `low` and `high` bound it."""
    low: float | None = None
    high: float | None = None
    limit: float | None = None
    """What `high` must be under for a pass."""
    role: Role | None = None
    """As it is judged: a headline counts as a detail outside a headline's row."""
    control: bool = False
    """Whether it makes no call to what changed, and so shows the host's state."""
    suspect: bool = False
    """Whether it is worth measuring again."""
    status: Status | None = None
    """The worst that happened to the row on the new side."""
    stalled_once: bool = False
    """One process was far too slow, and none in the confirming rounds."""
    shift: Shift | None = field(default=None, repr=False)
    old_as_shown: float | None = field(default=None, repr=False)
    """An old time at the CPU speed that was usual in the old run, as `show` prints it."""

    @property
    def figures(self) -> tuple[float, float]:
        """The old figure and the new one at one CPU speed, so that they differ by `change`."""
        if self.old_as_shown is None:
            return self.old or 0, self.new or 0
        return self.old_as_shown, self.old_as_shown * (1 + (self.change or 0))

    @property
    def row(self) -> tuple[str, str, Params]:
        return self.suite, self.allocator, self.params

    @property
    def row_name(self) -> str:
        return " ".join(filter(None, (self.suite, self.allocator, case_label(self.params))))

    @property
    def subject(self) -> str:
        return f"{self.row_name} {self.metric}" if self.metric else self.row_name

    @property
    def extent(self) -> str:
        """Says in a few words what became of it."""
        if self.change is None or self.reason:
            return self.reason or self.finding
        return f"{percent(self.change)}, {self.interval}; the limit is {self.limit or 0:+.0%}"

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return "unbounded"
        return f"{percent(self.low)} to {percent(self.high)}"

    @property
    def is_noisy(self) -> bool:
        """Only its interval is too wide, which more evidence would mend."""
        return self.finding is Finding.UNBOUNDED and bool(self.shift) and self.reason is None

    def is_named(self, name: str) -> bool:
        """Says whether that is its suite, its allocator's name or spec, or [SUITE.]METRIC."""
        allocator = self.allocator.partition(":")[0]
        metrics = (self.metric, f"{self.suite}.{self.metric}") if self.metric else ()
        return name in (self.suite, self.allocator, allocator, *metrics)


def worst_first(change: Change) -> tuple[int, bool, float]:
    return change.finding.rank, change.is_noisy, -(change.change or 0)
