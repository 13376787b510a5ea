"""Arguments in, exit codes out. Commands import what they need when they run, so help is quick."""

import gc
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from allocbench import __version__
from allocbench.cli import (
    accept,
    compare,
    doctor,
    exec,
    groups,
    help_pages,
    inspect,
    nightly,
    recommend,
    record,
    report,
    run,
    show,
    streams,
    trial,
)
from allocbench.errors import EXPECTED, Exit
from allocbench.text import messages

_UsageError: type[Exception] = typer.BadParameter.__mro__[1]  # Typer has no public name for it

app = typer.Typer(
    help="Compares CUDA allocation strategies and drivers.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    *(trial.trial, run.run, show.show, doctor.doctor, inspect.inspect, record.record, exec.exec),
    *(recommend.recommend, compare.compare, accept.accept, report.report, nightly.nightly),
)
for command in _COMMANDS:
    about = help_pages.COMMANDS[command.__name__]
    # What follows a program's name is that program's own.
    settings = {"allow_interspersed_args": command not in (record.record, exec.exec, trial.trial)}
    app.command(
        cls=help_pages.Command,
        short_help=about.summary,
        epilog=about.epilog,
        context_settings=settings,
    )(groups.expanded(command))


def _print_version(asked: bool) -> None:
    if asked:
        print("allocbench", __version__)
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


def main() -> None:
    gc.set_threshold(1_000_000)  # reading a history makes many objects, and no cycles
    streams.guard()
    messages.show()
    if signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:  # which a user's program inherits
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "allocbench", standalone_mode=False))
    except (*EXPECTED, _UsageError) as error:
        messages.LOG.error(f"allocbench: {getattr(error, 'format_message', error.__str__)()}")
    except Exception:
        traceback.print_exc()
    finally:
        gc.freeze()  # spares the interpreter a last walk over them all
    sys.exit(Exit.REFUSED)  # Python's own 1 would read as a regression
