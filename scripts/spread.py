"""Prints how far the processes of a stored run differ in each headline metric.

    python scripts/spread.py results/reference-*/*.jsonl

A time's spread is the standard deviation of its logarithm, as it is compared: over the CPU
reference to the power k. The target is 5% where k is 1, and 10% where it is 0.5, as for cold loads.
Times that the GPU bounds have none. "Best k" is the slope of the logarithm against the reference's;
where it is far from k, the adjustment adds noise. Nothing is judged by it.
The spread of bytes is their range, and should be 0.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import linear_regression, median, stdev

from allocators.sizes import format_size
from allocbench.errors import Refusal
from allocbench.measure.timing import SYSTEM, USER_SPACE
from allocbench.results.labels import caveats, describe
from allocbench.store.files import RUN_SUFFIX, read_run
from allocbench.store.run import Role, Run, Value
from allocbench.text.document import Document, Heading, Table, markdown
from allocbench.text.units import figure

LIMITS = {USER_SPACE: 0.05, SYSTEM: 0.10}
HEADINGS = [
    *("Row", "Metric", "Processes", "Median"),
    *("k", "Best k", "Raw", "As compared", "Target", "Result"),
]


def spread_cells(values: Sequence[Value], unit: str) -> list[str]:
    """From the column k on."""
    if unit == "bytes":
        gap = max(values).value - min(values).value
        return ["", "", "", format_size(gap), "0", "missed" if gap else "met"]
    times, references = ([math.log(value[part]) for value in values] for part in (0, 1))
    slope = f"{linear_regression(references, times).slope:.2f}" if stdev(references) else ""
    compared = stdev(math.log(value.at(1)) for value in values)
    limit = LIMITS.get(values[0].cpu_exponent)
    judged = [f"{limit:.0%}", "met" if compared <= limit else "missed"] if limit else ["", ""]
    return [f"{values[0].cpu_exponent:g}", slope, f"{stdev(times):.1%}", f"{compared:.1%}", *judged]


def lines(run: Run) -> Iterator[list[str]]:
    for row in run.rows:
        for name, values in row.values().items():
            metric = run.suites[row.suite].metrics[name]
            usable = len(values) > 1 and (metric.unit == "bytes" or min(values).value > 0)
            if row.headline and metric.role is Role.HEADLINE and usable:
                typical = figure(median(value.value for value in values), metric.unit)
                head = [row.label, name, str(len(values)), typical]
                yield head + spread_cells(values, metric.unit)


def section(run: Run) -> Document:
    heading = Heading(describe(run.facts))
    if not (found := list(lines(run))):
        return [heading, "No headline metric was measured by two processes."]
    results = [line[-1] for line in found if line[-1]]
    tally = f"{results.count('met')} of {len(results)} targets met."
    table = Table(HEADINGS, found, right=(2, 3, 4, 5, 6, 7, 8))
    return [heading, table, " ".join((tally, *caveats(run.facts), *run.warnings))]


def main(paths: Sequence[Path]) -> None:
    for path in paths:
        files = sorted(path.glob(f"*{RUN_SUFFIX}")) if path.is_dir() else [path]
        if not files:
            raise Refusal(f"{path} holds no run; name a host's folder or a {RUN_SUFFIX} file")
        for file in files:
            print(markdown(section(read_run(file))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("paths", type=Path, nargs="+", metavar="RUN", help="or a host's folder")
    try:
        main(parser.parse_args().paths)
    except Refusal as refusal:
        parser.exit(2, f"{refusal}\n")
