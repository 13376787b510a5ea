"""Runs in the terminal: the answer first, then the tables; and the list of stored runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from allocators.settings import unknown
from allocbench.report import answer, glossary
from allocbench.report.suite_results import SuiteResults, marked, run_marks
from allocbench.results import figures, labels, run_tables
from allocbench.store.history import History
from allocbench.store.run import Facts, Run, Status, case_label
from allocbench.text import document, units
from allocbench.text.document import Table
from allocbench.text.terminal import say

_MOST_SUITES_TABLED = 3  # as the quick profile has; the tables of more bury the answer


def only(run: Run, suites: Sequence[str]) -> Run:
    """The run with those suites' rows, or with all if none is named."""
    for name in suites:
        if name not in run.suites:
            raise unknown("suite", name, run.suites, f" in run {run.facts.id[:8]}")
    return replace(run, rows=[row for row in run.rows if not suites or row.suite in suites])


def print_run(run: Run, everything: bool = False, suites: Sequence[str] = ()) -> None:
    facts, rows = run.facts, only(run, suites).rows
    say(f"{labels.describe(facts)}, {facts.profile}, {labels.rounds(facts, rows)}", "bold")
    for caveat in labels.caveats(facts):
        say(caveat, "yellow")
    found = [SuiteResults(run, name) for name in answer.in_order({row.suite for row in rows})]
    found = [each for each in found if each.rankings]
    _print_answers(found)

    is_tabled = everything or bool(suites) or len(found) <= _MOST_SUITES_TABLED
    hidden = sum(_print_tables(each, everything) for each in found if is_tabled)
    listed = [row for row in rows if is_tabled or row.status is not Status.SKIPPED]
    if absent := run_tables.missing(replace(run, rows=listed)):
        say()
        document.show(absent)
    if found:
        say()
        say(figures.EXPLANATION + " Intervals are 95%." * is_tabled, "dim")
        say(f"Memory: {run.environment.get('memory_source')}.", "dim")
    command = f"allocbench show {facts.id[:8]}"
    if not is_tabled:
        if skipped := len(rows) - len(listed):
            say(f"{units.count(skipped, 'row')} skipped; the tables say why.", "dim")
        say(f"One suite's table: {command} -s {found[0].suite}. Every table: --all", "dim")
    elif hidden:
        say(f"{units.count(hidden, 'more case')}: {command} --all", "dim")


def _print_answers(found: list[SuiteResults]) -> None:
    answers = answer.answers(found)
    for each in answers:
        say()
        say(marked(f"{each.work} ({each.suite}): {each.headline}", each.marks), "bold")
        say(
            f"For {each.subject}. ".replace("….", "…") * bool(each.subject)
            + " ".join(each.sentences),
            wrap=True,
        )
        if each.line:
            say(f"  {each.line}", "cyan")
    meanings = {each.allocator: glossary.meaning(each.allocator) for each in answers}
    notes = [f"{name} is {meaning}." for name, meaning in meanings.items() if meaning]
    if notes := notes + answer.without_answer(found):
        say()
        say(" ".join(notes), "dim", wrap=True)


def _print_tables(results: SuiteResults, everything: bool) -> int:
    """Returns the number of cases that it left out."""
    shown = results.tabled(everything)
    say()
    say(f"{results.suite}: {results.info.question}", "bold")
    if results.common:
        say(case_label(results.common))
    for table in run_tables.suite_tables(results.run, shown):
        say()
        document.show([table])
    return max(0, len(results.rankings) - len(shown))


def listing(history: History, name: str | None = None, suites: Sequence[str] = ()) -> Table:
    """Lists the stored runs, oldest first: all, or those of the named run's host."""
    named = history.find(name)  # which refuses an empty folder
    entries = history.all_of_host(named.facts.host) if name else history.entries
    return table_of(
        entry.facts
        for entry in (history.at(name) if name and "@" in name else entries)
        if not suites or entry.load_summary().suites.keys() & suites
    )


def table_of(runs: Iterable[Facts]) -> Table:
    lines = [
        [
            *(facts.id[:8], labels.when(facts), facts.host, facts.gpu or "none"),
            *(facts.driver or "none", facts.profile, str(facts.rounds)),
            ", ".join(filter(None, [facts.side, *run_marks(facts)])),
        ]
        for facts in runs
    ]
    headings = ["run", "started, UTC", "host", "GPU", "driver", "profile", "rounds", "notes"]
    return Table(headings, lines, (6,))
