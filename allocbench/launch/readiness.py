"""Waits until a user's server is ready."""

import re
import socket
import time
import urllib.request
from http.client import HTTPException
from urllib.error import URLError
from urllib.parse import urlsplit

from allocbench.errors import Refusal
from allocbench.launch.kept import Kept
from allocbench.launch.program import ending

_POLL_SECONDS, _ANSWER_SECONDS = 0.02, 2
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # the server is on this host


def _why_silent(address: str) -> str | None:
    try:
        if (parts := urlsplit(address)).scheme == "tcp":
            socket.create_connection((parts.hostname, parts.port or 0), _ANSWER_SECONDS).close()
        else:
            _DIRECT.open(address, timeout=_ANSWER_SECONDS).close()
    except (OSError, HTTPException, UnicodeError) as error:
        return ending(str(error.reason if type(error) is URLError else error)) or "no answer"
    return None


def check_not_yet(ready: re.Pattern[str] | str | None) -> None:
    """The load would measure whichever server has the address."""
    if isinstance(ready, str) and not _why_silent(ready):
        raise Refusal(
            f"{ready} answers before the server has started; stop what is listening there"
        )


def wait(server: Kept, ready: re.Pattern[str] | str, deadline: float) -> str | None:
    """Says why it is not ready, if it ends or the deadline on the monotonic clock passes first."""
    cause: str | None = "there was no time to look"
    while not server.has_ended(_POLL_SECONDS) and time.monotonic() < deadline:
        if isinstance(ready, str):
            cause = _why_silent(ready)
        else:
            cause = None if ready.search(server.text) else "--ready matches nothing"
        if not cause:
            break
    return cause
