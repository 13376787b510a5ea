"""`allocbench record`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def record(
    command: Annotated[list[str], Argument(help="After --, such as: python service.py")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The trace to write.")],
) -> None:
    """Record an unedited PyTorch, CuPy or RMM program's allocations, and exit as it does."""
    from allocbench.launch import recording

    raise typer.Exit(recording.record(command, output))
