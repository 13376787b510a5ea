"""`allocbench report`."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS

DEFAULT_OUT = Path("report")


def report(
    results: options.Results = DEFAULT_RESULTS,
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where to write.")] = DEFAULT_OUT,
    run: Annotated[
        str | None,
        Option("--run", metavar="RUN", help="Lead with this run, HOST or HOST@DRIVER."),
    ] = None,
    example: Annotated[
        bool, Option("--example", help="Show the recorded runs that ship with allocbench.")
    ] = False,
    no_asv: Annotated[bool, Option("--no-asv", help="Write only the page.")] = False,
    serve: Annotated[bool, Option("--serve", help="Then serve both, to this host only.")] = False,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="For --serve; 0 for any.")
    ] = 8000,
) -> None:
    """Write index.html, one self-contained page, with asv's site beside it."""
    from allocbench.report import server
    from allocbench.report.building import build_report
    from allocbench.store.opening import example_results
    from allocbench.text import terminal

    options.at_most_one(example=example, results=results != DEFAULT_RESULTS)
    with ExitStack() as stack:
        listening = stack.enter_context(server.listen(out, port)) if serve else None
        source = stack.enter_context(example_results()) if example else results
        terminal.say(build_report(source, out, run, with_site=not no_asv))
        if listening:
            terminal.say(f"http://{server.LOOPBACK}:{listening.server_port}/")
            terminal.tell("Serving until Ctrl-C.")
            with suppress(KeyboardInterrupt):
                listening.serve_forever()
