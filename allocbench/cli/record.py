"""`allocbench record`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from allocbench.cli import options
from allocbench.errors import Refusal


def record(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The trace to write.")],
    command: options.Command = None,
    driver: options.OneDriver = None,
    wait: Annotated[
        str,
        Option(
            "--wait", metavar="TIME", help="How long to wait for what the command leaves running."
        ),
    ] = "5s",
    from_logs: Annotated[
        Path | None,
        Option("--from-logs", metavar="DIR", help="Make the trace from logs that had to be kept."),
    ] = None,
) -> None:
    """Record an unmodified CUDA program's allocations, and exit as it does.

    Example: allocbench record -o service.trace -- python service.py
    """
    from allocbench.launch import recording

    if bool(command) == bool(from_logs):
        raise Refusal("name either the program, after --, or a folder with --from-logs")
    if from_logs:
        recording.write_trace(from_logs, output)
    else:
        seconds = options.parse_duration(wait, "--wait")
        raise typer.Exit(recording.record(command or (), output, driver, seconds))
