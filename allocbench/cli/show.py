"""`allocbench show`."""

import sys
from typing import Annotated

from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS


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
    from allocbench import api
    from allocbench.results import export, run_tables

    options.at_most_one(json=json, csv=csv)
    stored = api.load(results, run)
    if json:
        options.print_json(stored.to_dict())
    elif csv:
        sys.stdout.write(export.as_csv(stored.latest))
    else:
        run_tables.print_run(stored.latest, everything)
