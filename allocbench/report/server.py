"""Serves a report on loopback, and nothing else that lies in its folder."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from allocbench.errors import Refusal
from allocbench.report.published import PAGE, SITE

LOOPBACK = "127.0.0.1"


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> Any:
        out, wanted = Path(self.directory), Path(self.translate_path(self.path))
        if wanted in (out, out / PAGE) or wanted.is_relative_to(out / SITE):
            return super().send_head()
        return self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def listen(out: Path, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer((LOOPBACK, port), partial(_Handler, directory=out.absolute()))
    except OSError as error:
        raise Refusal(f"can't serve on port {port}: {error.strerror}; use --port") from error
