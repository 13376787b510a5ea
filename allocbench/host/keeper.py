"""Keeps the driver open between samples, in a process that makes no context.

Otherwise the kernel driver sets the GPU up for each worker and takes it down again.
"""

import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PROGRAM = """
import ctypes, sys
ctypes.CDLL(None).prctl(1, 9)  # dies with the harness, even inside the driver
ctypes.CDLL(sys.argv[1]).cuInit(0)
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def kept_open(library: str, seconds: float) -> Iterator[None]:
    """It ends with the harness, whose pipe it reads. If it fails, samples only start slower."""
    with subprocess.Popen(
        [sys.executable, "-ISc", _PROGRAM, library],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            select.select(list(filter(None, [process.stdout])), [], [], seconds)
            yield
        finally:
            process.kill()
