"""Waits until a user's server is ready."""

import re
import socket
import time
import urllib.request
from http.client import HTTPException
from urllib.parse import urlsplit

from allocbench.errors import Refusal
from allocbench.launch.kept import Kept

_POLL_SECONDS, _ANSWER_SECONDS = 0.02, 2
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # the server is on this host


def _answers(address: str) -> bool:
    try:
        if (parts := urlsplit(address)).scheme == "tcp":
            socket.create_connection((parts.hostname, parts.port or 0), _ANSWER_SECONDS).close()
        else:
            _DIRECT.open(address, timeout=_ANSWER_SECONDS).close()
    except (OSError, HTTPException):
        return False
    return True


def check_not_yet(ready: re.Pattern[str] | str | None) -> None:
    """The load would measure whichever server has the address."""
    if isinstance(ready, str) and _answers(ready):
        raise Refusal(
            f"{ready} answers before the server has started; stop what is listening there"
        )


def wait(server: Kept, ready: re.Pattern[str] | str, deadline: float) -> bool:
    """Returns False if the server has ended, or the deadline on the monotonic clock has passed."""
    while not server.has_ended(_POLL_SECONDS) and time.monotonic() < deadline:
        if _answers(ready) if isinstance(ready, str) else ready.search(server.text):
            return True
    return False
