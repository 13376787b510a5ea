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
    from allocbench import api
    from allocbench.memory import inspection
    from allocbench.text import document

    found = api.read_trace(file).to_dict()
    if json:
        options.print_json(found)
    else:
        document.show(inspection.document(str(file), found))
