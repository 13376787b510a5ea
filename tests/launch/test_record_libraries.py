"""What test_record.py checks on imitations, on the libraries themselves."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

import pytest
from trace_samples import changes

from allocators.sizes import MiB
from allocbench.traces import read

pytestmark = pytest.mark.gpu

TAKES = {
    "torch": "take = lambda n: torch.empty(n, dtype=torch.uint8, device='cuda')",
    "cupy": "take = cupy.cuda.alloc",
    "rmm": "rmm.reinitialize(pool_allocator=True, initial_pool_size=64 << 20)\n"
    "take = lambda n: rmm.DeviceBuffer(size=n)",
}
SERVICE = """
first, second = take(2 << 20), take(4 << 20)
del first
third = take(6 << 20)
print(flush=True)
input()
"""


@pytest.mark.parametrize("library", TAKES)
def test_a_service_that_is_stopped_leaves_its_calls(cli, library):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    program = [sys.executable, "-c", f"import {library}\n{TAKES[library]}{SERVICE}"]
    line = [sys.executable, "-m", "allocbench", "record", "-o", "out.trace", "--", *program]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(line, cwd=cli.folder, start_new_session=True, **pipes) as process:
        try:
            process.stdout.readline()
            process.terminate()
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert changes(read(cli.folder / "out.trace")) == [2 * MiB, 4 * MiB, -2 * MiB, 6 * MiB]
