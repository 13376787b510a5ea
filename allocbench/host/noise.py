"""Things about a host that widen intervals or spoil figures, each with its remedy."""

import os
from collections.abc import Iterator

from allocbench.host import nvml, system, watch
from allocbench.host.machine import Host
from allocbench.host.system import read_setting

_CPU = "/sys/devices/system/cpu"


def sources(host: Host) -> Iterator[str]:
    if (load := os.getloadavg()[0]) > max(1, len(os.sched_getaffinity(0)) / 4):
        yield f"The load average is {load:.1f}: measure while the host is idle."
    governor = read_setting(f"{_CPU}/cpu0/cpufreq/scaling_governor")
    if governor not in (None, "performance"):
        yield f"The CPU's governor is {governor}: `performance` keeps its clock steadier."
    if read_setting(f"{_CPU}/smt/active") == "1":
        yield "Cores are shared by two threads: a busy sibling can halve the speed of a call."
    if " hypervisor" in (read_setting("/proc/cpuinfo") or ""):
        yield "This is a virtual machine: neighbours can slow it, so compare drivers interleaved."
    if any(nvml.computing_processes(gpu.uuid) is None for gpu in host.gpus.values()):
        yield "NVML can't list the GPU's processes: only its free memory is watched for others."
    elif host.gpus and system.sees_only_own_processes():
        yield (
            "In this container NVML may omit other processes, so they are found by load and memory "
            "alone: `--pid=host` lets it name them."
        )
    for gpu in host.gpus.values():
        if gpu.integrated:
            yield f"GPU {gpu.index} shares its memory with the CPU, so bytes are not measured."
        elif gpu.coherent:
            yield (
                f"Linux may keep file caches in the memory of GPU {gpu.index}. Its free memory is "
                "not watched for other processes, and heavy file I/O can spoil figures in bytes."
            )
        if watch.under_mps(gpu):
            yield f"GPU {gpu.index} is under MPS, which can change its figures: compare like runs."
        if nvml.persistent(gpu.uuid) is False:
            yield f"GPU {gpu.index} is not in persistence mode, so processes may start slowly."
