"""A run in the terminal: a table for each suite, then what has no figures and why."""

from itertools import groupby

from allocators import Memory
from allocbench.results import call_paths, labels
from allocbench.results.ranking import BASELINE, Ranking, Standing, rankings
from allocbench.results.statistics import Estimate, median_interval
from allocbench.store.run import Params, Row, Run, Status, SuiteInfo, case_label
from allocbench.text import document, units
from allocbench.text.terminal import say


def print_run(run: Run, everything: bool = False) -> None:
    facts = run.facts
    say(
        f"{labels.describe(facts)}, {facts.profile}, {labels.rounds(facts)}",
        "bold",
    )
    for caveat in labels.caveats(facts):
        say(caveat, "yellow")
    ranked, hidden = rankings(run), 0
    for suite, info in run.suites.items():
        of_suite = [ranking for ranking in ranked if ranking.suite == suite]
        shown = [ranking for ranking in of_suite if ranking.headline or everything] or of_suite
        hidden += len(of_suite) - len(shown)
        if shown:
            say()
            say(f"{suite}: {info.question}", "bold")
            if common := common_params(run, suite):
                say(case_label(common))
            for table in suite_tables(run, shown):
                say()
                document.show([table])
    if absent := missing(run):
        say()
        document.show(absent)
    if ranked:
        say()
        say(
            f"Figures are medians over processes, with a {labels.INTERVAL}. "
            "Order and ratios allow for the CPU's changing speed.",
            "dim",
        )
        say(f"Memory: {run.environment.get('memory_source')}.", "dim")
    if hidden:
        say(f"{units.count(hidden, 'more case')}: allocbench show {facts.id[:8]} --all", "dim")


def estimate(row: Row, metric: str) -> Estimate | None:
    values = row.values().get(metric)
    return median_interval([value.value for value in values]) if values else None


def on_host(row: Row) -> bool:
    return Memory(row.memory or "device").on_host


def call_marks(row: Row) -> list[str]:
    return ["via Python"] if call_paths.is_python(row) else []


def common_params(run: Run, suite: str) -> Params:
    """Those that all of a suite's measured rows share."""
    first, *others = [row.params for row in run.rows if row.suite == suite and row.samples] or [{}]
    return {k: v for k, v in first.items() if all(each.get(k) == v for each in others)}


def contender(row: Row, info: SuiteInfo) -> str:
    """The allocator, with whatever else is the user's to choose."""
    chosen = (str(value) for key, value in row.params.items() if key in info.ranked_across)
    return ", ".join([row.allocator, *chosen])


def suite_tables(run: Run, ranked: list[Ranking]) -> list[document.Table]:
    """Of one suite's rankings: a table for each metric that they are ranked by."""
    info, common = run.suites[ranked[0].suite], common_params(run, ranked[0].suite)
    ordered = sorted(ranked, key=lambda ranking: info.ranked_by.index(ranking.metric))
    groups = groupby(ordered, lambda ranking: ranking.metric)
    return [_table(info, metric, list(group), common) for metric, group in groups]


def _table(info: SuiteInfo, metric: str, group: list[Ranking], common: Params) -> document.Table:
    standings = [standing for ranking in group for standing in ranking.standings]
    present = {name for standing in standings for name in standing.row.values()}
    wanted = dict.fromkeys((labels.with_weights(metric), *info.columns))
    columns = [name for name in wanted if name in present and name != metric]
    lines = [
        [
            _case(info, ranking, group, common) if position == 0 else "",
            *_cells(info, metric, columns, standing),
        ]
        for ranking in group
        for position, standing in enumerate(ranking.standings)
    ]
    headings = ["case", "#", "allocator", labels.title(metric), "interval", f"÷ {BASELINE}"]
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


def _cells(info: SuiteInfo, metric: str, columns: list[str], standing: Standing) -> list[str]:
    row, ranked = standing.row, estimate(standing.row, metric)
    assert ranked is not None

    def cell(name: str) -> str:
        if not (found := estimate(row, name)):
            return ""
        text = units.figure(found.value, info.metrics[name].unit, name)
        return f"{text} host" if name == "peak_bytes" and on_host(row) else text

    notes = [standing.gap, *call_marks(row)]
    notes += [str(row.notes.get(key, "")) for key in ("remark", "memory")]
    return [
        str(standing.place),
        contender(row, info),
        cell(metric),
        units.interval(*ranked, info.metrics[metric].unit),
        f"{units.digits(standing.ratio)}×" if standing.ratio else "",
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
