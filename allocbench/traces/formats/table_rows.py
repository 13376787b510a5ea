"""Finds the header and the rows of a table, however it was typed or saved."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TextIO

from allocbench.traces import limits
from allocbench.traces.source import Source
from allocbench.traces.trace import TraceError

_DELIMITERS = ",;\t| "
_TITLE_LINES = 100
MULTIPLE = "[kmgt]i?b"
_COLUMNS = {
    "name": r"name|(tensor|layer|param|parameter|weight)( ?name)?",
    "bytes": rf"(?:size|n? ?bytes|num bytes|byte size)(?: in)?(?: (?P<unit>{MULTIPLE}|b|bytes))?",
    "shape": r"shape|dims|dimensions",
    "dtype": r"(d|data)? ?type",
    "unit": r"(size )?units?",
    "count": "count",
}
_LIFETIME_COLUMNS = {
    "name": "id|name",
    "bytes": _COLUMNS["bytes"],
    "lower": "lower",
    "upper": "upper",
}
_BRACKETED = r"[\w.]*[(\[].*[)\]]"
_SPLIT_SIZE = r"[1-9]\d{0,2}(,\d{3})+ ?[a-zA-Z]*|[\d.]+ [a-zA-Z]+"
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}(\.\d+)? ?[a-zA-Z]*")

# Whole words only: total_ops, total:0 and loss.total are tensors.
TOTAL = re.compile(
    r"(?<![\w./])(grand|sub)?totals?(_?bytes|_?size)?(?!/|[.:-]?\w)|^sum(:?$| of | bytes| ?\()",
    re.IGNORECASE,
)

Row = dict[str, str]


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]
    columns: dict[str, int]
    unit: str

    @property
    def size_column(self) -> int:
        return self.columns["bytes" if "bytes" in self.columns else "shape"]


def read(source: Source, notes: Counter[str]) -> tuple[Header, Iterator[tuple[int, Row]]]:
    """Returns the header, and each row's line number and cells. Counts in `notes` what it skips."""
    header = find_header(source)
    assert header
    with source.text(limits.TABLE_BYTES) as file:
        titles = [line for line in islice(file, header.line - 1) if re.search(r"\w", line)]
        notes["lines above the header skipped"] = len(titles)
        header = _with_unit_of(titles, header)
        next(file)
        lines = list(_rows(file, header))
    rows = [(number, cells) for number, cells in lines if not _is_remark(cells, header)]
    notes["comments and repeated headers skipped"] = len(lines) - len(rows)
    notes["other columns ignored"] = sum(map(bool, header.cells)) - len(header.columns)
    return header, _by_columns(rows, header)


def _by_columns(rows: list[tuple[int, list[str]]], header: Header) -> Iterator[tuple[int, Row]]:
    split = _split_numbers(rows, header)
    for number, cells in rows:
        with at_line(number):
            row = _by_column(cells, header, number in split)
        yield number, row


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise TraceError(f"line {number}: {error}") from error


def find_header(source: Source) -> Header | None:
    for number, line in enumerate(source.head_text.split("\n")[:_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            try:
                cells = _trimmed(next(_records([line], delimiter)))
            except csv.Error:
                continue
            if header := _as_header(number, delimiter, cells):
                return header
    return None


def _as_header(line: int, delimiter: str, cells: list[str]) -> Header | None:
    has_lifetimes = {"lower", "upper"} <= {cell.lower() for cell in cells}
    patterns = _LIFETIME_COLUMNS if has_lifetimes else _COLUMNS
    if has_lifetimes and "name" in map(str.lower, cells):  # beside which an id is just a column
        patterns = patterns | {"name": "name"}
    found = [
        (column, index, match)
        for index, cell in enumerate(cells[: limits.COLUMNS])
        for column, pattern in patterns.items()
        if (match := re.fullmatch(pattern, " ".join(re.findall("[a-z]+", cell.lower()))))
    ]
    columns = {column: index for column, index, _ in found}
    sized = "bytes" in columns or {"shape", "dtype"} <= columns.keys()
    # With spaces for delimiters, any sentence about names and sizes would pass for a header.
    if "name" not in columns or (delimiter == " " and len(found) < len(cells)):
        return None
    if not sized:
        if "shape" not in columns:
            return None
        raise TraceError(f"line {line}: the table has shapes but no dtype column; add one")
    if len(found) > len(columns):
        raise TraceError(f"line {line}: two columns have the same meaning; remove or rename one")
    unit = next((match["unit"] or "" for column, _, match in found if column == "bytes"), "")
    if "dtype" in columns and "bytes" in columns and cells[columns["bytes"]].lower() == "size":
        if "shape" in columns:
            del columns["bytes"]
        elif "unit" not in columns:
            raise TraceError(
                f"line {line}: beside a dtype, size may count elements or bytes; "
                "call the column shape or bytes"
            )
    if "bytes" not in columns:
        columns.pop("unit", None)
    return Header(line, delimiter, cells, columns, unit)


def _with_unit_of(titles: list[str], header: Header) -> Header:
    """Gives a column that names no unit the one from a title such as "Sizes in MiB"."""
    found = re.search(rf"(?:\bin |[(\[])({MULTIPLE})\b", "".join(titles).lower())
    is_open = header.cells[header.size_column].lower() == "size" and "unit" not in header.columns
    return replace(header, unit=found[1]) if found and is_open else header


def _records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _trimmed(cells: list[str]) -> list[str]:
    """Tidies the cells' spaces. A no-break or thin one within a number groups its digits."""
    unseen = r"\ufeff|(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))"
    return [
        " ".join((cell if cell.isascii() else re.sub(unseen, "", cell)).split()) for cell in cells
    ]


def _rows(file: TextIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't blank or a rule, with their line numbers."""
    number = header.line + 1
    try:
        for cells in _records(list(_bounded_lines(file)), header.delimiter):
            text = "".join(cells)
            if re.search(rf"\n.*{re.escape(header.delimiter)}[ ]?\d", text):
                raise csv.Error("a quoted cell runs on into the next rows")
            if re.search(r"\w", text):
                yield number, _trimmed(cells)
            number += 1 + text.count("\n")
    except csv.Error as error:
        raise TraceError(f"line {number}: {error}; check its quotes") from error


def _bounded_lines(file: TextIO) -> Iterator[str]:
    for count, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARS + 1), ""), 1):
        limits.check(count, limits.TABLE_LINES, "lines")
        limits.check(len(line), limits.LINE_CHARS, "characters in a line")
        yield line


def _is_remark(cells: list[str], header: Header) -> bool:
    repeats_header = [cell.lower() for cell in cells] == [cell.lower() for cell in header.cells]
    return repeats_header or (cells[0].startswith("#") and not re.fullmatch(r"#\d+", cells[0]))


def _split_numbers(rows: list[tuple[int, list[str]]], header: Header) -> set[int]:
    """The lines in which the cell after the size may be its last three digits, as in `1,024`.

    It isn't if other rows show that its column holds such numbers, with or without leading zeros.
    """
    start = header.size_column
    doubtful, padded_elsewhere = {}, set()
    for number, cells in rows if header.delimiter == "," and start + 1 < len(header.cells) else ():
        pair = cells[start : start + 2]
        if len(pair) == 2 and pair[1][:1].isdigit():
            padded = bool(re.match(r"0\d", pair[1]))
            if _THOUSANDS.fullmatch(",".join(pair)):
                doubtful[number] = padded
            else:
                padded_elsewhere |= {False, padded}
    return {number for number, padded in doubtful.items() if padded not in padded_elsewhere}


def _by_column(cells: list[str], header: Header, split: bool) -> dict[str, str]:
    """Joins again a size or a shape that its own unquoted delimiters took apart."""
    width, after = len(header.cells), header.size_column + 1
    if split:
        if any(header.cells[after:]):
            raise ValueError(
                f"{','.join(cells[after - 1 : after + 1])!r:.40} may be one number or two cells; "
                "put quotes round it if it is one, or else remove the column after it"
            )
        width = after
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if (extra := len(cells) - width) > 0:
        start = header.columns.get("shape", header.columns.get("bytes", 0))
        joined = header.delimiter.join(cells[start : start + extra + 1])
        pattern = _BRACKETED if "shape" in header.columns else _SPLIT_SIZE
        if not re.fullmatch(pattern, joined) or (pattern == _SPLIT_SIZE and start < width - 1):
            raise ValueError(
                f"{len(cells)} cells under a header of {width}; put quotes round any cell that "
                f"holds {header.delimiter!r}"
            )
        cells[start : start + extra + 1] = [joined]
    cells = cells + [""] * (len(header.cells) + 1 - len(cells))
    row = {name: cells[i] for name, i in header.columns.items()}
    unit = row.pop("unit", "")
    if after not in header.columns.values() and re.fullmatch(f"(?i){MULTIPLE}", cells[after]):
        unit = unit or cells[after]  # whatever its column is called
    # A layer's "units" are a count, and a size may have its unit already.
    if row.get("bytes") and unit[:1].isalpha() and row["bytes"].lstrip("0123456789., ") != unit:
        row["bytes"] += f" {unit}"
    return row
