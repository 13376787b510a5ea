"""A stand-in for NVIDIA's driver, backed by host memory, for tests that have no GPU.

It is strict where NVIDIA's documentation is, and it runs a stream's work only once something waits
for it, so that a missing event gives wrong data. `SETTINGS` lists what can be configured, by
`install` or by the environment variable `STANDIN_<KEY>`, which wins.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KERNELS = ROOT / "allocbench" / "measure" / "kernels"
VERSION = "580.0.1"

SETTINGS = {
    "devices": "0 to 8; 2 by default",
    "name": "the devices' name, which must say that they are stand-ins",
    "serial": "a number that goes into the UUIDs, to keep parallel tests' GPU locks apart",
    "memory": "bytes a device; 4 GiB by default",
    "pin_limit": "bytes that can be pinned or registered; no limit by default",
    "largest_heap_block": "the most bytes that `malloc` gives a kernel; no limit by default",
    "peers": "whether devices can access each other; they can by default",
    "peer_group": "only runs of this many devices can access each other",
    "most_peers": "how many peers a device can be connected to; 8 by default",
    "no_concurrent_managed": "a bit for each device that lacks concurrent managed access",
    "mig": "whether the devices are MIG instances of one GPU",
    "integrated": "whether the devices say that they share the host's memory",
    "cuda_version": "13000 by default",
    "architecture": "the compute capability; 90 by default",
    "explain": "print the file and line of the rule behind each refused call",
    "no_pools": "no memory pools",
    "no_host_pools": "no pools of host memory, as before CUDA 12.2",
    "no_vmm": "no virtual memory management",
    "no_host_register": "no cuMemHostRegister",
    "pool_copy_fault": "1 or context: the CUDA 11.2 fault, as copies.cpp defines it",
    "slow_links": "a bit for each device whose copies to and from the host take 2 ms more a MiB",
    "drop_copies": "all, peer, h2d, d2h or d2d: these copies succeed and write nothing",
    # Each of these takes a comma-separated list. `@N` after an item starts it at the Nth call.
    "slow": "cuName:microseconds",
    "hang": "cuName",
    "crash": "cuName",
    "fail": "cuName:code",
}

_KERNEL = re.compile(r"^KERNEL (\w+)", re.MULTILINE)
_TIMER = re.compile(r'asm\s+volatile\s*\("[^"]*%globaltimer;"\s*:\s*"=l"\s*\((\w+)\)[^)]*\)')
_CXX = ["c++", "-std=c++17", "-fPIC", "-pthread", "-fvisibility=hidden"]


def build() -> Path:
    """Return a folder that holds the stand-in `libcuda.so.1`, with the default settings."""
    sources = [*HERE.glob("driver/*"), *KERNELS.glob("*.cu"), *KERNELS.glob("*.h")]
    return cached("standin", sources, _compile_driver)


def install(folder: str | os.PathLike[str], version: str = VERSION, **config: object) -> Path:
    """Make `folder` a driver of its own, with this version in its file name and these settings."""
    if unknown := config.keys() - SETTINGS.keys():
        raise ValueError(f"the stand-in has no setting {', '.join(sorted(unknown))}")
    if "stand-in" not in str(config.get("name", "stand-in")).lower():
        raise ValueError("the device name must say that it is a stand-in")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob("libcuda.so.*"):
        old.unlink()
    shutil.copy(build() / "libcuda.so.1", folder / f"libcuda.so.{version}")
    (folder / "libcuda.so.1").symlink_to(f"libcuda.so.{version}")
    lines = (f"{k}={int(v) if isinstance(v, bool) else v}\n" for k, v in config.items())
    (folder / "standin.conf").write_text("".join(lines))
    return folder


def build_nvml() -> Path:
    """Return a folder that holds a stand-in `libnvidia-ml.so.1`; nvml.cpp lists its settings."""
    source = HERE / "nvml.cpp"
    name = "libnvidia-ml.so.1"

    def compile_into(out: Path) -> None:
        _cxx("-shared", f"-Wl,-soname,{name}", source, "-o", out / name)

    return cached("standin-nvml", [source], compile_into)


def cached(name: str, sources: list[Path], compile_into: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256()
    for source in sorted([Path(__file__), *sources]):
        digest.update(source.name.encode() + source.read_bytes())
    folder = ROOT / "build" / f"{name}-{digest.hexdigest()[:12]}"
    folder.parent.mkdir(exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            # Renamed when complete, so that an interrupted build is never taken for a cached one.
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                out = Path(scratch, "out")
                out.mkdir()
                compile_into(out)
                out.rename(folder)
    return folder


def _compile_driver(out: Path) -> None:
    scratch = out.parent
    # One translation unit, because parsing the standard headers takes most of the time.
    driver = scratch / "driver.cpp"
    driver.write_text("".join(f'#include "{p}"\n' for p in sorted(HERE.glob("driver/*.cpp"))))
    _cxx("-c", "-Og", "-Wall", driver, "-o", scratch / "driver.o")
    library = out / f"libcuda.so.{VERSION}"
    options = ["-O2", "-fno-strict-aliasing", "-shared", "-Wl,-soname,libcuda.so.1,-z,defs"]
    _cxx(*options, scratch / "driver.o", *_host_kernels(scratch), "-ldl", "-o", library)
    (out / "libcuda.so.1").symlink_to(library.name)


def _host_kernels(scratch: Path) -> list[Path]:
    """Write each of the product's kernel files as host C++ that registers its kernels."""
    for header in KERNELS.glob("*.h"):
        (scratch / header.name).write_text(_as_host_code(header))
    units, seen = [], set[str]()
    for source in sorted(KERNELS.glob("*.cu")):
        names = _KERNEL.findall(source.read_text())
        if twice := seen.intersection(names):
            raise ValueError(f"the stand-in finds kernels by name, and two are called {min(twice)}")
        seen.update(names)
        units.append(scratch / f"{source.name}.cpp")
        units[-1].write_text(
            f'#include "{HERE}/driver/shim.h"\n{_as_host_code(source)}\n'
            + "".join(f"REGISTER_KERNEL({name})\n" for name in names)
        )
    return units


def _as_host_code(source: Path) -> str:
    # Static, so that a kernel may share its name with a function of the C library.
    code = _KERNEL.sub(r"static void \1", source.read_text())
    return f'#line 1 "{source}"\n' + _TIMER.sub(r"\1 = standin::clock_ns()", code)


def _cxx(*arguments: str | Path) -> None:
    done = subprocess.run([*_CXX, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the stand-in doesn't compile:\n{done.stderr}")
