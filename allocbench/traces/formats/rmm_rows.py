"""Parses the rows of an RMM log with Arrow, since a loop in Python is too slow for millions."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.formats import table_cells
from allocbench.traces.pairing import CALL, FAILED
from allocbench.traces.trace import TraceError

_CELLS = {
    "action": r"(?:allocate|free|allocate failure)",
    "pointer": r"(?:0x[0-9a-f]{1,16}|0|\(nil\))",
    "stream": r"(?:(?:0x)?[0-9a-f]{1,16}|\(nil\))",
}
"""What makes a line a row. Its other cells may hold anything."""
_LIKE_A_ROW = rf"(?:^|,) *(?:{_CELLS['action']} *,|0x[0-9a-f]+ *, *\d)"
_LIKE_A_HEADER = r"action *, *pointer|pointer *, *action"
_DAMAGED = "rows that were cut off or mixed with other output, dropped"
_ORIGINAL = "use the log as RMM wrote it"


class RowParser:
    """Takes a log in chunks of whole lines, in lower case and with no quotes."""

    def __init__(self, columns: list[str]) -> None:
        self.dropped: Counter[str] = Counter()
        self._columns = columns
        self._row = "^ *" + " *, *".join(_CELLS.get(name, "[^,]*") for name in columns) + "[ ,]*$"
        self._threads: dict[float | None, int] = {}
        self._lines = 0
        self._headers = 0

    def calls(self, text: str) -> NDArray[np.void]:
        lines = pc.split_pattern(pa.array([text]), "\n").flatten()
        lines = lines[: len(lines) - text.endswith("\n")]
        limits.check(self._lines + len(lines), limits.CALLS, "lines")
        lines, is_row = self._rejoined(lines)
        numbers = self._lines + 1 + np.arange(len(lines))
        self._lines += len(lines)
        self._account_for(lines.filter(pc.invert(is_row)), numbers[~np.asarray(is_row)])

        rows = pc.split_pattern(lines.filter(is_row), ",")
        cells = {
            name: pc.ascii_trim_whitespace(pc.list_element(rows, self._columns.index(name)))
            for name in (*_CELLS, "size", "thread")
            if name in self._columns
        }
        calls = np.zeros(len(rows), CALL)
        calls["frees"] = pc.equal(cells["action"], "free")
        calls["address"] = pc.replace_substring(cells["pointer"], "(nil)", "0").cast(pa.uint64())
        failed = np.asarray(pc.equal(cells["action"], "allocate failure"))
        # The size of a failed request may be anything, up to an overflowed -1.
        sizes = cells["size"].filter(~failed)
        calls["size"][~failed] = _sizes(sizes, numbers[np.asarray(is_row)][~failed])
        calls["size"][failed] = _mapped(cells["size"].filter(failed), _failed_size)
        calls["address"][failed] = FAILED
        if "thread" in cells:
            calls["thread"] = _mapped(cells["thread"], self._thread)
        if "stream" in cells:
            calls["stream"] = _mapped(cells["stream"], lambda s: int(s.replace("(nil)", "0"), 16))

        null = (calls["address"] == 0) & (calls["size"] > 0)
        self.dropped["calls with a size but a null pointer, dropped"] += int(null.sum())
        return calls.compress(~null)

    def _rejoined(self, lines: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The lines, with no unquoted comma left in a time or a size, and which are rows."""
        before = self._columns.index("size")
        after = len(self._columns) - before - 1
        decimals = r"(\d:\d\d:\d\d),(\d+[ ,])"
        thousands = (
            rf"^((?:[^,]*,){{{before}}} *[1-9]\d{{0,2}}(?:'\d{{3}}){{0,5}}),"
            rf"(\d{{3}} *(?:,[^,]*){{{after},}})$"
        )
        is_row = pc.match_substring_regex(lines, self._row)
        for pattern, joined, most in (decimals, r"\1.\2", 1), (thousands, r"\1'\2", 6):
            for _ in range(most):
                others = lines.filter(pc.invert(is_row))
                mended = pc.replace_substring_regex(others, pattern, joined)
                if mended.equals(others):
                    break
                lines = pc.replace_with_mask(lines, pc.invert(is_row), mended)
                is_row = pc.match_substring_regex(lines, self._row)
        return lines, is_row

    def _thread(self, cell: str) -> int:
        """Numbers the thread in a cell. Other output, such as a progress bar, may precede it."""
        number = re.search(r"\d+(\.\d+)?(e\+\d+)?$", cell[-24:])
        thread = float(number[0]) if number else None
        if thread is None:
            self.dropped["threads made up for rows with no readable thread id"] = 1
        limits.check(len(self._threads), limits.IDS, "threads")
        return self._threads.setdefault(thread, len(self._threads))

    def _account_for(self, lines: pa.Array, numbers: NDArray[np.int64]) -> None:
        """Counts the lines that aren't rows."""
        blank, headers, damaged = (
            np.asarray(pc.match_substring_regex(lines, pattern))
            for pattern in (r"^[\s,]*$", _LIKE_A_HEADER, _LIKE_A_ROW)
        )
        self._headers += int(headers.sum())
        self.dropped["repeated headers, read on as one run"] = max(self._headers - 1, 0)
        self.dropped["other lines skipped"] += int((~blank & ~headers & ~damaged).sum())
        self.dropped[_DAMAGED] += int(damaged.sum())
        limits.check(self.dropped[_DAMAGED], limits.DAMAGED_ROWS, "damaged rows")
        for line, number in zip(lines.filter(damaged).to_pylist(), numbers[damaged], strict=True):
            self._refuse_if_edited(line, number)

    def _refuse_if_edited(self, line: str, number: int) -> None:
        """Refuses a row with damage inside it. A crash or another writer harms only its ends."""
        cells = [cell.strip() for cell in line.rstrip(", ").split(",")]
        if len(cells) != len(self._columns):
            return
        row = dict(zip(self._columns, cells, strict=True))
        wrong = [
            name for name in ("action", "pointer") if not re.fullmatch(_CELLS[name], row[name])
        ]
        if len(wrong) == 1:
            raise TraceError(f"line {number}: {row[wrong[0]]!r:.40} is no {wrong[0]}; {_ORIGINAL}")


def _sizes(cells: pa.Array, numbers: NDArray[np.int64]) -> NDArray[np.integer]:
    with suppress(pa.ArrowInvalid):  # unless a spreadsheet has reformatted them
        return np.asarray(cells.cast(pa.uint64()).cast(pa.int64()))

    def size(cell: str) -> int:
        try:
            return table_cells.size(cell)
        except ValueError as error:
            number = numbers[cells.index(cell).as_py()]
            raise TraceError(f"line {number}: {error}, or {_ORIGINAL}") from error

    return _mapped(cells, size)


def _failed_size(cell: str) -> int:
    with suppress(ValueError):
        return table_cells.size(cell)
    return 0


def _mapped(cells: pa.Array, convert: Callable[[str], int]) -> NDArray[np.uint64]:
    """Converts each distinct cell once."""
    encoded = cells.dictionary_encode()
    values = np.array([convert(cell) for cell in encoded.dictionary.to_pylist()], np.uint64)
    return values.take(np.asarray(encoded.indices))
