"""`allocbench show`."""

import sys
from typing import Annotated

from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS


def show(
    run: Annotated[
        str | None,
        Argument(
            metavar="RUN", help="A run's id or file, HOST or HOST@DRIVER; by default the latest."
        ),
    ] = None,
    suites: Annotated[
        list[str] | None,
        Option("--suite", "-s", metavar="SUITE", help="Only this suite, with its table."),
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the stored runs instead.")] = False,
    json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    everything: Annotated[bool, Option("--all", help="The table of every case.")] = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Print a stored run: what to deploy for each kind of work, and then the figures."""
    from allocbench import api
    from allocbench.report import run_text
    from allocbench.results import export
    from allocbench.store.opening import open_history
    from allocbench.text import document

    options.at_most_one(json=json, csv=csv, list=listing)
    if listing:
        document.show([run_text.listing(open_history(results), run, suites or ())])
        return
    stored = api.load(results, run)
    chosen = run_text.only(stored.latest, suites or ())
    if json:
        whole = stored.to_dict()
        kept = [each for each in whole["results"] if not suites or each["suite"] in suites]
        options.print_json(whole | {"results": kept})
    elif csv:
        sys.stdout.write(export.as_csv(chosen))
    else:
        run_text.print_run(stored.latest, everything, suites or ())
