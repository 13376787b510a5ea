"""Opens a PyTorch memory snapshot, saved as a pickle, as JSON or inside a `memory_viz` page."""

import base64
import binascii
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocbench.text.plain import printable
from allocbench.traces import limits
from allocbench.traces.building import counted
from allocbench.traces.source import FETCH_AGAIN, Source
from allocbench.traces.trace import TraceError

_REMEDY = "give a file written by torch.cuda.memory._dump_snapshot()"
_PICKLE = rb"\x80[\x02-\x05]|\([dl]p\d+\n|[}\]]q[\0\1]|c[\w.]+\n[\w.]+\n[(pq]"
"""Protocols 0 and 1 have no mark, so they show by how they start."""
_JSON = r'"(segments|device_traces)"\s*:\s*\[|"segment_type"\s*:'
_EMBEDDED = r'"base64"\s*:\s*"([^"]*)'

Entry = dict[str, Any]


class History:
    """One device's entries, as columns."""

    def __init__(self, columns: dict[str, list[Any]]) -> None:
        self._columns = columns
        self._actions = np.array(columns["action"], np.int64)

    def __len__(self) -> int:
        return len(self._actions)

    def where(self, *actions: str) -> NDArray[np.bool_]:
        wanted = np.array([name in actions for name in self._columns["names"]])
        return wanted.take(self._actions)

    def value(self, key: str, index: int) -> Any:
        return self._columns[key][index] if self._columns[key] else None

    def numbers(
        self, key: str, at: NDArray[np.intp], dtype: type[np.integer], default: int | None = None
    ) -> NDArray[Any]:
        column = self._columns[key]
        values = [column[index] for index in at.tolist()] if column else [None] * len(at)
        if None in values:
            values = [default if value is None else value for value in values]
        if set(map(type, values)) - {int}:
            raise _no_number(key)
        try:
            return np.array(values, dtype)
        except OverflowError as error:
            raise TraceError(f"has an entry whose {key!r} is out of range; {_REMEDY}") from error


@dataclass(frozen=True)
class Snapshot:
    segments: list[Entry]
    histories: dict[int, History]
    """By device."""
    settings: dict[str, Any]
    sites: tuple[str, ...]
    warnings: tuple[str, ...] = ()


def is_snapshot(source: Source) -> bool:
    return bool(re.match(_PICKLE, source.head)) or _is_json(source) or _is_page(source)


def _is_json(source: Source) -> bool:
    text = source.head_text
    return bool(re.match(r"\s*[{\[]", text) and re.search(_JSON, text)) and (
        '"traceEvents"' not in text
    )


def _is_page(source: Source) -> bool:
    return bool(re.match(r"\s*<", source.head_text) and re.search(_EMBEDDED, source.head_text))


def load(source: Source) -> Snapshot:
    limits.check(source.size, limits.PICKLE_BYTES, "bytes in a snapshot")
    if re.match(_PICKLE, source.head):
        return _load_guarded(source)
    if _is_json(source):
        return _load_guarded(source, source.encoding)
    with source.text() as file:
        first, *others = re.findall(_EMBEDDED, file.read())
    with tempfile.NamedTemporaryFile(prefix="allocbench-") as embedded:
        try:
            embedded.write(base64.b64decode(first))
        except (binascii.Error, ValueError) as error:
            raise TraceError(f"is a page whose snapshot is damaged; {FETCH_AGAIN}") from error
        embedded.flush()
        snapshot = _load_guarded(Source(source.path, Path(embedded.name)))
    return replace(
        snapshot, warnings=counted({"other snapshots in the page, not read": len(others)})
    )


def _load_guarded(source: Source, *encoding: str) -> Snapshot:
    # Zipped, a bomb is tiny, so the size on disk bounds the allowance too.
    size = min(source.size, 16 * source.path.stat().st_size)
    memory_bytes = limits.PICKLE_BASE_MEMORY + limits.PICKLE_MEMORY_RATIO * size
    cpu_seconds = limits.PICKLE_BASE_SECONDS + size // limits.PICKLE_BYTES_PER_SECOND
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("unpickler.py"))]
    arguments = [str(source.content), str(memory_bytes), str(cpu_seconds), *encoding]
    done = subprocess.run(program + arguments, capture_output=True, check=False)
    if done.returncode < 0:
        raise TraceError(f"is a snapshot past the limits on nesting, time or memory; {_REMEDY}")
    if done.returncode:
        raise TraceError(f"{done.stderr.decode(errors='replace').strip()}; {_REMEDY}")
    found = json.loads(done.stdout)
    limits.check(len(found["histories"]), limits.IDS, "devices")
    return Snapshot(
        entries(found["segments"]),
        {device: History(each) for device, each in enumerate(found["histories"]) if each},
        found["settings"] if isinstance(found["settings"], dict) else {},
        tuple(printable(site)[: limits.SITE_CHARS] for site in found["sites"]),
    )


def entries(value: Any) -> list[Entry]:
    value = value or []
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise TraceError(f"isn't laid out as a memory snapshot; {_REMEDY}")
    return value


def number(entry: Entry, key: str, default: int | None = None) -> int:
    value = entry.get(key, default)
    if type(value) is not int:
        raise _no_number(key)
    return value


def _no_number(key: str) -> TraceError:
    return TraceError(f"has an entry with no whole number for {key!r}; {_REMEDY}")
