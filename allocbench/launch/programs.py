"""Starts a user's command, and refuses one that nothing can be loaded into."""

import mmap
import os
import shutil
import stat
import struct
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from allocbench.errors import Refusal
from allocbench.launch.front_library import LIBRARY

_ELF_HEAD = struct.Struct("<4sB13xH12xQ14xHH")
"""The magic, the class and the machine, and then the program headers' offset, size and number."""
_INTERPRETER = b"\3\0\0\0"


def start(
    command: Sequence[str], environment: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environment, **options)
    except OSError as error:
        raise cannot_run(command[0], error.strerror) from error


def cannot_run(program: str, cause: str | None) -> Refusal:
    hint = f"; write `-- python {program}`" if program.endswith(".py") else ""
    return Refusal(f"can't run {program}: {cause}{hint}")


def check_reachable(program: str, may_be_launcher: bool = False) -> None:
    """A statically linked launcher still passes our variables on, so it may be let through if it
    shows no sign of CUDA."""
    if cause := why_unreachable(program, may_be_launcher):
        raise Refusal(cause)


def why_unreachable(program: str, may_be_launcher: bool = False) -> str | None:
    """Says why the dynamic linker won't load our library into a program, if its file shows that."""
    if not (path := shutil.which(program)):
        return None  # starting it gives the exact cause
    about, remedy = os.stat(path), "put allocbench after it, or name the CUDA program itself"
    changes_user = about.st_mode & stat.S_ISUID and about.st_uid != os.getuid()
    changes_group = about.st_mode & stat.S_ISGID and about.st_gid != os.getgid()
    cause = "runs as another user or group" if changes_user or changes_group else None
    with suppress(OSError):
        if os.getuid() and os.getxattr(path, "security.capability"):
            cause = "has file capabilities"
    with (
        suppress(OSError, ValueError, struct.error),  # a script, or a file that may only be run
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        LIBRARY.open("rb") as ours,
    ):
        magic, *kind, offset, size, count = _ELF_HEAD.unpack_from(content)
        headers = (content[at : at + 4] for at in range(offset, offset + size * count, size or 1))
        if magic != b"\x7fELF":
            pass
        elif tuple(kind) != _ELF_HEAD.unpack(ours.read(_ELF_HEAD.size))[1:3]:
            cause, remedy = "is built for another kind of processor", "build it for this one"
        elif _INTERPRETER not in headers and (not may_be_launcher or content.find(b"libcuda") >= 0):
            cause = "is linked statically"
            remedy = f"link it dynamically, or if it only starts the program, write `env {program}`"
    return cause and f"can't get in front of {program}, which {cause}; {remedy}"
