"""Compiles the `.cu` files here, and loads them."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from allocators import cuda
from allocators.base import require
from allocators.errors import Unsupported
from allocbench.errors import Refusal
from allocbench.saving import write_whole

_FOLDER = Path(__file__).parent
MODULES = {path.stem for path in _FOLDER.glob("*.cu")}
_OLDEST_FOR_CUDA_13 = 75


def _source(module: str) -> str:
    return (_FOLDER / f"{module}.cu").read_text()


def architecture(device: cuda.Device) -> str:
    major, minor = (device.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return f"sm_{major}{minor}"


def compile_cubin(module: str, architecture: str) -> bytes:
    """Compiles to machine code, since PTX would need more of a `--driver` folder than libcuda. The
    result is kept in the user's cache folder, if that can be written."""
    nvrtc = require("cuda.bindings.nvrtc")
    try:
        compiler = nvrtc.nvrtcVersion()[1:]
    except RuntimeError as error:
        raise Unsupported(f"NVRTC can't be loaded: {str(error).splitlines()[0]}") from error
    if compiler[0] >= 13 and int(architecture.removeprefix("sm_")) < _OLDEST_FOR_CUDA_13:
        raise Unsupported(
            f"CUDA 13 can't compile for {architecture}; install allocbench with its cu12 extra"
        )
    headers = [path.read_text() for path in sorted(_FOLDER.glob("*.h"))]
    key = hashlib.sha256(repr((compiler, architecture, _source(module), headers)).encode())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cached = Path(home, "allocbench", f"{key.hexdigest()[:24]}.cubin")
    with suppress(OSError):
        return cached.read_bytes()
    cubin = _compile(nvrtc, module, architecture)
    with suppress(Refusal):
        write_whole(cached, cubin)
    return cubin


def _compile(nvrtc: Any, module: str, architecture: str) -> bytes:
    def read(what: str, program: Any) -> bytes:
        buffer = b" " * int(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer

    _, program = nvrtc.nvrtcCreateProgram(_source(module).encode(), module.encode(), 0, [], [])
    options = [f"-arch={architecture}".encode(), f"-I{_FOLDER}".encode(), b"-std=c++17"]
    if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
        log = " ".join(read("ProgramLog", program).decode().strip("\0").split())
        raise Unsupported(f"{module}.cu does not compile for {architecture}: {log}")
    return read("CUBIN", program)


def load(device: cuda.Device, module: str, cubin: bytes) -> dict[str, int]:
    """Loads every kernel of a module now, so that none is loaded while something is timed."""
    with device.current():
        handle = cuda.call("cuModuleLoadData", cubin)
        return {
            name: int(cuda.call("cuModuleGetFunction", handle, name.encode()))
            for name in re.findall(r"^KERNEL (\w+)", _source(module), re.MULTILINE)
        }
