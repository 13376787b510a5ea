"""A process that starts one command, times it, and sees to it that nothing of it is left behind.

Its input has the command and its environment as a line of JSON. A further line asks the command
to stop. The end of the input, which also comes when the caller is killed, ends every process.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from subprocess import DEVNULL

from allocbench.errors import Refusal
from allocbench.launch import processes, programs


def main(descriptor: int) -> None:
    """Writes the exit code and the seconds to the descriptor, or else why nothing could start."""
    processes.adopt_orphans()
    command, environment = json.loads(sys.stdin.readline())

    def report(*result: object) -> None:
        with suppress(OSError):
            os.write(descriptor, json.dumps(result).encode() + b"\n")

    began = time.perf_counter()
    try:
        program = programs.start(command, environment, stdin=DEVNULL, start_new_session=True)
    except Refusal as error:
        return report(str(error))
    waiter = threading.Thread(target=lambda: report(program.wait(), time.perf_counter() - began))
    waiter.start()
    for _ in sys.stdin:
        with suppress(ProcessLookupError):
            os.killpg(program.pid, signal.SIGTERM)
    while left := processes.descendants():
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    waiter.join()
    with suppress(ChildProcessError):  # a process holds its GPU memory until its last thread ends
        while True:
            os.wait()


if __name__ == "__main__":
    main(int(sys.argv[1]))
