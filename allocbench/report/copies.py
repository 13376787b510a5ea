"""Charts of moving bytes: by size, against reading in place, and between GPUs."""

from collections.abc import Callable

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from allocators.sizes import GiB
from allocbench.measure import suite
from allocbench.report import plots
from allocbench.report.blocks import Chart
from allocbench.report.palette import GREY, Look, Palette
from allocbench.report.suite_results import SuiteResults, marked, run_marks
from allocbench.results.ranking import TIE_MARGIN
from allocbench.store.run import SAME_DEVICE, Row
from allocbench.text import units
from allocbench.text.document import Table

_DIRECTIONS = {
    "h2d": "host to device",
    "kernel-read": "host to device",
    "d2h": "device to host",
    "kernel-write": "device to host",
    "both": "both ways at once",
    "d2d": "within the device",
}


def _rate(results: SuiteResults, row: Row) -> float | None:
    """Returns a row's rate in GB/s."""
    time = results.estimate(row, "seconds_per_gib")
    return GiB / time.value / 1e9 if time and time.value else None


def _titled(results: SuiteResults, title: str) -> str:
    return marked(title, run_marks(results.run.facts))


def bandwidth(results: SuiteResults, palette: Palette) -> Chart | None:
    series: dict[str, dict[str, list[tuple[int, float]]]] = {}
    table = Table(["work", "allocator", "size", "GB/s"], [], (2, 3))
    for row in results.rows:
        if "bytes" in row.params and (rate := _rate(results, row)):
            work, size = str(row.params.get("work")), int(row.params["bytes"])
            lines = series.setdefault(_DIRECTIONS.get(work, work), {})
            lines.setdefault(row.allocator, []).append((size, rate))
            table.lines.append(
                [work, row.allocator, units.figure(size, "bytes"), units.digits(rate)]
            )
    if not series:
        return None
    with plots.drawing([2.7] * len(series)) as made:
        for panel, (direction, lines) in zip(made.panels, series.items(), strict=True):
            for allocator, points in lines.items():
                panel.plot(*zip(*sorted(points), strict=True), **plots.pen(palette[allocator]))
                made.explain(allocator, palette[allocator])
            sizes, rates = zip(*(each for points in lines.values() for each in points), strict=True)
            plots.entitle(panel, direction)
            plots.log_axis(panel.xaxis, "bytes", sizes, "size of a copy")
            panel.set_xticks(sorted(set(sizes))[:: 1 + (len(set(sizes)) > 4)])
            plots.linear_axis(panel.yaxis, "count", max(rates), "GB/s")
    return Chart(
        _titled(results, "Bandwidth against size"),
        "Higher is faster, and a line levels off at the size that fills the link; zero-copy's "
        "bytes are moved by a kernel that reads or writes them in place.",
        made.svg,
        table,
    )


def reuse(results: SuiteResults, palette: Palette) -> Chart | None:
    series: dict[str, list[tuple[int, float, float]]] = {}
    table = Table(["allocator", "size", "reads", "in place", "copied first"], [], (1, 2, 3, 4))
    for row in results.rows:
        left, copied = results.estimate(row, "in_place"), results.estimate(row, "copy_first")
        if left and copied and {"reads", "bytes"} <= row.params.keys():
            reads, size = int(row.params["reads"]), units.figure(int(row.params["bytes"]), "bytes")
            series.setdefault(row.allocator, []).append((reads, left.value, copied.value))
            times = (units.figure(each.value, "seconds") for each in (left, copied))
            table.lines.append([row.allocator, size, str(reads), *times])
    if not series:
        return None
    with plots.drawing([2.9] * len(series)) as made:
        for panel, (allocator, points) in zip(made.panels, series.items(), strict=True):
            counts, in_place, copy_first = zip(*sorted(points), strict=True)
            panel.plot(counts, in_place, **plots.pen(palette[allocator]))
            panel.plot(counts, copy_first, "--.", color=GREY)
            made.explain(f"{allocator}, read in place", palette[allocator])
            made.explain("copied to the device first", Look(GREY, "--"))
            plots.entitle(panel, f"{allocator}: {break_even(points)}")
            panel.set_xticks(counts)
            panel.set_xlabel("times that a kernel reads the data")
            plots.linear_axis(panel.yaxis, "seconds", max(in_place + copy_first), "total time")
    return Chart(
        _titled(results, "Where zero-copy stops paying"),
        "Leaving the data on the host pays while the solid line is under the dashed one.",
        made.svg,
        table,
    )


def break_even(points: list[tuple[int, float, float]]) -> str:
    """Sums up the reads, and the times in place and copied first, as the table has them."""
    ratios = {reads: in_place / copied for reads, in_place, copied in sorted(points)}
    wins = [reads for reads, ratio in ratios.items() if ratio > 1 + TIE_MARGIN]
    if not wins:
        return f"copying first has no clear win up to {units.count(max(ratios), 'read')}"
    ties = [n for n, ratio in ratios.items() if n < wins[0] and ratio > 1 / (1 + TIE_MARGIN)]
    tie = f"a tie at {units.count(ties[-1], 'read')}, and " if ties else ""
    return f"{tie}copying first wins from {units.count(wins[0], 'read')}"


def peer_matrix(results: SuiteResults, palette: Palette) -> Chart | None:
    """Draws a matrix for each route of the first allocator. The table has every allocator."""
    measured = [
        (row, rate)
        for row in results.rows
        if "pairs" in row.notes and (rate := _rate(results, row))
    ]
    if not measured:
        return None
    allocator = measured[0][0].allocator
    table = Table(["allocator", "route", "link", "GB/s", "pairs, the timed one first"], [], (3,))
    routes: dict[str, dict[tuple[int, int], tuple[float, str]]] = {}
    for row, rate in measured:
        route, link, pairs = str(row.params["route"]), str(row.params["link"]), row.notes["pairs"]
        table.lines.append([row.allocator, route, link, units.digits(rate), pairs])
        for index, pair in enumerate(pairs.split() if row.allocator == allocator else ()):
            sender, receiver = map(int, pair.split(">"))
            text = "≈" * bool(index) + units.digits(rate) + "*" * (link == SAME_DEVICE)
            routes.setdefault(route, {})[sender, receiver] = rate, text
    lanes = 1 + max(max(pair) for cells in routes.values() for pair in cells)
    top = max(rate for cells in routes.values() for rate, _ in cells.values())
    shades = LinearSegmentedColormap.from_list("", ["#e4eef7", "#08457e"])
    with plots.drawing([1.2 + 0.4 * lanes] * len(routes)) as made:
        for panel, (route, cells) in zip(made.panels, routes.items(), strict=True):
            grid = np.full((lanes, lanes), np.nan)
            for (sender, receiver), (rate, text) in cells.items():
                grid[sender, receiver] = rate
                colour = "#fefefe" if rate > 0.55 * top else "#111111"  # the same in both themes
                panel.text(receiver, sender, text, ha="center", va="center", color=colour, size=9)
            edges = np.arange(lanes + 1) - 0.5
            panel.pcolormesh(edges, edges, grid, cmap=shades, vmin=0, vmax=top, ec="white")
            plots.name_rows(panel, [*map(str, range(lanes))])
            panel.set(xticks=range(lanes), xlabel="to lane", ylabel="from lane")
            plots.entitle(panel, f"{route}, GB/s")
            panel.grid(False)
    return Chart(
        marked(f"The peer matrix, with {allocator}", results.marks(measured[0][0])),
        "Darker is faster; ≈ marks a pair that wasn't timed itself and shows the figure for its "
        "kind of link, and * two lanes on the same device.",
        made.svg,
        table,
    )


CHARTS: dict[str, Callable[[SuiteResults, Palette], Chart | None]] = {
    suite.Chart.BANDWIDTH: bandwidth,
    suite.Chart.READING_IN_PLACE: reuse,
    suite.Chart.PEER_MATRIX: peer_matrix,
}
