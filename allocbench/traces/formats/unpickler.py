"""A program that turns a snapshot, a pickle of plain containers, into small JSON, within limits.

Refusing globals stops a pickle from running code, but a few bytes can still ask for gigabytes of
memo, overflow the C stack or hash shared tuples for ever. So this runs as a process of its own.
It imports nothing from the project, to start quickly.

Arguments: the file, bytes of memory, seconds of CPU time, and the encoding if the file is JSON.
It prints JSON, or exits with a message that says why not. Each history becomes columns, and each
list of frames becomes a `site`: a number in the list `sites`, or 0.
"""

import gc
import json
import os
import pickle
import re
import resource
import sys
from contextlib import suppress
from typing import Any, NoReturn

_DEPTH = 5
"""A snapshot's values lie this deep at most: segments, a segment, blocks, a block, its size."""
_STRING_CHARS = 200
_MOST_SITES = 10_000
_KEYS = frozenset(
    (
        *("segments", "device", "address", "total_size", "stream", "segment_pool_id"),
        *("is_expandable", "blocks", "size", "requested_size", "state"),
    )
)
_LIBRARY = re.compile(r"(site|dist)-packages|(^|/)torch/|/lib/python3|^<frozen|^<eval_with_key")
_PYTHON = re.compile(r"\.py$|^<|ipykernel")
_MALFORMED = "is a pickle, but isn't laid out as a memory snapshot"


class _Refused(Exception):
    pass


class _NoGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _Refused(
            f"is a pickle that names {module:.60}.{name:.60}, so loading it could run code, and "
            "it was not loaded"
        )


def _load(path: str, encoding: str) -> Any:
    if encoding:
        with open(path, encoding=encoding, errors="replace") as text:
            return json.load(text)
    with open(path, "rb") as file:
        whole = _NoGlobals(file).load()
        if file.read(1 << 16).strip(b"\0 \t\r\n"):  # memory_viz pads with zero bytes
            raise _Refused("has more data after the end of its pickle")
    return whole


class _Digest:
    """Copies what is wanted. Shared references multiply in a copy, so it has a budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.sites = {"": 0}
        self._site_of: dict[tuple[int, ...], int] = {}

    def spend(self, items: int) -> None:
        self.budget -= items
        if self.budget < 0:
            raise _Refused("is a pickle whose shared references expand past the limit")

    def copy(self, value: Any, depth: int = 0, keys: frozenset[str] | None = _KEYS) -> Any:
        kind = type(value)
        if kind is int:
            return value if value.bit_length() <= 64 else None
        if kind is str:
            return value[:_STRING_CHARS]
        if kind in (bool, float):
            return value
        if kind not in (dict, list, tuple) or depth > _DEPTH:
            return None
        self.spend(len(value))
        if kind is not dict:
            return [self.copy(item, depth + 1, keys) for item in value]
        wanted = [k for k in value if (k in keys if keys else type(k) is str)]
        found = {key: self.copy(value[key], depth + 1, keys) for key in wanted}
        if "state" in found:  # a block, whose frames were in its `history` until PyTorch 2.0
            history = value.get("history")
            old = history[0] if type(history) is list and history else None
            found["site"] = self.site(old if type(old) is dict else value)
        return found

    def columns(self, history: Any) -> dict[str, list[Any]]:
        if type(history) is not list or set(map(type, history)) - {dict}:
            raise _Refused(_MALFORMED)
        self.spend(len(history))
        found: dict[str, list[Any]] = {}
        for key in ("action", "addr", "size", "stream", "device_free", "pool_id"):
            column = [entry.get(key) for entry in history]
            kinds = set(map(type, column))
            if kinds - {str if key == "action" else int, type(None)}:
                column = [self.copy(value, _DEPTH) for value in column]
            if key == "action":
                names = {name: at for at, name in enumerate(set(map(str, column)))}
                found["names"] = [name[:_STRING_CHARS] for name in names]
                column = [names[name] for name in map(str, column)]
            found[key] = column if kinds != {type(None)} or key == "action" else []
        found["site"] = [
            self.site(entry) if entry.get("action") in ("alloc", "oom") else 0 for entry in history
        ]
        return found

    def site(self, entry: dict[str, Any]) -> int:
        frames = entry.get("frames")
        if not frames or type(frames) not in (list, tuple):
            return 0
        if (key := tuple(map(id, frames))) not in self._site_of:  # PyTorch shares equal frames
            name = _innermost_own(frames)
            if len(self.sites) < _MOST_SITES:
                self.sites.setdefault(name, len(self.sites))
            self._site_of[key] = self.sites.get(name, 0)
        return self._site_of[key]


def _innermost_own(frames: list[Any]) -> str:
    """Names the innermost line of the program's own Python, or else of a library's."""
    best, best_rank = None, 0
    for frame in frames:
        file = frame.get("filename") if type(frame) is dict else None
        if type(file) is str and _PYTHON.search(file := file[-1000:].replace("\\", "/")):
            rank = 3 if not _LIBRARY.search(file) else 1 if "torch/" in file else 2
            if rank > best_rank:
                best, best_rank = (file, frame.get("line"), frame.get("name")), rank
            if rank == 3:
                break
    if best is None:
        return ""
    file, line, function = best
    where = f"{file[-120:]}:{line}" if type(line) is int else file[-120:]
    return (f"{where} in {function}" if type(function) is str else where)[:_STRING_CHARS]


def _as_json(path: str, encoding: str) -> str:
    whole = _load(path, encoding)
    digest = _Digest(max(os.path.getsize(path), 1 << 20))
    if type(whole) in (list, tuple):
        whole = {"segments": whole}
    if type(whole) is not dict or not whole.keys() & {"segments", "device_traces"}:
        raise _Refused("is a pickle, but not a memory snapshot")
    if type(histories := whole.get("device_traces") or []) not in (list, tuple):
        raise _Refused("its device_traces is not a list")
    found = {
        "segments": digest.copy(whole.get("segments"), 1),
        "settings": digest.copy(whole.get("allocator_settings"), _DEPTH - 1, None),
        "histories": [digest.columns(history) if history else None for history in histories],
    }
    return json.dumps({**found, "sites": [*digest.sites]}, separators=(",", ":"))


def main(path: str, memory_bytes: str, cpu_seconds: str, encoding: str = "") -> None:
    for limit, amount in (
        (resource.RLIMIT_AS, int(memory_bytes)),
        (resource.RLIMIT_CPU, int(cpu_seconds)),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(limit, (amount, amount))
    gc.disable()  # it would walk millions of entries again and again
    try:
        sys.stdout.write(_as_json(path, encoding))
        return
    except _Refused as error:
        message = str(error)
    except MemoryError:
        message = f"is a pickle that needs more than its limit of {int(memory_bytes):,} bytes"
    except Exception as error:  # a damaged pickle can raise nearly anything
        message = f"is a truncated or damaged pickle ({error!s:.100})"
    sys.exit(message.replace("pickle", "JSON file") if encoding else message)


if __name__ == "__main__":
    main(*sys.argv[1:])
