"""A table of lifetimes, as planners of static memory take it: `id,lower,upper,size`."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from allocbench.traces import limits
from allocbench.traces.building import counted
from allocbench.traces.formats import table_cells
from allocbench.traces.formats.table_rows import TOTAL, Header, Row, at_line
from allocbench.traces.pairing import CALL, from_calls
from allocbench.traces.trace import Trace

FORMAT = "lifetimes"


def read(header: Header, rows: Iterable[tuple[int, Row]], notes: Counter[str]) -> Trace:
    """A block is live from `lower` until just before `upper`, so at one time frees come first."""
    blocks, total = list[tuple[int, int, int]](), 0
    for number, row in rows:
        with at_line(number):
            nbytes = table_cells.size(row["bytes"], header.unit, header.delimiter in ";\t")
            if nbytes == total and (TOTAL.search(row["name"]) or not row["upper"]):
                notes["rows of totals skipped"] += 1
                continue
            lower, upper = table_cells.whole(row["lower"]), table_cells.whole(row["upper"])
            if upper < lower:
                raise ValueError(f"{row['name']!r:.60} ends before it begins; swap its times")
        total += nbytes
        limits.check(total, limits.TOTAL_BYTES // 2, "bytes in all")
        notes["blocks that end as they begin, dropped"] += lower == upper
        blocks += [(lower, upper, nbytes)] * (lower < upper)
    lowers, uppers, sizes = np.array(blocks, np.int64).reshape(-1, 3).T
    calls = np.zeros(2 * len(sizes), CALL)
    calls["frees"][: len(sizes)] = True
    calls["address"], calls["size"] = np.tile(np.arange(len(sizes)), 2), np.tile(sizes, 2)
    order = np.argsort(np.concatenate([uppers, lowers]), kind="stable")
    return from_calls(FORMAT, calls[order], warnings=counted(notes))
