"""A table for each suite of a run, and what has no figures and why."""

from allocators import Memory
from allocbench.results import call_paths, labels
from allocbench.results.figures import estimate
from allocbench.results.ranking import BASELINE, Ranking, Standing
from allocbench.results.statistics import Estimate
from allocbench.store.levels import process_count
from allocbench.store.run import Params, Row, Run, Status, SuiteInfo, case_label
from allocbench.text import document, units


def on_host(row: Row) -> bool:
    return Memory(row.memory or "device").on_host


def call_marks(row: Row) -> list[str]:
    return ["via Python"] if call_paths.is_python(row) else []


def common_params(run: Run, suite: str) -> Params:
    """Those that all of a suite's measured rows share."""
    first, *others = [row.params for row in run.rows if row.suite == suite and row.samples] or [{}]
    return {k: v for k, v in first.items() if all(each.get(k) == v for each in others)}


def choices(row: Row, info: SuiteInfo) -> list[str]:
    """Names whatever is the user's to choose in a row, besides its allocator."""
    own = ((key, value) for key, value in row.params.items() if key in info.ranked_across)
    return [value if isinstance(value, str) else f"{key} {value}" for key, value in own]


def contender(row: Row, info: SuiteInfo) -> str:
    return ", ".join([row.allocator, *choices(row, info)])


def interval(row: Row, found: Estimate, unit: str) -> str:
    """One process gives none."""
    return units.interval(*found, unit) if process_count(row.samples) > 1 else ""


def suite_tables(run: Run, ranked: list[Ranking]) -> list[document.Table]:
    """Of one suite's rankings: a table for each metric that they are ranked by."""
    info, common = run.suites[ranked[0].suite], common_params(run, ranked[0].suite)
    groups: dict[str, list[Ranking]] = {}
    for ranking in ranked:
        groups.setdefault(ranking.shown, []).append(ranking)
    return [_table(info, metric, group, common) for metric, group in groups.items()]


def _table(info: SuiteInfo, metric: str, group: list[Ranking], common: Params) -> document.Table:
    standings = [standing for ranking in group for standing in ranking.standings]
    present = {name for standing in standings for name in standing.row.values()}
    wanted = dict.fromkeys((labels.with_weights(metric), *info.ranked_by[:1], *info.columns))
    columns = [name for name in wanted if name in present and name not in (metric, f"1/{metric}")]
    lines = [
        [
            _case(info, ranking, group, common) if position == 0 else "",
            *_cells(info, ranking, columns, standing),
        ]
        for ranking in group
        for position, standing in enumerate(ranking.standings)
    ]
    baseline = next((each.baseline.allocator for each in group if each.baseline), BASELINE)
    headings = ["case", "#", "allocator", labels.title(metric), "interval", f"÷ {baseline}"]
    short = {labels.with_weights(metric): "with weights"}
    headings += [*(short.get(name) or labels.title(name) for name in columns), "notes"]
    used = [index for index in range(len(headings)) if any(line[index] for line in lines)]
    right = (place for place, index in enumerate(used) if index not in (0, 2, len(headings) - 1))
    first, *others = ([line[index] for index in used] for line in (headings, *lines))
    return document.Table(first, others, tuple(right))


def _case(info: SuiteInfo, ranking: Ranking, group: list[Ranking], common: Params) -> str:
    params = ranking.standings[0].row.params
    elsewhere = {*common, *info.ranked_across}
    label = case_label({key: value for key, value in params.items() if key not in elsewhere})
    apart = ranking.host_only and any(o.case == ranking.case and not o.host_only for o in group)
    return f"{label} host only".strip() if apart else label


def _cells(info: SuiteInfo, ranking: Ranking, columns: list[str], standing: Standing) -> list[str]:
    row, metric, ratio = standing.row, ranking.shown, ranking.ratio(standing)
    ranked = estimate(row, metric, ranking.speed)
    assert ranked is not None

    def cell(name: str) -> str:
        if not (found := estimate(row, name, ranking.speed)):
            return ""
        text = units.figure(found.value, info.metrics[name].unit, name)
        return f"{text} host" if name == "peak_bytes" and on_host(row) else text

    notes = [standing.gap, *call_marks(row)]
    notes += [units.count(len(row.samples), "round")] if row.rounds else []
    notes += [str(row.notes.get(key, "")) for key in ("remark", "memory")]
    return [
        str(standing.place),
        contender(row, info),
        cell(metric),
        interval(row, ranked, info.metrics[metric].unit),
        f"{units.digits(ratio)}×" if ratio else "",
        *map(cell, columns),
        ", ".join(filter(None, notes)),
    ]


def missing(run: Run) -> document.Document:
    """The rows that have no figures, and why."""
    groups: dict[tuple[Status, str, str], list[Row]] = {}
    for row in run.rows:
        status, reason = row.outcome
        if status is not Status.OK:
            groups.setdefault((status, row.suite, str(reason)), []).append(row)
    lines: document.Document = []
    for (status, suite, reason), rows in groups.items():
        allocators = ", ".join(dict.fromkeys(row.allocator for row in rows))
        cases = list(dict.fromkeys(row.case for row in rows if row.case))
        where = f" ({cases[0] if len(cases) == 1 else f'{len(cases)} cases'})" if cases else ""
        lines.append(f"{status}: {suite}{where} with {allocators}: {reason}")
    return [document.Heading("No figures"), *lines] if lines else []
