"""`allocbench record`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from allocbench.cli import options


def record(
    command: options.Command,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The trace to write.")],
    driver: options.OneDriver = None,
    wait: Annotated[
        str,
        Option(
            "--wait", metavar="TIME", help="How long to wait for what the command leaves running."
        ),
    ] = "5s",
    frames: Annotated[
        bool, Option("--frames", help="Keep the line of code behind each of PyTorch's blocks.")
    ] = False,
    from_logs: Annotated[
        bool, Option("--from-logs", help="COMMAND is a folder of logs that had to be kept.")
    ] = False,
) -> None:
    """Record an unmodified CUDA program's allocations, and exit as it does."""
    from allocbench.launch import recording

    if from_logs:
        recording.write_trace(Path(command[0]), output)
    else:
        seconds = options.parse_duration(wait, "--wait")
        raise typer.Exit(recording.record(command, output, driver, seconds, frames))
