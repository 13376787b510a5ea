"""Mends the data of asv's published site, where asv takes runs for the commits of one project."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from asv.graph import Graph

from allocbench.store.run import Facts
from allocbench.text.units import count

RUNS_PAGE = "runs.html"
"""Where the site's links to a run lead. Its anchors are the runs' short ids."""

Series = Mapping[str, str]
"""A host, its GPU and a kind of run, by asv's parameters."""
Points = list[tuple[int, list[float | None] | None]]
"""For each run's number, a figure for each allocator and case."""


def finish(site: Path, runs: Sequence[Facts], lead_host: str | None) -> None:
    """Each view opens on the lead host, and shows no blank row and no mean over hosts."""
    index = _read(site / "index.json")

    def preference(series: Series) -> tuple[bool, bool]:
        return series["machine"] != lead_host, series["runs"] != "sound"

    everything = sorted(index["graph_param_list"], key=preference)
    index["graph_param_list"] = everything
    for name, values in index["params"].items():  # the list opens on the first of each
        values.sort(key=lambda value, wanted=everything[0][name]: value != wanted)
    for series in everything:
        graphs = {name: _graph(site, series, name) for name in index["benchmarks"]}
        _list_latest(site / f"{Graph.get_file_path(series, 'summary')}.json", graphs)
        for name, points in graphs.items():
            if (trend := _trend(points)) and "tile" not in (benchmark := index["benchmarks"][name]):
                benchmark["tile"] = f"{series['machine']}, {count(len(trend), 'run')}"
                _write(site / f"{Graph.get_file_path({'summary': ''}, name)}.json", trend)
    numbers = {run_id: int(number) for number, run_id in index["revision_to_hash"].items()}
    latest_first = sorted(runs, key=lambda facts: -numbers[facts.id])
    index["tags"] = {facts.driver_label: numbers[facts.id] for facts in latest_first}
    _write(site / "index.json", index)
    feed = site / "regressions.xml"
    feed.write_bytes(re.sub(rf"({RUNS_PAGE}#\w{{8}})\w+".encode(), rb"\1", feed.read_bytes()))


def _graph(site: Path, series: Series, benchmark: str) -> Points:
    path = site / f"{Graph.get_file_path(series, benchmark)}.json"
    if not path.exists():
        _write(path, [])  # the graph's view asks for every series, and logs each that is missing
    points: Points = _read(path)
    return points


def _list_latest(path: Path, graphs: Mapping[str, Points]) -> None:
    """asv lists a fit to the last few runs. This gives the latest figure, as `show` prints it."""
    rows = []
    for row in _read(path) if path.exists() else ():
        figures = (each[row["idx"]] for _, each in reversed(graphs[row["name"]]) if each)
        if (latest := next((x for x in figures if x is not None), None)) is not None:
            rows.append(row | {"last_value": latest})
    _write(path, rows)


def _trend(points: Points) -> list[tuple[int, float]]:
    """For each run, the mean of its figures over their first ones. A run that lacks some of the
    allocators or cases then makes no step."""
    firsts: dict[int, float] = {}
    trend = []
    for number, figures in points:
        if found := {at: x for at, x in enumerate(figures or ()) if x is not None}:
            ratios = [x / firsts.setdefault(at, x) for at, x in found.items() if x > 0]
            trend.append((number, geometric_mean(ratios or [1])))
    return trend


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _write(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, separators=(",", ":")))
