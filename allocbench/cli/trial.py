"""`allocbench trial`."""

import time
from typing import Annotated

import typer
from typer import Option

from allocbench.cli import options
from allocbench.cli.program_options import ProgramOptions


def trial(
    command: options.Command,
    allocators: Annotated[
        list[str] | None,
        Option("--allocator", "-a", metavar="SPEC", help="Replaces the framework's candidates."),
    ] = None,
    *,
    given: ProgramOptions,
    goal: Annotated[
        str, Option("--goal", metavar="latency|memory|balanced", help="What to save.")
    ] = "latency",
    memory_limit: Annotated[
        str | None, Option("--memory-limit", metavar="SIZE", help="Rule out what takes more.")
    ] = None,
    budget: Annotated[
        str, Option("--budget", metavar="TIME", help="How long the whole may take.")
    ] = "5m",
    framework: Annotated[
        str | None, Option("--framework", metavar="NAME", help="By default, the one that it loads.")
    ] = None,
    timeout: Annotated[
        str | None, Option("--timeout", metavar="TIME", help="When one run counts as hung.")
    ] = None,
    devices: options.Devices = None,
    driver: options.OneDriver = None,
    allow_busy: options.AllowBusy = False,
    json: options.Json = False,
    html: options.AnswerPage = None,
    results: options.Results = options.DEFAULT_RESULTS,
) -> None:
    """Run your own program under each candidate allocator, and say which to deploy."""
    began = time.monotonic()
    from allocators.settings import one_of, positive_size
    from allocbench.advice.choosing import Goal
    from allocbench.advice.trial import documents, running
    from allocbench.errors import parsed
    from allocbench.frameworks.table import named
    from allocbench.launch.program import Program
    from allocbench.report import published
    from allocbench.report.blocks import SIGNATURE
    from allocbench.saving import write_whole
    from allocbench.text import document

    reading = (given.metrics or (), given.higher or (), given.same, given.ready, given.load)
    request = running.TrialRequest(
        Program.parse(command, *reading),
        allocators or (),
        given.tries or (),
        None if framework is None else named(framework),
        Goal(parsed("goal", goal, one_of(*(each.value for each in Goal)))),
        None if memory_limit is None else parsed("memory-limit", memory_limit, positive_size),
        options.parse_duration(budget, "--budget"),
        None if timeout is None else options.parse_duration(timeout, "--timeout"),
        options.parse_devices(devices),
        driver,
        allow_busy,
        results,
    )
    if html:
        published.check_page(html, SIGNATURE)
    answer = running.trial(request, began)
    if json:
        options.print_json(answer.to_dict())
    else:
        document.show(documents.document(answer))
    if html:
        write_whole(html, documents.page(answer).encode())
    raise typer.Exit(0 if answer.complete else 130)  # as a shell reports Ctrl-C
