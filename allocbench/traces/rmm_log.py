"""The CSV log of RMM's logging resource adaptor, alone or among a program's other output."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import MiB
from allocbench.traces import limits
from allocbench.traces.building import counted
from allocbench.traces.pairing import CALL, from_calls
from allocbench.traces.source import Source
from allocbench.traces.trace import Trace, TraceError

FORMAT = "rmm-log"

_CELLS = {
    "thread": r"\d{1,19}",
    "time": r"[^,]*",
    "action": r"(?:allocate|free|allocate failure)",
    "pointer": r"(?:0x[0-9a-f]{1,16}|0|\(nil\))",
    "size": r"\d{1,18}",
    "stream": r"(?:(?:0x)?[0-9a-f]{1,16}|\(nil\))",
}
_REQUIRED = ("action", "pointer", "size")
_ACTION = rf"(?:^|,){_CELLS['action']},"
_DAMAGED = "rows that were cut off or mixed with other output, dropped"
_PER_THREAD_STREAM = 2
_CHUNK_CHARS = 8 * MiB


def recognises(source: Source) -> bool:
    head = _plain(source.head_text, _delimiter(source.head_text))
    return bool(_header(head) or re.search(rf"\d{_ACTION}(0x|\(nil\))", head))


def read(source: Source) -> Trace:
    delimiter = _delimiter(source.head_text)
    parser = _Parser(_header(_plain(source.head_text, delimiter)) or list(_CELLS))
    calls = np.concatenate([parser.calls(_plain(text, delimiter)) for text in _chunks(source)])
    # The per-thread default stream has one handle, but is a different stream in each thread.
    per_thread = calls["stream"] == _PER_THREAD_STREAM
    calls["stream"][per_thread] = ~calls["thread"][per_thread]
    calls["device"], others = _device_files(source.path)
    parser.dropped["logs of other devices beside this one, not read"] = others
    return from_calls(FORMAT, calls, warnings=counted(parser.dropped))


class _Parser:
    """Parses whole chunks with Arrow: a loop in Python takes too long over millions of rows."""

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns
        self.row = "^" + ",".join(_CELLS.get(name, "[^,]*") for name in columns) + ",*$"
        self.dropped: Counter[str] = Counter()
        self.lines = 0
        self.headers = 0

    def calls(self, text: str) -> NDArray[np.void]:
        import pyarrow as pa
        import pyarrow.compute as pc

        lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
        is_row = pc.match_substring_regex(lines, self.row)
        self._account_for(lines, pc.indices_nonzero(pc.invert(is_row)))
        self.lines += len(lines)
        limits.check(self.lines, limits.CALLS, "lines")

        rows = pc.split_pattern(lines.filter(is_row), ",")
        cells = {
            name: pc.list_element(rows, self.columns.index(name))
            for name in _CELLS
            if name in self.columns and name != "time"
        }
        calls = np.zeros(len(rows), CALL)
        calls["frees"] = pc.equal(cells["action"], "free")
        calls["size"] = cells["size"].cast(pa.int64())
        calls["address"] = pc.replace_substring(cells["pointer"], "(nil)", "0").cast(pa.uint64())
        if "thread" in cells:
            calls["thread"] = cells["thread"].cast(pa.uint64())
        if "stream" in cells:
            streams = cells["stream"].dictionary_encode()
            handles = [int(s.replace("(nil)", "0"), 16) for s in streams.dictionary.to_pylist()]
            calls["stream"] = np.array(handles, np.uint64)[streams.indices.to_numpy()]

        failed = np.asarray(pc.equal(cells["action"], "allocate failure"))
        null = ~failed & (calls["address"] == 0) & (calls["size"] > 0)
        self.dropped["failed allocations dropped"] += int(failed.sum())
        self.dropped["calls with a size but a null pointer, dropped"] += int(null.sum())
        return calls.compress(~failed & ~null)

    def _account_for(self, lines: Any, indices: Any) -> None:
        """Counts the lines that aren't rows, and refuses a whole row with a mangled cell."""
        import pyarrow.compute as pc

        indices = indices.filter(pc.match_substring_regex(lines.take(indices), "[^,]"))
        ours = indices.filter(pc.match_substring_regex(lines.take(indices), f"{_ACTION}|,pointer,"))
        skipped = len(indices) - len(ours)
        for index, line in zip(ours.to_pylist(), lines.take(ours).to_pylist(), strict=True):
            if re.search(_ACTION, line):
                self._check_cells(line, self.lines + index + 1)
                self.dropped[_DAMAGED] += 1
            elif _header(line):
                self.dropped["repeated headers, read on as one run"] += self.headers > 0
                self.headers += 1
            else:
                skipped += 1
        self.dropped["other lines skipped"] += skipped
        damaged = self.dropped[_DAMAGED] + self.headers
        limits.check(damaged, limits.DAMAGED_ROWS, "damaged rows and headers")

    def _check_cells(self, line: str, number: int) -> None:
        """A crash or another writer damages the ends of a row. Damage within it is an edit."""
        cells = dict(zip(self.columns, line.split(","), strict=False))
        whole = len(cells) == len(self.columns) and not _header(line)
        if not whole or not re.fullmatch(_CELLS["action"], cells["action"]):
            return
        for name in ("pointer", "size"):
            if not re.fullmatch(_CELLS[name], cells[name]) and line.count(",") < len(self.columns):
                raise TraceError(
                    f"line {number}: {cells[name]!r:.40} is not a {name} as RMM writes it; "
                    "use the original log, since a spreadsheet rewrites numbers"
                )


def _delimiter(head: str) -> str:
    found = re.search(r"([,;\t|])[ \"]{0,9}(?:allocate|free)[ \"]{0,9}\1", head, re.IGNORECASE)
    return found[1] if found else ","


def _plain(text: str, delimiter: str) -> str:
    """Undoes what an editor or a spreadsheet does to a log."""
    text = text.lower().replace("\ufeff", "")
    if delimiter != ",":
        text = text.replace(",", "'").replace(delimiter, ",")
    if '"' in text:
        text = re.sub(r'"\d{1,3}(,\d{3})+"', lambda size: size[0].replace(",", ""), text)
        text = text.replace('"', "")
    if "'" in text:
        text = re.sub(r"(?<=\d)'(?=\d{3}\b)", "", text)
    if any(space in text for space in (", ", " ,", " \n", "\n ", "\t")) or text[-1:] == " ":
        text = "\n".join(",".join(map(str.strip, line.split(","))) for line in text.split("\n"))
    return text.lstrip(" ")


def _header(text: str) -> list[str] | None:
    for line in text.split("\n"):
        if "pointer" in line and set(_REQUIRED) <= set(names := line.rstrip(",").split(",")):
            limits.check(len(names), limits.COLUMNS, "columns")
            # Other output may precede the header on its line.
            return ["thread" if name.endswith("thread") else name for name in names]
    return None


def _chunks(source: Source) -> Iterator[str]:
    with source.text() as file:
        while text := file.read(_CHUNK_CHARS):
            rest = file.readline(limits.LINE_CHARS + 1)
            limits.check(len(rest), limits.LINE_CHARS, "characters in a line")
            yield text + rest


def _device_files(path: Path) -> tuple[int, int]:
    """The device in a name like `log.dev1.csv`, and how many logs of other devices lie by it."""
    named = re.fullmatch(r"(.*\.dev)(\d{1,4})(\..*|)", path.name)
    if not named:
        return 0, 0
    stem, device, suffix = named.groups()
    sibling = re.compile(rf"{re.escape(stem)}\d+{re.escape(suffix)}")
    return int(device), sum(bool(sibling.fullmatch(p.name)) for p in path.parent.iterdir()) - 1
