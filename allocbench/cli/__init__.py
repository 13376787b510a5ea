"""Arguments in, exit codes out. Commands import what they need when they run, so help is quick."""

import signal
import sys

import typer

from allocbench.cli import measuring, reading
from allocbench.cli.options import Exit

app = typer.Typer(
    help="Compares CUDA allocation strategies and drivers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (measuring.run, reading.show, measuring.doctor):
    app.command()(command)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="allocbench")
    except Exception as error:
        from allocators import SpecError
        from allocbench.errors import Refusal
        from allocbench.report.terminal import tell
        from allocbench.traces import TraceError

        if not isinstance(error, Refusal | SpecError | TraceError):
            # Python's own exit code for this is 1, which would read as a regression.
            sys.excepthook(type(error), error, error.__traceback__)
        else:
            tell(f"allocbench: {error}")
        sys.exit(Exit.REFUSED)
