"""How a host's latest night ended."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from allocbench.store import format
from allocbench.store.files import write_whole

FILE_NAME = "latest.night"


@dataclass(frozen=True)
class Night:
    host: str
    ended: float
    """Seconds since 1970, as `last_success` is."""
    exit_code: int
    outcome: str
    """A verdict, "first night", "faulty" or "not run"."""
    summary: str
    run: str | None = None
    gpu: str | None = None
    driver: str | None = None
    regressions: int = 0
    last_success: float | None = None
    """When a night last ended with exit code 0."""

    def save(self, results: Path) -> None:
        write_whole(results / self.host / FILE_NAME, format.to_line(asdict(self)))

    @classmethod
    def load(cls, results: Path, host: str) -> Night | None:
        try:
            return cls(**json.loads((results / host / FILE_NAME).read_bytes()))
        except (OSError, *format.MALFORMED):
            return None
