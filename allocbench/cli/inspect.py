"""`allocbench inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from allocbench.cli import options


def inspect(
    file: Annotated[Path, Argument(help="A model, a trace, a snapshot, a log or a table.")],
    json: options.Json = False,
) -> None:
    """Say what a file holds. Needs no GPU."""
    from allocbench.memory import inspection
    from allocbench.memory.summary import describe
    from allocbench.text import document
    from allocbench.traces import read

    found = describe(read(file))
    if json:
        options.print_json(found)
    else:
        document.show(inspection.document(str(file), found))
