"""Text and tables that are written once, and shown in the terminal or as Markdown."""

import re
from dataclasses import dataclass

from allocbench.text import terminal
from allocbench.text.plain import printable


@dataclass
class Heading:
    text: str
    style: str = "bold"


@dataclass
class Table:
    headings: list[str]
    lines: list[list[str]]
    right: tuple[int, ...] = ()
    """The columns that hold numbers."""


@dataclass
class Code:
    """Lines to paste, shown as they are."""

    text: str
    language: str


Document = list[Heading | Table | Code | str]


def show(document: Document) -> None:
    for index, part in enumerate(document):
        if isinstance(part, Heading):
            if index:
                terminal.say()
            terminal.say(part.text, part.style)
        elif isinstance(part, Table):
            terminal.print_table(part.headings, part.lines, part.right)
        elif isinstance(part, Code):
            for text in ("", *part.text.splitlines(), ""):
                terminal.say(text)
        else:
            terminal.say(part)


def _plain(text: str) -> str:
    """Escapes text, so that nothing in it can start a link, a tag, emphasis, a list or a cell."""
    escaped = re.sub(
        r"([\\`*\[\]<>|~&#$]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.|@)", r"\\\1", printable(text)
    )
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", escaped.strip())


def markdown(document: Document) -> str:
    blocks = []
    for index, part in enumerate(document):
        if isinstance(part, Heading):
            blocks.append(f"{'###' if index else '##'} {_plain(part.text)}")
        elif isinstance(part, Table):
            rule = ["---:" if i in part.right else "---" for i in range(len(part.headings))]
            cells = [[*map(_plain, line)] for line in (part.headings, *part.lines)]
            blocks.append("\n".join(f"| {' | '.join(x)} |" for x in (cells[0], rule, *cells[1:])))
        elif isinstance(part, Code):
            blocks.append(f"```{part.language}\n{part.text.rstrip()}\n```")
        else:
            blocks.append(_plain(part))
    return "\n\n".join(blocks) + "\n"
