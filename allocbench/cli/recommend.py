"""`allocbench recommend`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS


def recommend(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE", help="A trace, or models; by default, a model of 3,000 tensors."),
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
    html: options.AnswerPage = None,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Search allocators and settings for a workload, and print a configuration to paste.

    With no GPU, answer from a run of that file in --results, or else from models of the allocators.
    """
    from allocbench import api
    from allocbench.advice import recommendation
    from allocbench.report import published
    from allocbench.report.blocks import SIGNATURE
    from allocbench.saving import write_whole
    from allocbench.text import document

    if html:
        published.check_page(html, SIGNATURE)
    answer = api.recommend(
        files or (),
        goal=goal,
        framework=framework,
        memory_limit=memory_limit,
        rate=rate,
        kernel_us=kernel_us,
        scale=scale,
        rounds=rounds,
        devices=options.parse_devices(devices),
        driver=driver,
        timeout=timeout,
        allow_busy=allow_busy,
        results=results,
    )
    if json:
        options.print_json(answer.to_dict())
    else:
        document.show(recommendation.document(answer))
    if html:
        from allocbench.advice.answer_page import page

        write_whole(html, page(answer).encode())
    raise typer.Exit(answer.exit_code)
