"""Another Python environment, in which workers run so that they get its libraries.

Every side must be measured by the same code. So the environment is lent this allocbench through a
folder of links, whatever it holds itself, and nothing is written to it.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from allocbench.errors import Refusal
from allocbench.host import system

_ANSWER_SECONDS = 120
_ABI = sysconfig.get_config_var("SOABI")

# Any Python can run this one, so that one which is too old is told so.
_WHICH_PYTHON = """
import sys
sys.path = [each for each in sys.path if each]
import platform, sysconfig
answer = [platform.python_version(), sysconfig.get_config_var("SOABI"), sys.executable]
"""
_WHAT_IT_LACKS = """
from importlib.util import find_spec
answer = []
if not (find_spec("numpy") and int(__import__("numpy").__version__.split(".")[0]) >= 2):
    answer += ["numpy"]
if not (find_spec("cuda") and find_spec("cuda.bindings")):
    answer += ["cuda.bindings", "cuda.pathfinder"]
"""
_WHAT_WORKERS_GET = """
import allocators
from allocbench.host import system
from allocbench.measure import worker
worker.suites()
answer = [system.libraries(), allocators.names()]
"""
_ITS_OWN_CODE = """
from allocbench.host import system
answer = system.code_digest()
"""


def interpreter(given: str) -> str:
    """Returns the path of a Python that is named by its file, by its environment's folder or as a
    command. Links are not followed: a virtual environment's leads out of it."""
    path = Path(given).expanduser()
    if path.is_dir():
        path /= "bin/python"
    elif not path.exists():
        path = Path(shutil.which(given) or path)
    return str(path.absolute())


@dataclass
class Environment:
    python: str
    version: str = ""
    programs: str = ""
    """The folder that activating it would put first on PATH."""
    lent: list[str] = field(default_factory=list)
    """Goes before its own `sys.path`."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The versions that its workers get."""
    allocators: list[str] = field(default_factory=list)

    def command(self, code: str) -> list[str]:
        return [self.python, "-Pc", f"import sys; sys.path[:0] = {self.lent!r}\n{code}"]

    def refusal(self, cause: object) -> Refusal:
        return Refusal(f"--python {self.python}: {cause}")

    def ask(self, code: str, any_version: bool = False) -> Any:
        """Runs the code there, and returns the `answer` that it sets. The environment's start-up
        files may print other things."""
        code += 'import json; print("allocbench-answer " + json.dumps(answer))'
        try:
            done = subprocess.run(
                [self.python, "-c", code] if any_version else self.command(code),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_ANSWER_SECONDS,
            )
        except OSError as error:
            advice = "name a Python, or an environment's folder"
            raise self.refusal(f"{error.strerror}; {advice}") from None
        except subprocess.TimeoutExpired:
            raise self.refusal(f"it gave no answer in {_ANSWER_SECONDS} s") from None
        if found := re.search(r"allocbench-answer (.*)", done.stdout):
            return json.loads(found[1])
        words = done.stderr.strip().rpartition("\n")[2][:200]
        raise self.refusal(f"it doesn't answer as Python does: {words or 'it names no cause'}")


def open_environment(given: str, stack: ExitStack) -> Environment:
    """Makes an environment ready for workers until the stack ends, or refuses it."""
    found = Environment(interpreter(given))
    found.version, abi, executable = found.ask(_WHICH_PYTHON, any_version=True)
    found.programs = os.path.dirname(executable)
    if [*map(int, found.version.split(".")[:2])] < [3, 11]:
        raise found.refusal(f"it is Python {found.version}, and allocbench needs 3.11 or later")
    lacks = found.ask(_WHAT_IT_LACKS)
    borrowed = {}
    if abi == _ABI:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="allocbench-lent-")))
        found.lent.append(str(folder))
        _lend_allocbench(folder)
        borrowed = _lend(lacks, folder)
    else:
        _check_own_allocbench(found)
    libraries, found.allocators = found.ask(_WHAT_WORKERS_GET)
    found.libraries = dict(sorted((libraries | borrowed).items()))
    return found


def _folder_of(package: str) -> Path | None:
    parent = package.rpartition(".")[0]
    spec = (not parent or importlib.util.find_spec(parent)) and importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def _lend_allocbench(folder: Path) -> None:
    """Links the packages one by one, since a checkout keeps the suites beside `allocbench`."""
    ours = {each.name: each for each in Path(__file__).parents[1].iterdir()}
    (folder / "allocbench").mkdir()
    for name, path in (ours | {"benchmarks": _folder_of("allocbench.benchmarks")}).items():
        (folder / "allocbench" / name).symlink_to(str(path))
    (folder / "allocators").symlink_to(str(_folder_of("allocators")))


def _lend(packages: list[str], folder: Path) -> dict[str, str]:
    """Links those that this Python has, and returns the versions of those that a run records."""
    versions = {}
    for package in packages:
        if source := _folder_of(package):
            (link := folder.joinpath(*package.split("."))).parent.mkdir(exist_ok=True)
            link.symlink_to(source)
            if (name := package.replace(".", "-")) in system.libraries():
                versions[name] = metadata.version(name)
    return versions


def _check_own_allocbench(found: Environment) -> None:
    """Our compiled modules don't load in another version of Python, so it needs its own."""
    try:
        is_same = found.ask(_ITS_OWN_CODE) == system.code_digest()
    except Refusal:
        is_same = False
    if not is_same:
        raise found.refusal(
            f"it is Python {found.version}, which can't load an allocbench that was compiled for "
            f"{_ABI}; install the same allocbench in it, or use one from a Python like it"
        )
