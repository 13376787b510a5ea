"""A process that starts one command, times it, and sees to it that nothing of it is left behind.

Its input has the command and its environment as a line of JSON. A further line asks the command
to stop. The end of the input, which also comes when the caller is killed, ends every process.
It runs as a script, without the package, whose import would add to each sample of a budget.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from allocbench.launch import processes
else:
    import processes


def main(descriptor: int) -> None:
    """Writes the exit code and the seconds to the descriptor, or else why nothing could start."""
    processes.adopt_orphans()
    command, environment = json.loads(sys.stdin.readline())

    def report(*result: object) -> None:
        with suppress(OSError):
            os.write(descriptor, json.dumps(result).encode() + b"\n")

    began = time.perf_counter()
    try:
        program = Popen(command, env=environment, stdin=DEVNULL, start_new_session=True)
    except OSError as error:
        return report(error.strerror)

    def reap() -> None:
        """Ends with the last process, which holds its GPU memory until its last thread ends."""
        with suppress(ChildProcessError):
            while ended := os.wait():
                if ended[0] == program.pid:
                    report(os.waitstatus_to_exitcode(ended[1]), time.perf_counter() - began)

    (reaper := threading.Thread(target=reap)).start()
    for _ in sys.stdin:
        with suppress(ProcessLookupError):
            os.killpg(program.pid, signal.SIGTERM)
    while reaper.is_alive():
        # Zombies too: a process looks like one once its main thread has ended.
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if os.getpid() in processes.ancestors(pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        reaper.join(0.01)


if __name__ == "__main__":
    main(int(sys.argv[1]))
