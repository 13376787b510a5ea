"""`allocbench accept`."""

from typing import Annotated

from typer import Argument

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS


def accept(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id or file, HOST or HOST@DRIVER.")],
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Make a run the start of its host's baseline for `nightly`."""
    from allocbench.nightly import upkeep
    from allocbench.results import labels
    from allocbench.store.opening import open_history
    from allocbench.text import terminal

    upkeep.accept(entry := upkeep.named_for_baseline(open_history(results), run))
    terminal.say(f"The baseline now starts at {labels.describe(entry.facts)}.")
