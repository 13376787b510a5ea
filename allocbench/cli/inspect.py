"""`allocbench inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from allocbench.cli import options


def inspect(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A model, a trace, a snapshot, a log or a table.")
    ],
    json: options.Json = False,
    html: Annotated[
        Path | None,
        Option("--html", metavar="FILE", help="Also draw the memory over time, as a page."),
    ] = None,
) -> None:
    """Say what a file holds, what allocators would hold for it, and why memory ran out.

    Needs no GPU.
    """
    from allocbench import api
    from allocbench.memory import inspection
    from allocbench.saving import write_whole
    from allocbench.text import document

    if html:
        from allocbench.report import blocks, memory_page, published

        published.check_page(html, blocks.SIGNATURE)
    trace = api.read_trace(file)
    found = trace.to_dict()
    if json:
        options.print_json(found)
    else:
        document.show(inspection.document(str(file), found))
    if html:
        write_whole(html, memory_page.page(str(file), trace, found).encode())
