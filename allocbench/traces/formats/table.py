"""A table of tensors that a person typed or saved: `name,bytes` or `name,shape,dtype`.

With the columns `lower` and `upper`, it is a table of lifetimes.
"""

import math
import re
from collections import Counter

from allocbench.traces import limits
from allocbench.traces.building import counted, from_tensors, tensor_bytes
from allocbench.traces.formats import lifetimes, table_cells, table_rows
from allocbench.traces.formats.table_rows import MULTIPLE, TOTAL, Header, Row, at_line
from allocbench.traces.source import Source
from allocbench.traces.trace import Trace, TraceError

FORMAT = "table"
TITLE = "a table under the header name,bytes or name,shape,dtype"

_AGAINST_SHAPE = "rows whose bytes disagree with their shape and type, counted by their bytes"
_ROUNDING = 0.05
"""How far a total in MB or the like may lie from the sum of its rounded rows."""


def recognises(source: Source) -> bool:
    return table_rows.find_header(source) is not None


def read(source: Source) -> Trace:
    notes: Counter[str] = Counter()
    header, rows = table_rows.read(source, notes)
    if "lower" in header.columns:
        return lifetimes.read(header, rows, notes)
    sizes: list[int] = []
    names: set[str] = set()
    total = subtotal = 0
    has_ended = False
    stray: tuple[int, str] | None = None  # the first row after the total, unless another follows
    for number, row in rows:
        name = row["name"]
        with at_line(number):
            if _is_total(row, header, (total, subtotal), names):
                notes["rows of totals skipped"] += 1
                subtotal, stray, has_ended = 0, None, "sub" not in name.lower()
                continue
            stray = stray or ((number, name) if has_ended else None)
            try:
                nbytes, count = _nbytes(row, header), _count(row)
            except ValueError:
                if not stray:
                    raise
                break
            limits.check(len(sizes) + count, limits.TENSORS, "tensors")
        sizes += [nbytes] * count
        notes["rows that repeat a name, all counted"] += bool(name) and name in names
        notes["rows with no name, counted as tensors"] += not name
        notes[_AGAINST_SHAPE] += _disagrees(row, header, nbytes)
        notes["last rows that equal the sum of those above, counted as tensors"] = int(
            len(sizes) > 2 and nbytes == total
        )
        total, subtotal = total + nbytes * count, subtotal + nbytes * count
        names.add(name)
    if stray:
        raise TraceError(
            f"line {stray[0]}: {stray[1]!r:.60} comes after the total; remove the line, or move "
            "it up if it is a tensor"
        )
    return from_tensors(FORMAT, sizes, counted(notes))


def _count(row: Row) -> int:
    if row.get("count") == "":
        raise ValueError(f"{row['name']!r:.60} has no count; fill it in or remove the line")
    return table_cells.whole(row.get("count", "1"))


def _disagrees(row: Row, header: Header, nbytes: int) -> bool:
    """Whether the row also has a shape and a type, which give other bytes than it states."""
    if not (row.get("bytes") and row.get("shape") and row.get("dtype")):
        return False
    try:
        implied = tensor_bytes(table_cells.shape(row["shape"]), table_cells.bits(row["dtype"]))
    except ValueError:
        return False
    return not math.isclose(nbytes, implied, rel_tol=_rounding(row, header))


def _nbytes(row: Row, header: Header) -> int:
    if row.get("bytes"):
        return table_cells.size(row["bytes"], header.unit, header.delimiter in ";\t")
    if not row.get("shape") or not row.get("dtype"):
        lacking = " and ".join(key for key in ("bytes", "shape", "dtype") if row.get(key) == "")
        raise ValueError(f"{row['name']!r:.60} has no {lacking}; fill it in or remove the line")
    return tensor_bytes(table_cells.shape(row["shape"]), table_cells.bits(row["dtype"]))


def _is_total(row: Row, header: Header, sums: tuple[int, int], names: set[str]) -> bool:
    """A row labelled as a total, or a sum with no name under `names` that are all filled in."""
    name = row["name"].strip("*_` ")
    if row.get("dtype") or not (TOTAL.search(name) if name else names and "" not in names):
        return False
    if not row.get("bytes"):
        return bool(name)
    nbytes = _nbytes(row, header)
    if nbytes in sums and (name or len(names) > 1):
        return True
    if name:
        raise ValueError(
            f"{name!r:.60} isn't the sum of the rows above; remove the line, or rename it "
            "if it is a tensor"
        )
    if any(math.isclose(nbytes, each, rel_tol=_rounding(row, header)) for each in sums):
        raise ValueError("a row with no name may be a total or a tensor; remove it or name it")
    return False


def _rounding(row: Row, header: Header) -> float:
    return _ROUNDING if re.search(f"(?i){MULTIPLE}", row["bytes"] + header.unit) else 0
