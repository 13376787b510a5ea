"""Messages, as opposed to results. They are logged, and only the commands show them."""

import logging
import sys

from allocbench.text.plain import printable

LOG = logging.getLogger("allocbench")


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


_HANDLER = _ToStandardError()


def show() -> None:
    """From now on, prints each message on standard error."""
    LOG.addHandler(_HANDLER)
    LOG.setLevel(logging.INFO)
    LOG.propagate = False


def are_shown() -> bool:
    return _HANDLER in LOG.handlers
