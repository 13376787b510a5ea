"""Commands that use the GPU."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS
from allocbench.errors import Refusal

if TYPE_CHECKING:
    from allocbench.runner.request import Request


def parse_request(context: typer.Context, usual_profile: str) -> Request:
    """From the options that `run` and `nightly` share."""
    from allocbench.runner.request import Request

    given = context.params
    return Request(
        profile=given["profile"] or usual_profile,
        suites=list(given["suites"] or ()),
        allocators=list(given["allocators"] or ()),
        extra_allocators=list(given["extra"] or ()),
        workload_path=given["workload"],
        devices=options.parse_devices(given["devices"]),
        drivers=list(given["drivers"] or ()),
        rounds=given["rounds"],
        timeout=given["timeout"],
        left_out=list(given["without"] or ()),
    )


def run(
    context: typer.Context,
    profile: options.Profile = None,
    suites: options.Suites = None,
    allocators: options.Allocators = None,
    extra: options.With = None,
    without: options.Without = None,
    workload: options.Workload = None,
    devices: options.Devices = None,
    drivers: options.Drivers = None,
    rounds: options.Rounds = None,
    timeout: options.Timeout = None,
    resume: options.Resume = False,
    host: options.HostName = None,
    allow_busy: options.AllowBusy = False,
    margin: options.Margin = options.DEFAULT_MARGIN,
    limit: options.Limit = options.DEFAULT_LIMIT,
    system_limit: options.SystemLimit = options.DEFAULT_SYSTEM_LIMIT,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Measure, record through asv, and print each suite's ranking.

    The profile is quick unless one is named, and `allocbench doctor` lists the suites and the
    allocators. With several drivers, end with the verdict on each against the first.
    """
    from allocbench.results import run_tables
    from allocbench.runner import resuming, running
    from allocbench.runner.measuring import RunOptions, default_host_name
    from allocbench.store.history import History
    from allocbench.text import document, terminal
    from allocbench.verdict import documents

    rule = options.parse_rule(margin, limit, system_limit)
    occasion = RunOptions(results, host or default_host_name(), allow_busy, resume=resume)
    if resume:
        if not (stopped := resuming.unfinished(History(results), occasion.host)):
            raise Refusal(f"{occasion.host} has no unfinished run in {results} to resume")
        rule = resuming.stored_rule(stopped[0].run, rule, options.typed(context))
    try:
        finished = running.run(parse_request(context, "quick"), occasion, rule)
    except KeyboardInterrupt:
        with suppress(Refusal):
            if resuming.unfinished(History(results), occasion.host):
                terminal.tell(
                    "Stopped. The samples so far are stored, and --resume takes the rest."
                )
        raise
    for each in finished.runs:
        run_tables.print_run(each)
        terminal.say()
    document.show(documents.verdicts(finished.comparisons, finished.runs))
    raise typer.Exit(finished.exit_code)
