"""The command line called in the test's own process, which spares starting Python."""

import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

from commands import Cli

from allocbench import cli
from allocbench.errors import EXPECTED, Exit
from allocbench.text import messages


class InProcess(Cli):
    """For commands that measure nothing. `start` still makes a process."""

    def __call__(self, *arguments, expect=0, **variables):
        with (
            chdir(self.folder),
            mock.patch.dict(os.environ, self.env | variables),
            mock.patch.multiple(messages.LOG, handlers=[], propagate=False),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
        ):
            messages.show()
            try:
                code = cli.app([*map(str, arguments)], "allocbench", standalone_mode=False) or 0
            except EXPECTED as error:
                messages.LOG.error(f"allocbench: {error}")
                code = Exit.REFUSED
        assert code == expect, out.getvalue() + err.getvalue()
        return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())
