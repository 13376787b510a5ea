"""Facts about the host that need no GPU."""

import hashlib
import importlib
import os
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from allocbench.errors import Refusal

_LIBRARIES = re.compile(
    r"(asv|numpy|torch|cuda-bindings|rmm(-cu\d+)?|cupy(-cuda\w+)?|nvidia-cuda-nvrtc(-cu\d+)?)"
)
_SOURCES = (".py", ".pyx", ".pxd", ".h", ".cu", ".cpp")
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_ARM_CORES = {
    ("0x41", "0xd0c"): "Neoverse-N1",
    ("0x41", "0xd40"): "Neoverse-V1",
    ("0x41", "0xd42"): "Cortex-A78AE",
    ("0x41", "0xd49"): "Neoverse-N2",
    ("0x41", "0xd4f"): "Neoverse-V2",
}
"""Other cores go by their numbers. Naming one later would read as a change of CPU."""


def read_setting(path: str) -> str | None:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return None


def memory_bytes() -> int:
    """Returns the host's memory, or the limit of this process's control group if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")]
    for line in (read_setting("/proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
            # Any level may have the limit: Slurm's is on the job, and a container's at the root.
            for level in (Path(group), *Path(group).parents):
                text = read_setting(str(Path(f"/sys/fs/cgroup/{controllers}{level}", name)))
                limits += [int(text)] if text and text.isdecimal() else []
    return min(limits)


def program_of(pid: int) -> str | None:
    return (read_setting(f"/proc/{pid}/cmdline") or "").partition("\0")[0] or None


def has_cuda_context() -> bool:
    """Whether this process has one, as a notebook may. A context maps the driver's device file."""
    return "/dev/nvidia-uvm" in (read_setting("/proc/self/maps") or "")


def sees_only_own_processes() -> bool:
    """Whether this process is in a namespace of process ids, as in a container."""
    own = Path("/proc/self/ns/pid")
    return own.exists() and own.stat().st_ino != _FIRST_PID_NAMESPACE


def numa_node(pci_address: str) -> int | None:
    node = int(read_setting(f"/sys/bus/pci/devices/{pci_address}/numa_node") or -1)
    return node if node >= 0 else None


def parse_cpu_list(text: str) -> set[int]:
    spans = (part.partition("-") for part in text.split(",") if part)
    return {cpu for low, _, high in spans for cpu in range(int(low), int(high or low) + 1)}


def cpus_near(pci_address: str) -> frozenset[int]:
    """Returns this process's CPUs on the device's node, or all of them if none is there."""
    allowed = os.sched_getaffinity(0)
    near = parse_cpu_list(read_setting(f"/sys/bus/pci/devices/{pci_address}/local_cpulist") or "")
    return frozenset(allowed & near or allowed)


def cpu_model() -> str:
    """Names the CPU. Linux gives an Arm one no name, only its cores' makers and part numbers."""
    text = read_setting("/proc/cpuinfo") or ""
    if cores := re.findall(r"^CPU implementer\s*: (\w+)$.*?^CPU part\s*: (\w+)", text, re.M | re.S):
        names = sorted({_ARM_CORES.get(core, ":".join(core)) for core in cores})
        return f"aarch64 {' + '.join(names)}"
    found = re.search(r"^model name\s*: (.*)$", text, re.MULTILINE)
    return found[1] if found else platform.machine()


def libraries() -> dict[str, str]:
    found: dict[str, str] = {}
    for package in metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if _LIBRARIES.fullmatch(name):
            found.setdefault(name, package.version)
    return dict(sorted(found.items()))


def file_digest(path: str) -> str:
    """Returns the start of what `sha256sum` prints."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError as error:
        raise Refusal(f"can't read {path}: {error.strerror}") from error


def code_digest(own_suites: Iterable[bytes] = ()) -> str:
    """Hashes all the source, so that no move of code can leave some out. A checkout and an
    installation of it, which have the suites in different places, give the same."""
    packages = ("allocators", "allocbench", "allocbench.benchmarks")
    folders = (Path(importlib.import_module(name).__path__[0]) for name in packages)
    paths = {path for folder in folders for path in folder.rglob("*") if path.suffix in _SOURCES}
    sources = sorted(path.read_bytes() for path in paths)
    return hashlib.sha256(b"".join([*own_suites, *sources])).hexdigest()[:12]
