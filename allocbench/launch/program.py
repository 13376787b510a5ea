"""A user's program as `trial` and the suite `program` take it, and how its output is read."""

import math
import os
import re
import shlex
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from allocators.settings import unknown
from allocbench.errors import Refusal
from allocbench.text.plain import printable

_OURS = ("seconds", "peak_bytes")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_NUMBER = re.compile(r"(\d{1,3}(,\d{3})+(?!\d)|\d+(,\d+(?= ?[a-zµ]))?)(\.\d+)?([eE][-+]?\d+)?")
"""As programs print them. A decimal comma is told from a list by the unit that follows."""
_NUMBER_CHARS = 40
_UNIT = re.compile(r" ?([nuµμm]?s|m|min|[kKMGT]i?B?|B)\b")
_TIME = re.compile(r"(.*?) ?([nuµμm]?s)?", re.DOTALL)
_MILLISECONDS = {None: 1, "ns": 1e-6, "us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ms": 1, "s": 1e3}
_SHORTEST_SECRET = 6
_TAIL_LINES, _TAIL_CHARS = 3, 300


class Unreadable(Exception):
    """The output lacks what a pattern looks for."""


class Reading(NamedTuple):
    metrics: dict[str, float]
    units: dict[str, str]
    """What follows each metric's number, if that looks like a unit."""
    captured: str | None
    """All that `--same` captures."""


@dataclass(frozen=True)
class OutputMetric:
    name: str
    pattern: re.Pattern[str]
    higher_is_better: bool

    def read(self, output: str) -> tuple[float, str]:
        """Returns the number in the last match's group, or else in the whole of it, and the unit
        after that. A time that is captured with its unit is given in milliseconds."""
        if not (last := deque(self.pattern.finditer(output), 1)):
            raise Unreadable(f"--metric {self.name} matches nothing in the output")
        match = last[0]
        text = (match[self.pattern.groups] or "").strip()
        captures = f"--metric {self.name} captures {ending(text)!r}"
        number, unit = _TIME.fullmatch(text.rstrip(".,")).groups()  # type: ignore[union-attr]
        try:
            value = float(number.replace(",", "") if _GROUPED.fullmatch(number) else number)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise Unreadable(f"{captures}, which is not a number")
        if whole := _cut_number(match):
            raise Unreadable(
                f"{captures}, a part of {ending(whole)}; let the group take all of the number, or "
                "end it with the comma that parts two"
            )
        after = not unit and _UNIT.match(output, match.end(self.pattern.groups))
        return value * _MILLISECONDS[unit], after[1] if after else ""


def _cut_number(match: re.Match[str]) -> str | None:
    """Returns the number that the group has only a part of, unless the pattern means to part it."""
    (start, end), output = match.span(match.re.groups), match.string
    is_field = match.start() < start and output[start - 1] == ","
    first = start if is_field else max(0, start - _NUMBER_CHARS)
    for each in _NUMBER.finditer(output, first, end + _NUMBER_CHARS):
        if each.start() < start < each.end() or each.start() < end == match.end() < each.end():
            return each[0]
    return None


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    metrics: tuple[OutputMetric, ...] = ()
    same: re.Pattern[str] | None = None
    ready: re.Pattern[str] | str | None = None
    """A pattern in the server's output, or its address."""
    load: str | None = None
    """A command for the shell. The metrics and `same` then read its output."""

    @classmethod
    def parse(
        cls,
        command: Sequence[str],
        metrics: Sequence[str] = (),
        higher: Sequence[str] = (),
        same: str | None = None,
        ready: str | None = None,
        load: str | None = None,
    ) -> Self:
        """Takes the options as the user typed them."""
        if bool(ready) != bool(load):
            raise Refusal("--ready and --load go together: one finds the server, and one uses it")
        read = tuple(_metric(text, higher) for text in metrics)
        names = [each.name for each in read]
        if twice := [name for name in names if names.count(name) > 1]:
            raise Refusal(f"--metric {twice[0]} is given twice")
        if others := [name for name in higher if name not in names]:
            raise unknown("metric", others[0], names, " in --higher")
        pattern = None if same is None else _pattern(same, "--same")
        return cls(tuple(command), read, pattern, _readiness(ready) if ready else None, load)

    @property
    def text(self) -> str:
        return shlex.join(self.command)

    def read(self, output: str) -> Reading:
        """Raises Unreadable."""
        figures, units = dict[str, float](), dict[str, str]()
        for each in self.metrics:
            figures[each.name], units[each.name] = each.read(output)
            needs_ratio = each is self.metrics[0] or each.higher_is_better
            if figures[each.name] < 0 or (needs_ratio and not figures[each.name]):
                raise Unreadable(
                    f"--metric {each.name} is {figures[each.name]:g}, and only figures above zero "
                    "can be compared"
                )
        if not self.same:
            return Reading(figures, units, None)
        found = (" ".join(each.groups("") or [each[0]]) for each in self.same.finditer(output))
        if not (captured := "\n".join(found)).strip():
            raise Unreadable("--same matches nothing in the output")
        return Reading(figures, units, sys.intern(captured))  # it may be large, and each run has it


def _pattern(text: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise Refusal(f"{option} {text!r} is not a regular expression: {error}") from None


def _metric(text: str, higher: Sequence[str]) -> OutputMetric:
    name, _, pattern = text.partition("=")
    if not (re.fullmatch(r"\w[\w/.-]*", name := name.strip(), re.ASCII) and pattern):
        raise Refusal(f"--metric {text!r} must be NAME=REGEX, as in 'p99=p99: ([0-9.]+) ms'")
    if name in _OURS:
        raise Refusal(
            f"--metric {name} has the name of one that is always measured; choose another"
        )
    if (compiled := _pattern(pattern, f"--metric {name}:")).groups > 1:
        raise Refusal(
            f"--metric {name} has {compiled.groups} groups; write (?:...) for all but the number"
        )
    return OutputMetric(name, compiled, name in higher)


def _readiness(text: str) -> re.Pattern[str] | str:
    if not text.startswith(("http://", "https://", "tcp://")):
        return _pattern(text, "--ready")
    try:
        address = urlsplit(text)
        if text.isascii() and address.hostname and (address.port or address.scheme != "tcp"):
            return text
    except ValueError:
        pass
    raise Refusal(f"--ready {text!r} is not an address, such as http://localhost:8000/health")


def ending(output: str) -> str:
    """Returns the last lines as one, with each value from our environment replaced by its name."""
    secrets = {
        part: name
        for name, value in os.environ.items()
        for part in (value, *map(str.strip, value.splitlines()))
        if len(part) >= _SHORTEST_SECRET
    }
    text = output[-(1 << 16) :]
    for value in sorted(secrets, key=len, reverse=True):
        text = text.replace(value, f"${secrets[value]}")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return printable(" | ".join(lines[-_TAIL_LINES:])[-_TAIL_CHARS:])
