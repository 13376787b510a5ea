"""Runs a command with our library and hooks inside it, and writes the trace however it ends."""

import json
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from allocators.sizes import format_size
from allocbench.errors import Refusal
from allocbench.launch import front_library, programs, supervision
from allocbench.saving import check_writable
from allocbench.text.messages import LOG
from allocbench.text.units import count

if TYPE_CHECKING:
    from allocbench.traces.recordings import Session

LINGER_SECONDS = 5


def record(
    command: Sequence[str],
    output: Path,
    driver: str | None = None,
    linger_seconds: float = LINGER_SECONDS,
    frames: bool = False,
) -> int:
    """Returns the program's exit code, as a shell gives it. The signals that stop a program stay
    blocked afterwards: the caller is about to exit with that code."""
    _check_output(output)
    programs.check_reachable(command[0], may_be_launcher=True)
    usual_mask = supervision.hold_signals()
    from allocbench.host.drivers import driver_folder
    from allocbench.traces.recordings import NothingRecorded, Session

    chosen = driver_folder(driver) if driver else None
    folder, warnings = front_library.new_log_folder(), list[str]()
    try:
        environment = front_library.watched(front_library.on_driver(chosen), folder, record=True)
        environment |= {"ALLOCBENCH_RECORD": "frames"} if frames else {}
        began, began_ns = datetime.now(), time.monotonic_ns()
        program = supervision.start(command, environment, usual_mask)
    except Refusal:
        shutil.rmtree(folder)
        raise
    code = supervision.shell_code(
        supervision.wait(program, folder, warnings.append, linger_seconds)
    )
    seconds = (time.monotonic_ns() - began_ns) / 1e9
    session = Session(began.timestamp(), began_ns, seconds, warnings, str(chosen or ""))
    try:
        try:
            write_trace(folder, output, session)
        except NothingRecorded as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise Refusal(programs.why_unreachable(command[0]) or str(error)) from error
        except Exception as error:
            with suppress(OSError):
                (folder / "session.json").write_text(json.dumps(session))
            again = shlex.join(["allocbench", "record", "-o", "FILE", "--from-logs", str(folder)])
            raise Refusal(f"{error}; the logs are kept, and `{again}` makes the trace") from error
    except Refusal as error:
        if not code:
            raise
        LOG.error(f"allocbench: {error}")
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return code


def write_trace(folder: Path, output: Path, session: "Session | None" = None) -> None:
    """Makes the trace from the logs in a folder, and tells the user what it holds."""
    from allocbench.launch.pools import pool_in
    from allocbench.traces import recordings, write

    trace = recordings.gather(folder, session or recordings.Session.kept_in(folder), pool_in)
    write(trace, output)
    peak = format_size(trace.peak_bytes)
    LOG.info(
        f"Recorded {count(trace.allocations, 'allocation')}, with a peak of {peak}, in {output}."
    )
    if trace.format == "driver":
        LOG.info("These are the driver's calls. Under a pool they show only the pool growing.")
    for warning in trace.warnings:
        LOG.warning(f"Warning: {warning}")


def _check_output(output: Path) -> None:
    """Before the program runs, which may take hours."""
    if not output.parent.is_dir():
        raise Refusal(f"can't write {output}: there is no folder {output.parent}")
    if output.exists() and not os.access(output, os.W_OK):
        raise Refusal(f"can't write {output}: permission denied")
    check_writable(output.resolve() if output.is_symlink() else output, file=True)
