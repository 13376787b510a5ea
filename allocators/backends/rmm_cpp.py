"""RMM's pool as a C++ program gets it: rmm_cpp.cpp, compiled against the headers of `librmm`."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from allocators import native
from allocators.errors import Unsupported, require

SOURCE = Path(__file__).with_name("rmm_cpp.cpp")
_HEADER = SOURCE.parents[1] / "pluggable.h"
_THROWN = -1


def _compiler() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if found := shutil.which("nvcc") or shutil.which("nvcc", path=toolkit):
        return found
    raise Unsupported(f"build=cpp needs CUDA's nvcc, which is neither on PATH nor in {toolkit}")


def _options(rmm: Path, logger: Path) -> list[str]:
    """As for a release build. RMM needs the CCCL that it ships, ahead of the toolkit's."""
    includes = (rmm / "include/rapids", rmm / "include", logger / "include", _HEADER.parent)
    return [
        *("-std=c++20", "-O3", "-DNDEBUG", "-shared", "-Xcompiler", "-fPIC"),
        "-DRMM_LOG_ACTIVE_LEVEL=RAPIDS_LOGGER_LOG_LEVEL_INFO",
        *(f"-I{folder}" for folder in includes),
        *(f"-L{package / 'lib64'}" for package in (rmm, logger)),
        *("-lrmm", "-lrapids_logger"),
        *("-Xlinker", "-Bsymbolic"),  # or the wheel's copy of a template could take our one's place
    ]


def build() -> Path:
    """Returns the library, which is kept in the user's cache folder for each build of `librmm`."""
    rmm, logger = (Path(require(name).__path__[0]) for name in ("librmm", "rapids_logger"))
    command = [_compiler(), str(SOURCE), *_options(rmm, logger)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    try:
        installed = (rmm / "lib64/librmm.so").stat()
        inputs = command, SOURCE.read_text(), _HEADER.read_text(), installed.st_mtime_ns
        name = f"rmm-pool-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}.so"
        if not (library := Path(home, "allocbench", name)).exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                _compile([*command, "-o", made := os.path.join(scratch, name)])
                os.replace(made, library)
    except OSError as error:
        raise Unsupported(f"RMM's pool can't be built: {error}") from error
    return library


def _compile(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"nvcc exited with code {done.returncode}"]
        first = next((line for line in lines if "error" in line), lines[0])
        raise Unsupported(f"RMM's pool does not compile against this librmm: {first}")


@cache
def _library() -> ctypes.CDLL:
    """Call it once `rmm` is imported, which loads the libraries that this one needs."""
    try:
        library = ctypes.CDLL(str(build()))
    except OSError as error:
        raise Unsupported(f"RMM's pool was built, but can't be loaded: {error}") from error
    library.pool_create.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t
    library.pool_error.restype = ctypes.c_char_p
    return library


class CppPool(native.Foreign):
    """A pool on the device whose context is current."""

    def __init__(self, initial_bytes: int, max_bytes: int | None) -> None:
        self._entry = (ctypes.c_void_p * 3)()
        if code := _library().pool_create(self._entry, initial_bytes, max_bytes or 0):
            error = self.error(code, "starting RMM's pool")
            raise Unsupported(str(error)) if code == _THROWN else error
        super().__init__(ctypes.addressof(self._entry))

    def error(self, code: int, doing: str) -> BaseException:
        if code != _THROWN:
            return super().error(code, doing)
        return RuntimeError(f"{doing}: {_library().pool_error().decode(errors='replace')}")

    def close(self) -> None:
        _library().pool_destroy(self._entry)
