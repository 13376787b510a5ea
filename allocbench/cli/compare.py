"""`allocbench compare`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS


def compare(
    old: Annotated[
        str,
        Argument(metavar="OLD", help="A run, HOST@DRIVER, or a driver's version for the fleet."),
    ],
    new: Annotated[str, Argument(metavar="NEW", help="The same, for the side that is on trial.")],
    hosts: Annotated[
        str | None, Option("--hosts", metavar="GLOB", help="The part of the fleet to compare.")
    ] = None,
    require_hosts: Annotated[
        str | None,
        Option("--require-hosts", metavar="PERCENT", help="The share of them that a pass needs."),
    ] = None,
    without: Annotated[
        list[str] | None,
        Option("--without", metavar="NAME", help="Leaves out a suite, an allocator or a metric."),
    ] = None,
    margin: options.Margin = options.DEFAULT_MARGIN,
    limit: options.Limit = options.DEFAULT_LIMIT,
    system_limit: options.SystemLimit = options.DEFAULT_SYSTEM_LIMIT,
    json: options.Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    junit: Annotated[bool, Option("--junit", help="Print JUnit XML.")] = False,
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write the verdict as one page.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="List every host and metric.")] = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Give the verdict: exit 0 for pass, 1 for fail and 3 for inconclusive."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads would keep a fleet's work on one core
    from allocbench import api
    from allocbench.text import document

    options.at_most_one(json=json, markdown=markdown, junit=junit)
    rule = options.parse_rule(margin, limit, system_limit)
    found = api.compare(
        old,
        new,
        hosts=hosts,
        require_hosts=None
        if require_hosts is None
        else options.share(require_hosts, "--require-hosts"),
        without=without or (),
        html=html,
        margin=rule.margin,
        limit=rule.limit,
        system_limit=rule.system_limit,
        results=results,
    )
    if json:
        options.print_json(found.to_dict())
    elif junit:
        sys.stdout.write(found.to_junit())
    elif markdown:
        sys.stdout.write(document.markdown(found.document(everything)))
    else:
        document.show(found.document(everything))
    raise typer.Exit(found.verdict.exit_code)
