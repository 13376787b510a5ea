"""How a host's latest night ended."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from allocbench.errors import Exit
from allocbench.saving import write_whole
from allocbench.store import format

FILE_NAME = "latest.night"
FIRST_NIGHT, NO_BASELINE, NOT_RUN = "first night", "no baseline", "not run"
WORST_FIRST: tuple[int, ...] = (Exit.FAILED, Exit.REFUSED, Exit.INCONCLUSIVE, Exit.DONE)


@dataclass(frozen=True)
class Night:
    host: str
    ended: float
    """Seconds since 1970, as `last_success` is."""
    exit_code: int
    outcome: str
    """A verdict, "first night", "no baseline", "faulty" or "not run"."""
    summary: str
    run: str | None = None
    gpu: str | None = None
    driver: str | None = None
    regressions: int = 0
    last_success: float | None = None
    """When a night last ended with exit code 0, and the host had a baseline."""
    fleet_tag: str | None = None
    """Which `nightly --slurm` asked for this night. Clocks differ, so `ended` can't tell."""
    lacks_baseline: bool = False
    """Whether the latest night that ran left the host without one."""

    @classmethod
    def not_run(cls, host: str, why: str) -> Self:
        return cls(host, time.time(), Exit.REFUSED, NOT_RUN, why)

    def after(self, previous: Self | None) -> Self:
        """With what carries over from the night before."""
        earlier = previous.last_success if previous else None
        lacks = previous.lacks_baseline if previous and not self.run else self.lacks_baseline
        succeeded = self.exit_code == Exit.DONE and not lacks
        return replace(
            self, last_success=self.ended if succeeded else earlier, lacks_baseline=lacks
        )

    def save(self, results: Path) -> None:
        write_whole(results / self.host / FILE_NAME, format.to_line(asdict(self)))

    @classmethod
    def load(cls, results: Path, host: str) -> Self | None:
        try:
            return cls(**json.loads((results / host / FILE_NAME).read_bytes()))
        except (OSError, *format.MALFORMED):
            return None


def worst_exit(nights: Iterable[Night]) -> Exit:
    return Exit(min((night.exit_code for night in nights), key=WORST_FIRST.index))
