"""What a verdict is asked to rule out, and how the two sides were measured."""

import math
from dataclasses import dataclass
from enum import StrEnum

from allocbench.errors import Refusal
from allocbench.store.run import Role
from allocbench.verdict import defaults

CONFIRMING_ROUNDS = 12
"""Further rounds for suspect rows. scripts/calibrate.py measures what they catch."""


@dataclass(frozen=True)
class Rule:
    margin: float = defaults.MARGIN
    limit: float = defaults.LIMIT
    system_limit: float = defaults.SYSTEM_LIMIT
    """For work that enters the operating system, whose cpu_exponent is 0.5."""
    alpha: float = 0.05
    without: tuple[str, ...] = ()
    """The suites, allocators and metrics that the user leaves out of the verdict."""

    def __post_init__(self) -> None:
        for name, share in vars(self).items():
            if name != "without" and not 0 <= share < math.inf:
                raise Refusal(f"{name} is {share}, and must be a share such as 0.05")

    def limit_for(self, role: Role, cpu_exponent: float = 0) -> float:
        """Returns the slowdown that a pass must rule out. Looser headlines loosen the rest too."""
        if role is Role.HEADLINE:
            return self.system_limit if cpu_exponent == 0.5 else self.limit
        least = defaults.DETAIL_LIMIT if role is Role.DETAIL else defaults.CONTEXT_LIMIT
        return max(least, 2 * self.limit, 2 * self.system_limit)


class Design(StrEnum):
    INTERLEAVED = "interleaved"
    SEVERAL_RUNS = "several runs"
    ONE_RUN_A_SIDE = "one run a side"
