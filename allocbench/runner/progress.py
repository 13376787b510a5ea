"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from allocbench.runner.schedule import Step
from allocbench.text import messages
from allocbench.text.plain import printable
from allocbench.text.terminal import console, tell

_LOG_EVERY = 10


def _time_left(step: Step) -> str:
    if step.seconds_left is None:
        return "estimating the time left"
    minutes, seconds = divmod(round(step.seconds_left), 60)
    return f"about {minutes}:{seconds:02} left"


@contextmanager
def progress(log_seconds: float = math.inf) -> Iterator[Callable[[Step], None]]:
    """A log gets every tenth sample, and any that comes `log_seconds` after the last one logged."""
    screen = console(stderr=True)
    columns = (
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # It is redrawn between samples only, so that no thread of ours runs beside one.
    hidden = not (screen.is_terminal and messages.are_shown())
    bar = Progress(*columns, console=screen, transient=True, auto_refresh=False, disable=hidden)
    task = bar.add_task("starting", total=None)
    logged = [time.monotonic()]

    def watch(step: Step) -> None:
        text = printable(f"{_time_left(step)}; round {step.round + 1}: {step.what}")
        bar.update(task, description=text, completed=step.done, total=step.total, refresh=True)
        if hidden and (step.done % _LOG_EVERY == 1 or time.monotonic() - logged[0] > log_seconds):
            logged[0] = time.monotonic()
            tell(f"sample {step.done + 1} of {step.total}, {text}")

    if hidden:
        yield watch
    else:
        with bar:
            yield watch
