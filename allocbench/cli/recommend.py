"""Commands that lead from a user's own program to a configuration."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS
from allocbench.errors import Exit, Refusal

T = TypeVar("T")


def recommend(
    files: Annotated[
        list[Path] | None,
        Argument(help="A trace, or models; by default, a model of 3,000 tensors."),
    ] = None,
    goal: Annotated[
        str, Option("--goal", metavar="latency|memory|balanced", help="What to save.")
    ] = "balanced",
    framework: Annotated[
        str | None,
        Option("--framework", metavar="torch|cupy|rmm|cuda", help="Rank only what it can deploy."),
    ] = None,
    memory_limit: Annotated[
        str | None, Option("--memory-limit", metavar="SIZE", help="Leave only this much free.")
    ] = None,
    rate: Annotated[
        int,
        Option(
            "--rate", metavar="N", min=0, max=100_000, help="Requests a second; 0 is back to back."
        ),
    ] = 1000,
    kernel_us: Annotated[
        int, Option("--kernel-us", metavar="N", min=1, max=10**6, help="A request's kernel time.")
    ] = 200,
    scale: Annotated[
        str, Option("--scale", metavar="SHARE", help="Shrink a trace's blocks to this share.")
    ] = "1",
    rounds: Annotated[
        int,
        Option("--rounds", metavar="N", min=2, max=1000, help="Fresh processes for the winner."),
    ] = 8,
    devices: options.Devices = None,
    driver: options.OneDriver = None,
    timeout: options.Timeout = None,
    allow_busy: options.AllowBusy = False,
    json: options.Json = False,
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write the answer as a page.")
    ] = None,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Search allocators and settings for a workload, and print a configuration to paste.

    With no GPU, answer from the runs in --results, or else from those that ship with allocbench.
    """
    from allocators.settings import one_of, positive_size
    from allocbench.advice import recommendation, recommending
    from allocbench.advice.choosing import Goal
    from allocbench.advice.question import Question
    from allocbench.report import published
    from allocbench.report.blocks import SIGNATURE
    from allocbench.runner.measuring import RunOptions, default_host_name
    from allocbench.store.run import Status
    from allocbench.store.saving import write_whole
    from allocbench.text import document
    from allocbench.traces.reshaping import scale_factor

    question = Question(
        tuple(files or ()),
        Goal(_parsed("--goal", goal, one_of(*(each.value for each in Goal)))),
        framework,
        None if memory_limit is None else _parsed("--memory-limit", memory_limit, positive_size),
        rate,
        kernel_us,
        _parsed("--scale", scale, scale_factor),
    )
    effort = recommending.SearchOptions(driver, options.parse_devices(devices), rounds, timeout)
    occasion = RunOptions(results, default_host_name(), allow_busy)
    if html:
        published.check_page(html, SIGNATURE)
    answer = recommending.recommend(question, occasion, effort, results == DEFAULT_RESULTS)
    if json:
        options.print_json(recommendation.as_json(answer))
    else:
        document.show(recommendation.document(answer))
    if html:
        from allocbench.advice.answer_page import page

        write_whole(html, page(answer).encode())
    faults = {Status.CRASHED, Status.WRONG_DATA} & {each.status for each in answer.ruled_out}
    raise typer.Exit(Exit.FAILED if faults and not answer.source.run else Exit.DONE)


def _parsed(option: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise Refusal(f"{option}: {error}") from None
