"""History by night, and hosts side by side. Both are drawn from summaries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple, Self

from matplotlib import dates
from matplotlib.axes import Axes

from allocbench.report import plots
from allocbench.report.blocks import Chart
from allocbench.report.palette import GREY, Look, Palette
from allocbench.report.suite_results import SuiteResults, marked, row_marks, run_marks
from allocbench.results import labels
from allocbench.results.figures import usual_speed
from allocbench.results.run_tables import contender
from allocbench.store.run import Facts, Row, Run, Status, Value
from allocbench.text import units
from allocbench.text.document import Table

FIRST_RUNS = 5
MOST_HOST_PANELS = 12
_LEAST_DAYS = 4
_LABEL_SHARE = 0.05  # of a panel's width, for a driver's name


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
    speed: float
    """The CPU speed that was usual in its run."""

    @property
    def figure(self) -> float:
        """As `show` prints it."""
        return self.value.at(self.speed) if self.value else float("nan")


class Timeline:
    """One host's figures on the tracks. It takes summaries oldest first, and keeps none of them."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        self._tracks = tracks
        self.points: dict[str, dict[str, list[Point]]] = {}
        """By suite and contender."""
        self.runs: list[Facts] = []

    def add(self, summary: Run) -> None:
        self.runs.append(summary.facts)
        rows = {(row.allocator, row.workload_hash): row for row in summary.rows if row.samples}
        speed = usual_speed(summary)
        for track in self._tracks:
            for name, wanted in track.rows.items():
                row = rows.get((wanted.allocator, wanted.workload_hash))
                if row and row.status is not Status.SKIPPED:
                    (value,) = row.values().get(track.metric, [None])
                    point = Point(summary.facts, value, speed)
                    self.points.setdefault(track.suite, {}).setdefault(name, []).append(point)


def _standing_for(points: list[Point]) -> Point:
    """The latest with no marks, or else the latest."""
    return ([point for point in points if not run_marks(point.facts)] or points)[-1]


def _relative(points: list[Point]) -> list[float]:
    """Each time at one CPU speed, over that of the first runs, so that a step of 20% shows whatever
    the figures' range."""
    levels = [point.value.at(points[-1].speed) if point.value else math.nan for point in points]
    working = [(point.facts, x) for point, x in zip(points, levels, strict=True) if x > 0]
    first = ([each for each in working if not run_marks(each[0])] or working)[:FIRST_RUNS]
    alike = [level for facts, level in first if facts.driver == first[0][0].driver]
    return [level / (median(alike) if alike else 1) for level in levels]


def history(
    title: str, panels: Sequence[tuple[str, Track, Timeline]], palette: Palette
) -> Chart | None:
    panels = [each for each in panels if len(_runs_on(*each[1:])) > 1]
    if not panels:
        return None
    headings = [
        "panel",
        "allocator",
        "driver",
        "from",
        "to",
        "runs",
        "latest",
        "÷ the first runs, at equal CPU",
        "marks",
    ]
    table, lines = Table(headings, [], (5, 6, 7)), 0
    with plots.drawing([2.8] * len(panels)) as made:
        for panel, (name, track, timeline) in zip(made.panels, panels, strict=True):
            plots.entitle(panel, f"{name}: {labels.title(track.metric)}")
            runs = _runs_on(track, timeline)
            places = _time_axis(panel, runs)
            _nights(made, panel, track, timeline, places, palette)
            lines += _mark_drivers(panel, runs, places)
            for line, points in timeline.points[track.suite].items():
                table.lines += [[name, line, *cells] for cells in _spells(track, points)]
    reading = "Each line is an allocator's time over that of its first runs, at one CPU speed."
    if lines:
        reading += " A dashed line marks a change of driver, so a step up there came with it."
    if any(line[-1] for line in table.lines):
        reading += " Hollow markers are from quick, disturbed, incomplete or user-mode runs."
    return Chart(title, reading, made.svg, table)


def _runs_on(track: Track, timeline: Timeline) -> list[Facts]:
    ids = {p.facts.id for line in timeline.points.get(track.suite, {}).values() for p in line}
    return [facts for facts in timeline.runs if facts.id in ids]


def _day(facts: Facts) -> float:
    return float(dates.date2num(datetime.fromisoformat(facts.started)))


def _is_brief(runs: list[Facts]) -> bool:
    """Whether dates would not tell the runs apart. Interleaved ones start within a second."""
    return _day(runs[-1]) - _day(runs[0]) < _LEAST_DAYS


def _time_axis(panel: Axes, runs: list[Facts]) -> dict[str, float]:
    """Returns each run's place: its date or, over a short time, its turn."""
    if not _is_brief(runs):
        locator = dates.AutoDateLocator(minticks=2, maxticks=5)
        panel.xaxis.set_major_locator(locator)
        formats = ["%Y", "%b %Y", "%-d %b", *["%-d %b %H:%M"] * 3]
        panel.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(
                locator, formats=formats, zero_formats=formats, show_offset=False
            )
        )
        return {facts.id: _day(facts) for facts in runs}
    turns = range(0, len(runs), math.ceil(len(runs) / 4))
    starts = (datetime.fromisoformat(runs[turn].started) for turn in turns)
    panel.set_xticks(turns, [f"{each:%-d %b\n%H:%M}" for each in starts])
    panel.set(xlim=(-0.5, len(runs) - 0.5), xlabel="runs in turn, and their start in UTC")
    return {facts.id: turn for turn, facts in enumerate(runs)}


def _mark_drivers(panel: Axes, runs: list[Facts], places: dict[str, float]) -> int:
    """Draws a line before the first run on each driver, and returns their number. Over a long time,
    a night's trial of a user-mode driver is no change."""
    shown = [facts for facts in runs if _is_brief(runs) or not facts.user_mode_only]
    changes = [(a, b) for a, b in pairwise(shown) if a.driver_label != b.driver_label]
    room, named = _LABEL_SHARE * (max(places.values()) - min(places.values())), math.inf
    for old, new in reversed(changes):
        panel.axvline(x := (places[old.id] + places[new.id]) / 2, color=GREY, lw=1, ls="--")
        if named - x > room:
            named, across = x, panel.get_xaxis_transform()
            name = plots.label(new.driver or "none", 16)
            panel.text(x, 0.99, name, transform=across, rotation=90, ha="right", va="top", size=9)
    return len(changes)


def _nights(
    made: plots.Drawing,
    panel: Axes,
    track: Track,
    timeline: Timeline,
    places: dict[str, float],
    palette: Palette,
) -> None:
    levels, across = [], panel.get_xaxis_transform()
    for name, points in timeline.points[track.suite].items():
        look = palette[track.rows[name].allocator]
        made.explain(look.allocator, look)
        levels += (values := _relative(points))
        for doubtful in (False, True):
            pairs = zip(points, values, strict=True)
            if chosen := [
                (places[p.facts.id], y) for p, y in pairs if bool(run_marks(p.facts)) == doubtful
            ]:
                every = 1 if doubtful else max(1, len(chosen) // 8)
                pen = plots.pen(look, doubtful)
                pen.update(ls="" if doubtful else "-", ms=4)
                panel.plot(*zip(*chosen, strict=True), lw=1, markevery=every, **pen)
        if failed := [places[point.facts.id] for point in points if point.value is None]:
            panel.plot(failed, [0.03] * len(failed), "x", transform=across, **plots.stroke(look))
            made.explain("failed", Look(GREY, "x"))
    plots.log_axis(panel.yaxis, "ratio", levels, "÷ the first runs")


def _spells(track: Track, points: list[Point]) -> list[list[str]]:
    """A line for the runs on each driver, and apart from it one for each kind of marked run."""
    spells: dict[tuple[str, str], list[tuple[Point, float]]] = {}
    for point, ratio in zip(points, _relative(points), strict=True):
        marks = ", ".join(run_marks(point.facts) + ["failed"] * (not point.value))
        spells.setdefault((point.facts.driver_label, marks), []).append((point, ratio))
    lines = []
    for (driver, marks), spell in spells.items():
        (first, _), (last, ratio), figures = spell[0], spell[-1], ["", ""]
        if last.value:
            figures = [units.figure(last.figure, track.unit), f"{units.digits(ratio)}×"]
        days = (point.facts.started[:10] for point in (first, last))
        lines.append([driver, *days, str(len(spell)), *figures, marks])
    return lines


def side_by_side(
    tracks: Sequence[Track], hosts: Mapping[str, Timeline], palette: Palette
) -> Chart | None:
    """Draws each host's latest unmarked figure, or its latest if it has none."""
    tracks = [t for t in tracks if sum(t.suite in each.points for each in hosts.values()) > 1]
    if not tracks:
        return None
    headings = ["case", "host", "GPU", "driver", "day", "allocator", "figure", "marks"]
    table = Table(headings, [], (6,))
    names = [f"{host} ({timeline.runs[-1].gpu or 'no GPU'})" for host, timeline in hosts.items()]
    with plots.drawing([plots.rows_inches(names)] * len(tracks)) as made:
        for panel, track in zip(made.panels, tracks, strict=True):
            values = []
            for y, (host, timeline) in enumerate(hosts.items()):
                for name, points in timeline.points.get(track.suite, {}).items():
                    facts, value, _ = point = _standing_for(points)
                    allocator, marks = track.rows[name].allocator, run_marks(facts)
                    look, figure = palette[allocator], "failed"
                    if value:
                        panel.plot(point.figure, y, **plots.pen(look, hollow=bool(marks)))
                        values.append(point.figure)
                        figure = units.figure(point.figure, track.unit, track.metric)
                    else:
                        panel.plot(
                            0.02, y, "x", c=look.colour, transform=panel.get_yaxis_transform()
                        )
                    made.explain(allocator, look)
                    about = (host, facts.gpu or "none", facts.driver_label, facts.started[:10])
                    table.lines.append([track.title, *about, name, figure, ", ".join(marks)])
            plots.entitle(panel, track.title)
            plots.name_rows(panel, names)
            plots.log_axis(panel.xaxis, track.unit, values, labels.title(track.metric))
    return Chart(
        "The same work on each host",
        "Each host is at its own run's CPU speed. A hollow marker is from a quick, disturbed or "
        "user-mode run, × failed, and an empty line means that the host hasn't run this work.",
        made.svg,
        table,
    )
