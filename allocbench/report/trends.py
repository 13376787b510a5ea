"""History by night, and hosts side by side. Both are drawn from summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple, Self

from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from allocbench.report import plots
from allocbench.report.blocks import Chart
from allocbench.report.palette import Palette
from allocbench.report.suite_results import SuiteResults, marked, row_marks, run_marks
from allocbench.results import labels
from allocbench.results.ranking import usual_reference
from allocbench.results.run_tables import contender
from allocbench.store.run import Facts, Row, Run, Status, Value
from allocbench.text import units
from allocbench.text.document import Table

FIRST_RUNS = 5
MOST_HOST_PANELS = 12


@dataclass(frozen=True)
class Track:
    """A suite's first headline case, which is followed over nights and across hosts."""

    suite: str
    title: str
    metric: str
    unit: str
    rows: Mapping[str, Row]
    """Each allocator's fastest, by the contender's name."""

    @classmethod
    def of(cls, results: SuiteResults) -> Self:
        ranking, info = results.headlines[0], results.info
        ours = [s.row for s in ranking.standings] + results.without_figures(ranking)
        fastest = {row.allocator: row for row in reversed(ours) if row.samples}
        rows = [row for row in results.rows if row is fastest.get(row.allocator)]
        title = marked(f"{results.suite} {results.case(rows[0])}".strip(), row_marks(rows[0]))
        named = {contender(row, info): row for row in rows}
        return cls(results.suite, title, ranking.metric, info.metrics[ranking.metric].unit, named)


class Point(NamedTuple):
    facts: Facts
    value: Value | None
    """None if the measurement failed."""

    @property
    def day(self) -> float:
        return float(dates.date2num(datetime.fromisoformat(self.facts.started)))


class Timeline:
    """One host's figures on the tracks. It takes summaries oldest first, and keeps none of them."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        self._tracks = tracks
        self.points: dict[str, dict[str, list[Point]]] = {}
        """By suite and contender."""
        self.runs: list[Facts] = []
        self.reference = 1.0
        """The CPU speed that figures are brought to: the latest run's."""

    def add(self, summary: Run) -> None:
        self.runs.append(summary.facts)
        rows = {(row.allocator, row.workload_hash): row for row in summary.rows if row.samples}
        followed = []
        for track in self._tracks:
            for name, wanted in track.rows.items():
                row = rows.get((wanted.allocator, wanted.workload_hash))
                if row and row.status is not Status.SKIPPED:
                    (value,) = row.values().get(track.metric, [None])
                    point = Point(summary.facts, value)
                    self.points.setdefault(track.suite, {}).setdefault(name, []).append(point)
                    followed.append(row)
        if (reference := usual_reference(followed)) != 1:
            self.reference = reference

    def driver_changes(self) -> list[Facts]:
        installed = (facts for facts in self.runs if not facts.user_mode_only)
        return [new for old, new in pairwise(installed) if old.driver != new.driver]

    def level(self, point: Point) -> float:
        return point.value.at(self.reference) if point.value else float("nan")

    def origin(self, points: list[Point]) -> float:
        """What a line is divided by, so that a step of 20% shows whatever the figures' range."""
        working = [point for point in points if point.value and point.value.value]
        first = ([point for point in working if not run_marks(point.facts)] or working)[:FIRST_RUNS]
        alike = [point for point in first if point.facts.driver == first[0].facts.driver]
        return median(map(self.level, alike)) if alike else 1


def history(
    title: str, panels: Sequence[tuple[str, Track, Timeline]], palette: Palette
) -> Chart | None:
    panels = [each for each in panels if len(_runs_on(*each[1:])) > 1]
    if not panels:
        return None
    headings = ["panel", "allocator", "driver", "from", "to", "runs", "median", "marks"]
    table = Table(headings, [], (5, 6))
    with plots.drawing(len(panels), min(len(panels), 3 if len(panels) > 4 else 2), 2.5) as made:
        for panel, (name, track, timeline) in zip(made.panels, panels, strict=True):
            panel.set_title(plots.label(name), pad=14)
            _nights(made, panel, track, timeline, palette)
            for line, points in timeline.points[track.suite].items():
                table.lines += [[name, line, *cells] for cells in _spells(track, timeline, points)]
    return Chart(
        title,
        "Each line is an allocator's time over that of its first runs, at one CPU speed, so a step "
        "up at a dashed line is a slowdown that came with that driver; hollow markers are from "
        "quick, disturbed, incomplete, short or user-mode runs.",
        made.svg,
        table,
    )


def _runs_on(track: Track, timeline: Timeline) -> set[str]:
    return {p.facts.id for line in timeline.points.get(track.suite, {}).values() for p in line}


def _nights(
    made: plots.Drawing, panel: Axes, track: Track, timeline: Timeline, palette: Palette
) -> None:
    levels, across = [], panel.get_xaxis_transform()
    for name, points in timeline.points[track.suite].items():
        allocator = track.rows[name].allocator
        look = palette[allocator]
        made.explain(allocator, look)
        origin = timeline.origin(points)
        for doubtful in (False, True):
            if chosen := [p for p in points if bool(run_marks(p.facts)) == doubtful]:
                values = [timeline.level(point) / origin for point in chosen]
                levels += values
                every = 1 if doubtful else max(1, len(chosen) // 8)
                pen = plots.pen(look, doubtful)
                pen.update(ls="" if doubtful else "-", ms=4)
                panel.plot([p.day for p in chosen], values, lw=1, markevery=every, **pen)
        if failed := [point.day for point in points if point.value is None]:
            panel.plot(failed, [0.03] * len(failed), "x", color=look.colour, transform=across)
            made.explain("failed", handle=Line2D([], [], c=plots.GREY, marker="x", ls=""))
    days = [point.day for points in timeline.points[track.suite].values() for point in points]
    for facts in timeline.driver_changes():
        if min(days) <= (day := Point(facts, None).day) <= max(days):
            panel.axvline(day, color=plots.GREY, lw=1, ls="--")
            panel.text(
                day, 1.01, plots.label(facts.driver_label), transform=across, ha="center", size=7.5
            )
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    plots.log_axis(panel.yaxis, "ratio", levels, f"{labels.title(track.metric)} ÷ first")


def _spells(track: Track, timeline: Timeline, points: list[Point]) -> list[list[str]]:
    """A line for the runs on each driver, and apart from it one for each kind of marked run."""

    def kind(point: Point) -> tuple[str, list[str]]:
        return point.facts.driver_label, run_marks(point.facts) + ["failed"] * (not point.value)

    lines = []
    for (driver, marks), group in groupby(sorted(points, key=kind), kind):
        spell = list(group)
        middle = (
            units.figure(median(map(timeline.level, spell)), track.unit) if spell[0].value else ""
        )
        days = (point.facts.started[:10] for point in (spell[0], spell[-1]))
        lines.append([driver, *days, str(len(spell)), middle, ", ".join(marks)])
    return sorted(lines, key=lambda line: line[1])


def side_by_side(
    tracks: Sequence[Track], hosts: Mapping[str, Timeline], palette: Palette
) -> Chart | None:
    """Draws each host's latest unmarked figure, or its latest if it has none."""
    tracks = [t for t in tracks if sum(t.suite in each.points for each in hosts.values()) > 1]
    if not tracks:
        return None
    headings = ["case", "host", "GPU", "driver", "day", "allocator", "figure", "marks"]
    table, columns = Table(headings, [], (6,)), min(3, len(tracks))
    names = [f"{host} ({timeline.runs[-1].gpu or 'no GPU'})" for host, timeline in hosts.items()]
    with plots.drawing(len(tracks), columns, 1 + 0.22 * len(hosts)) as made:
        for index, (panel, track) in enumerate(zip(made.panels, tracks, strict=True)):
            values = []
            for y, (host, timeline) in enumerate(hosts.items()):
                for name, points in timeline.points.get(track.suite, {}).items():
                    facts, value = ([p for p in points if not run_marks(p.facts)] or points)[-1]
                    allocator, marks = track.rows[name].allocator, run_marks(facts)
                    look, figure = palette[allocator], "failed"
                    if value:
                        panel.plot(value.value, y, **plots.pen(look, hollow=bool(marks)))
                        values.append(value.value)
                        figure = units.figure(value.value, track.unit, track.metric)
                    else:
                        panel.plot(
                            0.02, y, "x", c=look.colour, transform=panel.get_yaxis_transform()
                        )
                    made.explain(allocator, look)
                    about = (host, facts.gpu or "none", facts.driver_label, facts.started[:10])
                    table.lines.append([track.title, *about, name, figure, ", ".join(marks)])
            panel.set_title(plots.label(track.title, 36))
            plots.name_rows(panel, names, index % columns == 0)
            plots.log_axis(panel.xaxis, track.unit, values, labels.title(track.metric))
    return Chart(
        "The same work on each host",
        "Hosts with the same GPU should line up; a hollow marker is from a quick, disturbed, short "
        "or user-mode run, × failed, and an empty line means that the host hasn't run this work.",
        made.svg,
        table,
    )
