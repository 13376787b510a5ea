"""What a page is made of, and the one place where text becomes HTML."""

from __future__ import annotations

import base64
import hashlib
import html
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from allocbench.report import palette
from allocbench.report.palette import Look
from allocbench.text.document import Code, Heading, Table
from allocbench.text.plain import printable

SIGNATURE = '<meta name="generator" content="allocbench">'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_COLUMNS_ON_A_PHONE = 3  # a wider table is stacked there


@dataclass
class Notice:
    """A line that stands out."""

    text: str
    tone: str = "caveat"
    """Or a verdict, or "absent" for what takes the place of a chart."""
    more: Sequence[str] = ()
    """Sentences that follow. With them, `text` is their heading."""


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
    """Its legend and its panels, from `plots.drawing`."""
    table: Table


@dataclass
class Card:
    """The answer for one kind of work."""

    work: Link
    subject: str
    headline: str
    look: Look | None
    meaning: str
    sentences: Sequence[str]
    line: str | None
    marks: Sequence[str]


@dataclass
class Cards:
    cards: Sequence[Card]


@dataclass
class Anchored:
    """A table in which a link can lead to each line, by that line's first cell."""

    table: Table


Part = Heading | Table | Code | Notice | Link | Folded | Chart | Cards | Anchored | str


@dataclass
class Section:
    anchor: str
    title: str
    parts: list[Part] = field(default_factory=list)


def absent(what: str, command: str) -> Notice:
    return Notice(f"No figures for {what}. To get them: `{command}`", "absent")


def escaped(text: object) -> str:
    return html.escape(printable(text))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped(text))


def _link(link: Link) -> str:
    return f'<a href="{escaped(link.target)}">{escaped(link.text)}</a>'


def key_entry(name: str, look: Look) -> str:
    """A name with its mark, as a legend has it."""
    owner = f' data-allocator="{escaped(look.allocator)}"' * bool(look.allocator)
    return f"<span{owner}>{_swatch(look)}{escaped(name)}</span>"


def _swatch(look: Look) -> str:
    return f'<i class=swatch style="color:{palette.themed(look.colour)}">{look.glyph}</i>'


def _table(table: Table, anchored: bool = False) -> str:
    """Each line names its case, as sorting parts it from the line above."""
    sides = [" class=n" * (index in table.right) for index in range(len(table.headings))]
    names = [*map(escaped, table.headings)]
    is_wide = len(names) > _MOST_COLUMNS_ON_A_PHONE
    starts = [
        f"<td{side}" + f' data-name="{name}"' * is_wide + ">"
        for side, name in zip(sides, names, strict=True)
    ]
    lines, case = [], ""
    for first, *others in table.lines:
        case = first or case * (names[0] == "case")
        cells = (a + escaped(b) for a, b in zip(starts, (case, *others), strict=True))
        lines.append("<tr" + f' id="{escaped(first)}"' * anchored + ">" + "".join(cells))
    head = "".join(f"<th{side}>{name}" for side, name in zip(sides, names, strict=True))
    return (
        f"<div class=wide><table{' class=stacks' * is_wide}><thead><tr>{head}"
        f"<tbody>{''.join(lines)}</table></div>"
    )


def _code(text: str, language: str = "shell") -> str:
    """A command may wrap. Wrapped Python would read as other code, so that scrolls."""
    return (
        f"<pre{' class=wide' * (language != 'shell')}>"
        + "\n".join(map(escaped, text.splitlines()))
        + "</pre>"
    )


def _card(card: Card) -> str:
    marks = "".join(f" <span class=mark>{escaped(mark)}</span>" for mark in card.marks)
    text = re.sub(
        r"[\d.,]+ (?:[nµm]?s|[KMGT]iB|GB/s)\b",
        r"<span class=figure>\g<0></span>",
        escaped(" ".join(card.sentences)),
    )
    return (
        f"<article><div>{_link(card.work)} <small>{escaped(card.subject)}</small></div>"
        f"<div><h3>{_swatch(card.look) if card.look else ''}{escaped(card.headline)}{marks}</h3>"
        f"<small>{escaped(card.meaning)}</small>{_code(card.line) if card.line else ''}</div>"
        f"<p>{text}</p></article>"
    )


class _Writer:
    """Turns parts into HTML, and gives each chart an anchor of its own."""

    def __init__(self) -> None:
        self._anchors = Counter[str]()

    def parts(self, parts: Sequence[Part], within: str = "chart") -> str:
        return "\n".join(self._part(part, within) for part in parts)

    def _part(self, part: Part, within: str) -> str:
        match part:
            case Heading():
                return f"<h3>{escaped(part.text)}</h3>"
            case Table():
                return _table(part)
            case Anchored():
                return _table(part.table, anchored=True)
            case Code():
                return _code(part.text, part.language)
            case Notice():
                text = f"<b>{_prose(part.text)}</b>" if part.more else _prose(part.text)
                text = " ".join([text, *map(_prose, part.more)])
                return f'<p class="notice {escaped(part.tone)}">{text}</p>'
            case Link():
                return f"<p>{_link(part)}</p>"
            case Folded():
                inside = self.parts(part.parts, within)
                return f"<details><summary>{escaped(part.title)}</summary>{inside}</details>"
            case Chart():
                return self._chart(part, within)
            case Cards():
                return f"<div class=cards>{''.join(map(_card, part.cards))}</div>"
        return f"<p>{_prose(part)}</p>"

    def _chart(self, chart: Chart, within: str) -> str:
        """The anchor leaves out the title's details, so that a link outlasts the next night."""
        name = re.split(r"[:,\[]", chart.title)[0]
        anchor = "-".join(re.findall(r"[a-z0-9_]+", f"{within} {name}".lower()))
        self._anchors[anchor] += 1
        anchor += f"-{self._anchors[anchor]}" * (self._anchors[anchor] > 1)
        return (
            f'<figure id="{anchor}"><figcaption><h3>{_link(Link(chart.title, f"#{anchor}"))}</h3>'
            f"{_prose(chart.reading)}</figcaption>{chart.svg}"
            f"{self._part(Folded('Table', [chart.table]), within)}</figure>"
        )


def _filter(allocators: Mapping[str, Look]) -> str:
    """Stays hidden unless the script runs."""
    boxes = "".join(
        f'<label><input type=checkbox checked value="{escaped(name)}">'
        f"{_swatch(look)}{escaped(name)}</label>"
        for name, look in allocators.items()
    )
    return (
        "<details id=filter hidden><summary>Filter allocators<span></span></summary><div>"
        f"<p><button value=all>All</button> <button value=none>None</button></p>{boxes}"
        "</div></details>"
    )


def _file(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def render(
    title: str,
    opening: Sequence[Part],
    sections: Sequence[Section],
    allocators: Mapping[str, Look] | None = None,
) -> str:
    """Renders a whole page, which may load nothing. With `allocators`, it has one script, with
    which the reader sorts tables and filters those. Without, it may run none."""
    style, policy, choices, script = _file("page.css"), _POLICY, "", ""
    if allocators is not None:
        digest = hashlib.sha256((code := _file("page.js")).encode()).digest()
        policy += f"; script-src 'sha256-{base64.b64encode(digest).decode()}'"
        choices, script = _filter(allocators), f"<script>{code}</script>"
    links = " ".join(_link(Link(each.anchor, f"#{each.anchor}")) for each in sections)
    writer = _Writer()
    header = writer.parts(opening)
    body = "\n".join(
        f'<section id="{escaped(each.anchor)}"><h2>{_prose(each.title)}</h2>'
        f"{writer.parts(each.parts, each.anchor)}</section>"
        for each in sections
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">{SIGNATURE}
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{escaped(title)}</title>
<style>{style}{palette.dark_theme()}</style></head>
<body><nav><b>allocbench</b><div>{links}</div>{choices}</nav>
<main><header><h1>{escaped(title)}</h1>{header}</header>
{body}</main>{script}</body></html>
"""
