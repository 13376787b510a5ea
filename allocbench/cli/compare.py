"""`allocbench compare`."""

import sys
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS
from allocbench.errors import Refusal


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
    from allocbench.store.opening import open_history
    from allocbench.text import document
    from allocbench.verdict import comparing, documents
    from allocbench.verdict.comparison import of_fleet

    options.at_most_one(json=json, markdown=markdown)
    rule, history = options.parse_rule(margin, limit, system_limit), open_history(results)
    if comparing.is_driver_version(old) and comparing.is_driver_version(new):
        made, left_out = comparing.compare_fleet(history, old, new, hosts or "*", rule)
        data = partial(documents.fleet_json, made, left_out)
        text = partial(documents.fleet_document, made, left_out, everything)
    elif hosts is not None:
        raise Refusal("--hosts goes with two drivers' versions, as in `compare 570 580`")
    else:
        made, left_out = [comparing.compare_named(history, old, new, rule)], {}
        data = partial(documents.as_json, made[0])
        text = partial(documents.document, made[0], everything)
    if json:
        options.print_json(data())
    elif markdown:
        sys.stdout.write(document.markdown(text()))
    else:
        document.show(text())
    raise typer.Exit(of_fleet(made, left_out).exit_code)
