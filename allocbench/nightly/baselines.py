"""Which runs a host's nights are compared with. A marker file beside each one says so."""

import json
from datetime import UTC, datetime
from pathlib import Path

from allocbench.errors import Refusal
from allocbench.saving import write_whole
from allocbench.store import format
from allocbench.store.history import History, StoredRun
from allocbench.verdict.evidence import RUNS_A_SIDE

SUFFIX = ".baseline"
SIZE = RUNS_A_SIDE


def mark(entry: StoredRun, first: StoredRun | None = None) -> None:
    """Starts a new baseline with a run, or adds it to the one that `first` started."""
    record = {"first": (first or entry).facts.id, "marked": datetime.now(UTC).isoformat()}
    write_whole(entry.path.with_suffix(SUFFIX), format.to_line(record))


def is_marked(entry: StoredRun) -> bool:
    return entry.path.with_suffix(SUFFIX).exists()


def current(history: History, host: str) -> list[StoredRun]:
    """Returns the baseline that was started last, its first run first."""
    entries = {entry.path.with_suffix(SUFFIX): entry for entry in history.of_host(host)}
    folders = {history.results / host, *(path.parent for path in entries)}
    markers = {path: _read(path) for folder in folders for path in folder.glob(f"*{SUFFIX}")}
    starts = [path for path, (first, _) in markers.items() if path.stem.endswith(first[:8])]
    if not markers:
        return []
    latest = max(starts or markers, key=lambda path: markers[path][1])
    first, since = markers[latest] if starts else (markers[latest][0], "")
    # Earlier markers are from a baseline that the same run started before.
    joined = [path for path, (its, marked) in markers.items() if its == first and marked >= since]
    members = sorted(entries.keys() & joined, key=lambda path: (path != latest, markers[path][1]))
    if not members:  # starting afresh would let a regression become the norm
        raise Refusal(f"the run beside {latest} is missing or damaged; `accept` another")
    return [entries[path] for path in members]


def _read(path: Path) -> tuple[str, str]:
    try:
        record = json.loads(path.read_bytes())
        return str(record["first"]), str(record["marked"])
    except (OSError, *format.MALFORMED) as error:
        raise Refusal(f"{path} is damaged; delete it, and `accept` a run") from error
