"""`allocbench run`."""

import typer

from allocbench.cli import options
from allocbench.cli.measuring_options import MeasuringOptions


def run(context: typer.Context, given: MeasuringOptions) -> None:
    """Measure, record through asv, and print each suite's ranking.

    The profile is quick unless one is named, and `allocbench doctor` lists the suites and the
    allocators. With several drivers, end with the verdict on each against the first.
    """
    from allocbench.results import run_tables
    from allocbench.runner import running
    from allocbench.runner.measuring import RunOptions
    from allocbench.text import document, terminal
    from allocbench.verdict import documents

    where = RunOptions(given.results, given.host or "", given.allow_busy, resume=given.resume)
    rule = given.rule()
    finished = running.run_on_demand(given.request("quick"), where, rule, options.typed(context))
    for each in finished.runs:
        run_tables.print_run(each)
        terminal.say()
    document.show(documents.verdicts(finished.comparisons, finished.runs))
    raise typer.Exit(finished.exit_code)
