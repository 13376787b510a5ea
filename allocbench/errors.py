"""Exit codes, and the errors that the command line turns into one line and exit code 2."""

from enum import IntEnum

from allocators.errors import SpecError


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    INCONCLUSIVE = 3


class Refusal(Exception):
    """Bad usage, bad input or an unusable GPU. The message is one line that names the cause."""


EXPECTED = (Refusal, SpecError)
