"""Runs a framework's snippet for `exec`, as if it stood below the program's own import."""

from __future__ import annotations

import atexit
import base64
import os
import sys
from contextlib import suppress
from typing import Any

from . import logs

FRAMEWORK, _, _ENCODED = os.environ.get("ALLOCBENCH_SETUP", "").partition(":")


def run(module: Any) -> None:
    """The first line is an expression for the allocator in use, and the rest is the snippet."""
    try:
        in_use, _, code = base64.urlsafe_b64decode(_ENCODED).decode().partition("\n")
        exec(code, {"__name__": "allocbench_set_up"})
        ours = eval(in_use, {FRAMEWORK: module})
    except Exception as error:  # the program might catch it, and go on with its usual allocator
        _say(f"the allocator can't be set up in {sys.executable}: {error!r}")
        os._exit(2)
    _mark("set-up")

    @atexit.register
    def check() -> None:
        with suppress(Exception):
            if eval(in_use, {FRAMEWORK: module}) != ours:
                _say(f"the program replaced the allocator that was set up for {FRAMEWORK}")
                _mark("replaced")


def _say(text: str) -> None:
    print(f"allocbench (process {os.getpid()}): {text}", file=sys.stderr, flush=True)


def _mark(name: str) -> None:
    if logs.FOLDER:
        with suppress(OSError):
            logs.append(name, b"")
