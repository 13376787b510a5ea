"""A run in the terminal: a table for each suite, then what has no figures and why."""

from itertools import groupby

from allocators import Memory
from allocbench.analysis.ranking import BASELINE, Ranking, Standing, rankings
from allocbench.analysis.statistics import median_interval
from allocbench.report import document, units
from allocbench.report.terminal import add_row, console, say, table
from allocbench.store.run import Params, Row, Run, Status, SuiteInfo, case_label


def print_run(run: Run, everything: bool = False) -> None:
    facts = run.facts
    say(
        f"{units.describe(facts)}, {facts.profile}, {facts.rounds} round{'s' * (facts.rounds > 1)}",
        "bold",
    )
    for caveat in units.caveats(facts):
        say(caveat, "yellow")
    ranked, hidden = rankings(run), 0
    for suite, info in run.suites.items():
        of_suite = [ranking for ranking in ranked if ranking.suite == suite]
        shown = [ranking for ranking in of_suite if ranking.headline or everything] or of_suite
        hidden += len(of_suite) - len(shown)
        if shown:
            say()
            say(f"{suite}: {info.question}", "bold")
            common = _common_params([row for row in run.rows if row.suite == suite and row.samples])
            if common:
                say(case_label(common))
            shown.sort(key=lambda ranking: info.ranked_by.index(ranking.metric))
            for metric, group in groupby(shown, lambda ranking: ranking.metric):
                _print_table(info, metric, list(group), common)
    if absent := missing(run):
        say()
        document.show(absent)
    if ranked:
        say()
        say(
            "Figures are medians over processes, with a 95% interval (the range, under 6 rounds). "
            "Order and ratios allow for the CPU's changing speed.",
            "dim",
        )
        say(f"Memory: {run.environment.get('memory_source')}.", "dim")
    if hidden:
        say(f"{hidden} more cases: allocbench show {facts.id[:8]} --all", "dim")


def _common_params(rows: list[Row]) -> Params:
    return {k: v for k, v in rows[0].params.items() if all(row.params.get(k) == v for row in rows)}


def _print_table(info: SuiteInfo, metric: str, group: list[Ranking], common: Params) -> None:
    standings = [standing for ranking in group for standing in ranking.standings]
    present = {name for standing in standings for name in standing.row.values()}
    columns = [name for name in info.columns if name in present and name != metric]
    lines = [
        [
            _case(info, ranking, group, common) if position == 0 else "",
            *_cells(info, metric, columns, standing),
        ]
        for ranking in group
        for position, standing in enumerate(ranking.standings)
    ]
    headings = ["case", "#", "allocator", units.title(metric), "interval", f"÷ {BASELINE}"]
    headings += [*map(units.title, columns), "notes"]
    used = [index for index in range(len(headings)) if any(line[index] for line in lines)]
    left = [place for place, index in enumerate(used) if index in (0, 2, len(headings) - 1)]
    made = table((headings[index] for index in used), left)
    for line in lines:
        add_row(made, (line[index] for index in used))
    say()
    console().print(made)


def _case(info: SuiteInfo, ranking: Ranking, group: list[Ranking], common: Params) -> str:
    params = ranking.standings[0].row.params
    elsewhere = {*common, *info.ranked_across}
    label = case_label({key: value for key, value in params.items() if key not in elsewhere})
    apart = ranking.host_only and any(o.case == ranking.case and not o.host_only for o in group)
    return f"{label} host only".strip() if apart else label


def _cells(info: SuiteInfo, metric: str, columns: list[str], standing: Standing) -> list[str]:
    row = standing.row
    estimates = {
        name: median_interval([value.value for value in values])
        for name, values in row.values().items()
    }

    def cell(name: str) -> str:
        if name not in estimates:
            return ""
        text = units.figure(estimates[name].value, info.metrics[name].unit, name)
        return (
            f"{text} host"
            if name == "peak_bytes" and Memory(row.memory or "device").on_host
            else text
        )

    notes = [standing.gap, "via Python" if row.notes.get("call_path") == "python" else ""]
    notes += [str(row.notes.get(key, "")) for key in ("remark", "memory")]
    return [
        str(standing.place),
        ", ".join(
            [row.allocator, *(str(v) for k, v in row.params.items() if k in info.ranked_across)]
        ),
        cell(metric),
        units.interval(*estimates[metric], info.metrics[metric].unit),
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
