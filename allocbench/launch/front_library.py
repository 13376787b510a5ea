"""The variables that load our library and our hooks into a program. `front/` has the library."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from allocbench.errors import Refusal

LIBRARY = Path(__file__).resolve().with_name("front") / "liballocbench.so"
SITE = LIBRARY.parents[1] / "site"
LISTS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
OURS = "ALLOCBENCH_"


def preload() -> dict[str, str]:
    if not LIBRARY.exists():
        raise Refusal(f"this needs Linux and {LIBRARY}; install allocbench again to build it")
    if " " not in str(LIBRARY):
        return {"LD_PRELOAD": str(LIBRARY)}
    return {
        "LD_PRELOAD": LIBRARY.name,
        "LD_LIBRARY_PATH": str(LIBRARY.parent),
    }  # spaces part a list


def joined(*parts: Mapping[str, str]) -> dict[str, str]:
    """Later variables replace earlier ones, but go in front of them in a list of paths."""
    variables: dict[str, str] = {}
    for name, value in (item for part in parts for item in part.items()):
        earlier = variables.get(name) if name in LISTS else None
        variables[name] = f"{value}:{earlier}" if earlier else value
    return variables


def on_driver(folder: Path | None) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": str(folder)} if folder else {}


def recording_around() -> str | None:
    """Returns the folder of logs, if this process is itself part of a recorded command."""
    folder = os.environ.get("ALLOCBENCH_FOLDER", "")
    return folder if os.environ.get("ALLOCBENCH_RECORD") and os.path.isdir(folder) else None


def new_log_folder(inside: str | None = None) -> Path:
    """A process that can't write its log at all deletes the file `whole`."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="allocbench-", dir=inside)).resolve()
        (folder / "whole").touch()
    except OSError as error:
        raise Refusal(f"can't make a folder for logs: {error.strerror}; set TMPDIR") from error
    return folder


def watched(variables: Mapping[str, str], logs: Path, record: bool = False) -> dict[str, str]:
    """Returns the whole environment for a command whose processes count their calls in `logs`, or
    record them there. The library uses our own variables to keep the others set in each child."""
    ours = joined({} if variables.get("ALLOCBENCH_ALLOCATOR") else preload(), variables)
    options = (name for name in variables if name not in LISTS and not name.startswith(OURS))
    ours |= {f"{OURS}WANTED_{name}": variables[name] for name in options}
    if record:
        ours = joined(ours, {"ALLOCBENCH_RECORD": "1", "PYTHONPATH": str(SITE)})
    if record or ours.get("ALLOCBENCH_SETUP"):
        ours["ALLOCBENCH_SITE"] = str(SITE)
    if "LD_LIBRARY_PATH" in ours:
        ours["ALLOCBENCH_DRIVER"] = ours["LD_LIBRARY_PATH"]
    ours |= {"ALLOCBENCH_FOLDER": str(logs), "ALLOCBENCH_PRELOAD": preload()["LD_PRELOAD"]}
    # AddressSanitizer would refuse to start behind any other library.
    ours["ASAN_OPTIONS"] = f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}"
    return joined(inherited(), ours)


def inherited() -> dict[str, str]:
    """Returns our variables without the LC_CTYPE that Python sets for itself in the C locale."""
    variables = dict(os.environ)
    with suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            variables.pop("LC_CTYPE", None)
    return variables
