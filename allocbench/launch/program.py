"""A user's program as `trial` and the suite `program` take it, and how its output is read."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from allocators.settings import unknown
from allocbench.errors import Refusal
from allocbench.text.plain import printable

_OURS = ("seconds", "peak_bytes")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SHORTEST_SECRET = 6
_TAIL_LINES, _TAIL_CHARS = 3, 300


class Unreadable(Exception):
    """The output lacks what a pattern looks for."""


@dataclass(frozen=True)
class OutputMetric:
    name: str
    pattern: re.Pattern[str]
    higher_is_better: bool

    def read(self, output: str) -> float:
        """Returns the number in the last match: its group, or else the whole of it."""
        if not (found := self.pattern.findall(output)):
            raise Unreadable(f"--metric {self.name} matches nothing in the output")
        text = found[-1].strip()
        try:
            if math.isfinite(
                value := float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
            ):
                return value
        except ValueError:
            pass
        raise Unreadable(f"--metric {self.name} captures {ending(text)!r}, which is not a number")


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

    def read(self, output: str) -> tuple[dict[str, float], str | None]:
        """Returns the metrics, and all that `same` captures. Raises Unreadable."""
        figures = {each.name: each.read(output) for each in self.metrics}
        for each in self.metrics:
            needs_ratio = each is self.metrics[0] or each.higher_is_better
            if figures[each.name] < 0 or (needs_ratio and not figures[each.name]):
                raise Unreadable(
                    f"--metric {each.name} is {figures[each.name]:g}, and only figures above zero "
                    "can be compared"
                )
        if not self.same:
            return figures, None
        found = (" ".join(each.groups("") or [each[0]]) for each in self.same.finditer(output))
        if not (captured := "\n".join(found)).strip():
            raise Unreadable("--same matches nothing in the output")
        return figures, captured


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
        if address.hostname and (address.port or address.scheme != "tcp"):
            return text
    except ValueError:
        pass
    raise Refusal(f"--ready {text!r} is not an address, such as http://localhost:8000/health")


def ending(output: str) -> str:
    """Returns the last lines as one, with each value from our environment replaced by its name."""
    secrets = {value: name for name, value in os.environ.items() if len(value) >= _SHORTEST_SECRET}
    text = output[-(1 << 16) :]
    for value in sorted(secrets, key=len, reverse=True):
        text = text.replace(value, f"${secrets[value]}")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return printable(" | ".join(lines[-_TAIL_LINES:])[-_TAIL_CHARS:])
