"""Runs an unmodified program on an allocator, and says if that allocator was never in use."""

import shlex
import shutil
from collections.abc import Sequence

from allocbench.launch import front_library, processes, programs, supervision
from allocbench.text.messages import LOG


def variables_for(allocator: str, framework: str | None, driver: str | None) -> str:
    """Returns the lines that do the same without our command."""
    from allocbench.host.drivers import driver_folder
    from allocbench.launch.deployment import deployment

    on_driver = front_library.on_driver(driver_folder(driver) if driver else None)
    variables = front_library.joined(deployment(allocator, framework).variables, on_driver)
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())


def execute(
    command: Sequence[str], allocator: str, framework: str | None, driver: str | None
) -> int:
    """Returns the program's exit code, or dies of the signal that the program died of."""
    usual_mask = supervision.hold_signals()
    from allocbench.host.drivers import driver_folder
    from allocbench.launch.deployment import deployment

    chosen = deployment(allocator, framework)
    on_driver = front_library.on_driver(driver_folder(driver) if driver else None)
    if not chosen.is_plain:
        programs.check_reachable(command[0])
    folder = front_library.new_log_folder(recording := front_library.recording_around())
    try:
        variables = front_library.joined(chosen.variables, on_driver)
        program = supervision.start(command, front_library.watched(variables, folder), usual_mask)
        code = supervision.wait(program, folder, LOG.warning)
        if cause := chosen.why_not_on(folder):
            if not (folder / "whole").exists():
                LOG.warning(
                    f"allocbench: {allocator} may not have been used; no log could be written"
                )
            else:
                so_far = ", though some of its processes are still running" * bool(
                    processes.descendants()
                )
                LOG.warning(f"allocbench: {allocator} was not used: {cause}{so_far}")
        elif caveat := chosen.caveat(folder):
            LOG.warning(f"allocbench: {caveat}")
    finally:
        if not recording:
            shutil.rmtree(folder, ignore_errors=True)
    return supervision.end_as(code)
