"""Arguments in, exit codes out. Commands import what they need when they run, so help is quick."""

import gc
import signal
import sys
import traceback

import typer

from allocbench.cli import advising, measuring, nightly, reading, reporting, streams
from allocbench.errors import EXPECTED, Exit

_UsageError: type[Exception] = typer.BadParameter.__mro__[1]  # Typer has no public name for it

app = typer.Typer(
    help="Compares CUDA allocation strategies and drivers.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    measuring.run,
    reading.show,
    measuring.doctor,
    reading.inspect,
    advising.record,
    advising.recommend,
    reading.compare,
    reading.accept,
    reporting.report,
    nightly.nightly,
):
    app.command()(command)


def main() -> None:
    gc.set_threshold(1_000_000)  # reading a history makes many objects, and no cycles
    streams.guard()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "allocbench", standalone_mode=False))
    except (*EXPECTED, _UsageError) as error:
        from allocbench.report.terminal import tell

        tell(f"allocbench: {getattr(error, 'format_message', error.__str__)()}")
    except Exception:
        traceback.print_exc()
    finally:
        gc.freeze()  # spares the interpreter a last walk over them all
    sys.exit(Exit.REFUSED)  # Python's own 1 would read as a regression
