"""Runs a program with the recorder inside it, and writes the trace however the program ends."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from allocators.sizes import format_size
from allocbench.errors import Refusal
from allocbench.launch import recorder_exits, supervision


def record(command: Sequence[str], output: Path) -> int:
    """Returns the program's exit code, as a shell gives it. The signals that stop a program stay
    blocked afterwards: the caller is about to exit with that code."""
    _check_writable(output)
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, recorder_exits.STOPS)
    # Only now, so that the threads that these imports start have the signals blocked too.
    from allocbench.saving import writing
    from allocbench.text.terminal import tell
    from allocbench.text.units import count
    from allocbench.traces import recordings, write

    with tempfile.TemporaryDirectory(prefix="allocbench-", ignore_cleanup_errors=True) as folder:
        shutil.copy(Path(__file__).with_name("recorder.py"), Path(folder, "sitecustomize.py"))
        shutil.copy(recorder_exits.__file__, folder)
        Path(folder, recorder_exits.RUNNING).touch()
        began = datetime.now().time()
        program = _start(command, folder, usual_mask)
        code = supervision.wait(program, Path(folder), lambda text: tell(f"Warning: {text}"))
        code = code if code >= 0 else 128 - code
        try:
            trace = recordings.gather(Path(folder), began)
            with writing(output):
                write(trace, output)
        except Refusal as error:
            if not code:
                raise
            tell(f"allocbench: {error}")
            return code
    peak = format_size(trace.peak_bytes)
    tell(f"Recorded {count(trace.allocations, 'allocation')}, with a peak of {peak}, in {output}.")
    for warning in trace.warnings:
        tell(f"Warning: {warning}")
    return code


def _check_writable(output: Path) -> None:
    """Before the program runs, which may take hours."""
    if output.is_dir():
        raise Refusal(f"can't write {output}: it is a folder")
    if not output.parent.is_dir():
        raise Refusal(f"can't write {output}: there is no folder {output.parent}")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise Refusal(f"can't write {output}: permission denied")


def _start(command: Sequence[str], folder: str, mask: Iterable[int]) -> subprocess.Popen[bytes]:
    paths = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
    try:
        return subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": paths},
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )
    except OSError as error:
        hint = f"; write `-- python {command[0]}`" if command[0].endswith(".py") else ""
        raise Refusal(f"can't run {command[0]}: {error.strerror}{hint}") from error
