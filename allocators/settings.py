"""The `name:key=value,...` syntax, and parsers for its values."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from allocators.errors import SpecError
from allocators.sizes import parse_size

Parser = Callable[[str], Any]
"""Turns text into a setting's value, or raises ValueError."""

UNLIMITED = (1 << 64) - 1
_MOST_LISTED = 20


def unknown(kind: str, name: str, choices: Iterable[str], where: str = "") -> SpecError:
    """An error that offers the nearest valid choice, or else lists them."""
    choices = list(dict.fromkeys(choices))
    if nearest := difflib.get_close_matches(name.lower(), choices, n=1):
        hint = f"did you mean {nearest[0]!r}?"
    elif choices:
        hint = f"choose from {', '.join(choices[:_MOST_LISTED])}"
        hint += f" and {len(choices) - _MOST_LISTED:,} more" * (len(choices) > _MOST_LISTED)
    else:
        hint = "there are none"
    return SpecError(f"unknown {kind} {name!r}{where}; {hint}")


def name_of(spec: str) -> str:
    return spec.partition(":")[0].strip()


def parse_settings(spec: str, parsers: Mapping[str, Parser]) -> dict[str, Any]:
    """The settings that a spec gives."""
    name, given = name_of(spec), spec.partition(":")[2]
    settings: dict[str, Any] = {}
    for item in given.split(",") if given.strip() else ():
        key, equals, text = (part.strip() for part in item.partition("="))
        if key not in parsers:
            raise unknown("setting", key, parsers, f" of {name}")
        if not equals:
            raise SpecError(f"setting {key!r} of {name} has no value; write {key}=VALUE")
        if key in settings:
            raise SpecError(f"setting {key!r} of {name} is given twice")
        try:
            settings[key] = parsers[key](text)
        except ValueError as error:
            raise SpecError(f"setting {key!r} of {name}: {error}") from None
    return settings


def size_or_max(text: str) -> int:
    return UNLIMITED if text.lower() == "max" else parse_size(text)


def positive_size(text: str) -> int:
    if nbytes := parse_size(text):
        return nbytes
    raise ValueError("the size must be at least 1 byte")


def one_of(*choices: str) -> Parser:
    def parse(text: str) -> str:
        if text not in choices:
            raise unknown("value", text, choices)
        return text

    return parse


def flag(text: str) -> bool:
    return one_of("true", "false", "1", "0")(text.lower()) in ("true", "1")


def whole(low: int, high: float = math.inf) -> Parser:
    def parse(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"{text!r} is not a whole number {span}")
        return int(text)

    return parse
