"""What test_record.py checks on imitations, on the libraries themselves."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from textwrap import dedent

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


def recorded(cli, library, program, expect=0, *options):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    command = [sys.executable, "-c", dedent(program)]
    cli("record", "-o", "out.trace", *options, "--", *command, expect=expect)
    return read(cli.folder / "out.trace")


def test_a_busy_pytorch_program_that_is_killed_loses_at_most_its_last_second(cli):
    program = """
        import os, time, torch
        x, times = torch.ones(8, device="cuda"), [time.time()]
        while times[-1] < times[0] + 4:
            x + 1, times.append(time.time())
        open("sure", "w").write(str(sum(each < times[-1] - 1.5 for each in times)))
        os.kill(os.getpid(), 9)
    """
    assert recorded(cli, "torch", program, 137).allocations >= int(
        (cli.folder / "sure").read_text()
    )


def test_cupys_failures_and_emptied_pool_are_kept(cli):
    program = """
        import contextlib, cupy
        cupy.cuda.alloc(8 << 20)
        cupy.get_default_memory_pool().free_all_blocks()
        kept = cupy.cuda.alloc(2 << 20)
        with contextlib.suppress(MemoryError):
            cupy.cuda.alloc(1 << 44)
    """
    trace = recorded(cli, "cupy", program)
    assert (trace.allocator, trace.reserved_bytes) == ("cupy-pool", 8 * MiB)
    assert (len(trace.trims), trace.failures["size"].tolist()) == (1, [1 << 44])


def test_ranks_can_be_forked_after_importing_rmm(cli):
    program = """
        import os, rmm
        for size in (2 << 20, 1 << 20):
            if not os.fork():
                kept = rmm.DeviceBuffer(size=size)
                os._exit(0)
        assert (os.wait()[1], os.wait()[1]) == (0, 0)
    """
    assert recorded(cli, "rmm", program).peaks == {0: 2 * MiB, 1: MiB}


def test_an_ordinary_pytorch_program_is_whole_and_can_name_its_code(cli):
    program = """
        import torch
        def step(x):
            return (x @ x).relu()
        x = torch.ones(512, 512, device="cuda", requires_grad=True)
        step(x).sum().backward()
    """
    trace = recorded(cli, "torch", program, 0, "--frames")
    assert (trace.warnings, trace.allocator) == ((), "torch")
    assert any("in step" in name for name in trace.site_names)
