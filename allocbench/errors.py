"""The one error that the command line turns into a message and exit code 2."""


class Refusal(Exception):
    """Bad usage, bad input or an unusable GPU. The message is one line that names the cause."""
