"""Commands that read what is stored. They import no CUDA package."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS
from allocbench.errors import Refusal


def show(
    run: Annotated[
        str | None, Argument(help="A run's id or file, HOST or HOST@DRIVER; by default the latest.")
    ] = None,
    json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    everything: Annotated[
        bool, Option("--all", help="Every case, not only the headlines.")
    ] = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Print a stored run."""
    from allocbench.report import export, run_tables
    from allocbench.workflows.stored import load, open_history, skipping_damage

    options.at_most_one(json=json, csv=csv)
    history = open_history(results)
    stored = skipping_damage(history, lambda: load(history.find(run)))
    if json:
        options.print_json(export.as_json(stored))
    elif csv:
        sys.stdout.write(export.as_csv(stored))
    else:
        run_tables.print_run(stored, everything)


def compare(
    old: Annotated[str, Argument(help="A run, HOST@DRIVER, or a driver's version for the fleet.")],
    new: Annotated[str, Argument(help="The same, for the side that is on trial.")],
    hosts: Annotated[
        str | None, Option("--hosts", metavar="GLOB", help="The part of the fleet to compare.")
    ] = None,
    margin: options.Margin = options.DEFAULT_MARGIN,
    limit: options.Limit = options.DEFAULT_LIMIT,
    system_limit: options.SystemLimit = options.DEFAULT_SYSTEM_LIMIT,
    json: options.Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    everything: Annotated[bool, Option("--all", help="List every metric.")] = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Give the verdict: exit 0 for pass, 1 for fail and 3 for inconclusive."""
    from allocbench.analysis.verdict import of_fleet
    from allocbench.report import comparisons, document
    from allocbench.workflows import comparing
    from allocbench.workflows.stored import open_history

    options.at_most_one(json=json, markdown=markdown)
    rule, history = options.parse_rule(margin, limit, system_limit), open_history(results)
    if comparing.is_driver_version(old) and comparing.is_driver_version(new):
        made, left_out = comparing.compare_fleet(history, old, new, hosts or "*", rule)
        data = partial(comparisons.fleet_json, made, left_out)
        text = partial(comparisons.fleet_document, made, left_out, everything)
    elif hosts is not None:
        raise Refusal("--hosts goes with two drivers' versions, as in `compare 570 580`")
    else:
        made, left_out = [comparing.compare_named(history, old, new, rule)], {}
        data = partial(comparisons.as_json, made[0])
        text = partial(comparisons.document, made[0], everything)
    if json:
        options.print_json(data())
    elif markdown:
        sys.stdout.write(document.markdown(text()))
    else:
        document.show(text())
    raise typer.Exit(of_fleet(made, left_out).exit_code)


def accept(
    run: Annotated[str, Argument(help="A run's id or file, HOST or HOST@DRIVER.")],
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Make a run the start of its host's baseline for `nightly`."""
    from allocbench.report import terminal, units
    from allocbench.workflows import upkeep
    from allocbench.workflows.stored import open_history

    upkeep.accept(entry := upkeep.named_for_baseline(open_history(results), run))
    terminal.say(f"The baseline now starts at {units.describe(entry.facts)}.")


def inspect(
    file: Annotated[Path, Argument(help="A model, a trace, a snapshot, a log or a table.")],
    json: options.Json = False,
) -> None:
    """Say what a file holds. Needs no GPU."""
    from allocbench.report import document, inspection
    from allocbench.traces import read
    from allocbench.traces.describe import describe

    found = describe(read(file))
    if json:
        options.print_json(found)
    else:
        document.show(inspection.document(str(file), found))
