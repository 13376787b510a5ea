"""What a page is made of, and the one place where text becomes HTML."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from allocbench.text.document import Code, Heading, Table
from allocbench.text.plain import printable

SIGNATURE = '<meta name="generator" content="allocbench">'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@dataclass
class Notice:
    """A line that stands out."""

    text: str
    tone: str = "caveat"
    """Or a verdict, or "absent" for what takes the place of a chart."""


@dataclass
class Link:
    text: str
    target: str


@dataclass
class Folded:
    """Shown on a click."""

    title: str
    parts: Sequence[Part]


@dataclass
class Chart:
    title: str
    reading: str
    """One sentence on how to read it."""
    svg: str
    table: Table


@dataclass
class Pick:
    """The allocator to take for one kind of work."""

    work: str
    case: str
    anchor: str
    allocator: str
    colour: str
    metric: str
    figure: str
    gain: str
    memory: str
    marks: list[str]
    beside_gain: str = ""


@dataclass
class Picks:
    lines: list[Pick]


Part = Heading | Table | Code | Notice | Link | Folded | Chart | Picks | str


@dataclass
class Section:
    anchor: str
    title: str
    parts: list[Part] = field(default_factory=list)


def absent(what: str, command: str) -> Notice:
    return Notice(f"No figures for {what}. To get them: `{command}`", "absent")


def _text(text: object) -> str:
    return html.escape(printable(text))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _table(table: Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        starts = (f"<{tag} class=n>" if i in table.right else f"<{tag}>" for i in range(len(cells)))
        return "<tr>" + "".join(a + _text(b) for a, b in zip(starts, cells, strict=True))

    body = "\n".join(line("td", cells) for cells in table.lines)
    return f"<div class=wide><table><thead>{line('th', table.headings)}<tbody>{body}</table></div>"


def _pick(pick: Pick) -> str:
    marks = "".join(f" <span class=mark>{_text(mark)}</span>" for mark in pick.marks)
    return (
        f'<tr><td><a href="#{_text(pick.anchor)}">{_text(pick.work)}</a> '
        f"<small>{_text(pick.case)}</small>"
        f'<td><i class=swatch style="background:{_text(pick.colour)}"></i>'
        f"<b>{_text(pick.allocator)}</b>{marks}"
        f"<td><small>{_text(pick.metric)}</small> {_text(pick.figure)}"
        f"<td>{_text(pick.gain)}<div><small>{_text(pick.beside_gain)}</small></div>"
        f"<td>{_text(pick.memory)}"
    )


def _part(part: Part) -> str:
    match part:
        case Heading():
            return f"<h3>{_text(part.text)}</h3>"
        case Table():
            return _table(part)
        case Code():
            lines = "\n".join(map(_text, part.text.splitlines()))
            return f"<pre class=wide>{lines}</pre>"
        case Notice():
            return f'<p class="notice {_text(part.tone)}">{_prose(part.text)}</p>'
        case Link():
            return f'<p><a href="{_text(part.target)}">{_text(part.text)}</a></p>'
        case Folded():
            return f"<details><summary>{_text(part.title)}</summary>{_parts(part.parts)}</details>"
        case Chart():
            return (
                f"<figure><figcaption><h3>{_text(part.title)}</h3>{_prose(part.reading)}"
                f"</figcaption><div class=wide>{part.svg}</div>"
                f"{_part(Folded('Table', [part.table]))}</figure>"
            )
        case Picks():
            return (
                "<div class=wide><table class=picks><thead><tr><th>Work<th>Fastest<th>Takes"
                f"<th>By how much<th>Peak memory<tbody>{''.join(map(_pick, part.lines))}"
                "</table></div>"
            )
    return f"<p>{_prose(part)}</p>"


def _parts(parts: Sequence[Part]) -> str:
    return "\n".join(map(_part, parts))


def render(title: str, opening: Sequence[Part], sections: Sequence[Section]) -> str:
    """Renders a whole page, which runs no script and may load nothing."""
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    links = " ".join(f'<a href="#{_text(s.anchor)}">{_text(s.anchor)}</a>' for s in sections)
    body = "\n".join(
        f'<section id="{_text(s.anchor)}"><h2>{_text(s.title)}</h2>{_parts(s.parts)}</section>'
        for s in sections
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">{SIGNATURE}
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{_text(title)}</title><style>{style}</style></head>
<body><nav><b>allocbench</b> {links}</nav>
<main><header><h1>{_text(title)}</h1>{_parts(opening)}</header>
{body}</main></body></html>
"""
