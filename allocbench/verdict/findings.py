"""What a comparison can find about one measurement."""

from dataclasses import dataclass
from enum import StrEnum

from allocbench.store.run import Params, Status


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
    UNBOUNDED = "may be over its limit"
    STILL_BROKEN = "fails on both sides"
    SAME = "no change shown"
    BETTER = "better"
    MENDED = "works now"

    @property
    def rank(self) -> int:
        return list(Finding).index(self)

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
    """What `high` must be under for a pass. Only headline metrics have one."""
    suspect: bool = False
    """Whether it is worth measuring again."""
    status: Status | None = None
    """The worst that happened to the row on the new side."""

    @property
    def row(self) -> tuple[str, str, Params]:
        return self.suite, self.allocator, self.params
