"""Exit codes, and the errors that the command line turns into one line and exit code 2."""

from collections.abc import Callable
from enum import IntEnum
from typing import TypeVar

from allocators.errors import SpecError

T = TypeVar("T")


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    INCONCLUSIVE = 3


class Refusal(Exception):
    """Bad usage, bad input or an unusable GPU. The message is one line that names the cause."""


EXPECTED = (Refusal, SpecError)


def parsed(option: str, value: object, parse: Callable[[str], T]) -> T:
    """Reads an option's value, and names the option if that fails."""
    try:
        return parse(str(value))
    except ValueError as error:
        raise Refusal(f"--{option}: {error}") from None
