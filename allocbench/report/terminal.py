"""The console, and tables in which every cell is plain text."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from allocbench.report.units import printable

_PIPED_WIDTH = 200


def console(stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    width = _PIPED_WIDTH if piped else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: object = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(Text(printable(text), style), soft_wrap=True)


def tell(message: object) -> None:
    """A message, as opposed to a result."""
    say(message, stderr=True)


def print_table(headings: list[str], lines: list[list[str]], right: tuple[int, ...]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(
            Text(printable(heading)), justify="right" if index in right else "left", overflow="fold"
        )
    for line in lines:
        table.add_row(*(Text(printable(cell)) for cell in line))
    console().print(table)
