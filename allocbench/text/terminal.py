"""The console, and tables in which every cell is plain text."""

import sys

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from allocbench.text import messages, widths
from allocbench.text.plain import printable

_PIPED_WIDTH = 200


def console(stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    width = _PIPED_WIDTH if piped else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: object = "", style: str = "", wrap: bool = False) -> None:
    """`wrap` breaks a paragraph between words, unless the output is piped."""
    console().print(Text(printable(text), style), soft_wrap=not (wrap and sys.stdout.isatty()))


def tell(message: object) -> None:
    messages.LOG.info(str(message))


def print_table(headings: list[str], lines: list[list[str]], right: tuple[int, ...]) -> None:
    columns = [[*map(printable, column)] for column in zip(headings, *lines, strict=True)]
    out = console()
    for number, shown in enumerate(widths.fit(columns, right, out.width)):
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
        for index, width in shown.items():
            side: JustifyMethod = "right" if index in right else "left"
            table.add_column(Text(columns[index][0]), justify=side, overflow="fold", width=width)
        for line in zip(*(columns[index][1:] for index in shown), strict=True):
            table.add_row(*map(Text, line))
        if number:
            out.print()
        out.print(table)
