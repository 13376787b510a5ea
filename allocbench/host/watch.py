"""Looks for other processes on the GPUs that are measured."""

import os
import time
from collections.abc import Mapping

from allocators.sizes import MiB, format_size
from allocbench.host import nvml, system
from allocbench.host.driver_queries import Gpu

_BUSY_PERCENT = 20
_MEMORY_DRIFT = 64 * MiB  # less than any context takes
_HELD_BYTES = 256 * MiB  # more than an idle GPU shows, and less than a context on an A100 or H100
_MPS_SERVER = "nvidia-cuda-mps-server"


class Watch:
    """Ask it only while no worker is alive."""

    def __init__(self, gpus: Mapping[int, Gpu]) -> None:
        self._gpus = gpus
        self._first_free: dict[tuple[object, int], int] = {}

    def other_work(self) -> str | None:
        return next(filter(None, (_listed(g) or _unlisted(g) for g in self._gpus.values())), None)

    def disturbance(self, driver: object, free_bytes: Mapping[int, int]) -> str | None:
        """Looks after a sample, by NVML and by the free memory that a driver's worker found."""
        for index, free in free_bytes.items():
            moved = abs(free - self._first_free.setdefault((driver, index), free))
            if moved > _MEMORY_DRIFT and _only_processes_take_memory(self._gpus[index]):
                size = format_size(moved)
                return f"another process moved the free memory of GPU {index} by {size}"
        return next(filter(None, map(_listed, self._gpus.values())), None)


def _only_processes_take_memory(gpu: Gpu) -> bool:
    return not (gpu.integrated or gpu.coherent)


def under_mps(gpu: Gpu) -> bool:
    return gpu.mps or bool(_mps_servers(gpu, nvml.computing_processes(gpu.uuid) or []))


def _mps_servers(gpu: Gpu, computing: list[int]) -> list[int]:
    """Picks out the server, which our own `cuInit` starts. One that is outside our container has
    no name here, but CUDA says that there is one."""
    names = {pid: nvml.process_name(pid) or system.program_of(pid) for pid in computing}
    named = [pid for pid, name in names.items() if os.path.basename(name or "") == _MPS_SERVER]
    nameless = [pid for pid, name in names.items() if not name]
    return named or (nameless[:1] if gpu.mps else [])


def _listed(gpu: Gpu) -> str | None:
    """Names the processes that NVML lists. This one may be a notebook that has a context."""
    for pause in (0, 0.2):  # NVML can list a worker for a moment after it has gone
        time.sleep(pause)
        computing = nvml.computing_processes(gpu.uuid) or []
        users = set(computing).difference(_mps_servers(gpu, computing))
        users.update(nvml.mps_clients(gpu.uuid) or ())
        if not (pids := [*map(str, sorted(users - {os.getpid()}))]):
            return None
    return f"another process is computing on GPU {gpu.index} (pid {', '.join(pids)})"


def _unlisted(gpu: Gpu) -> str | None:
    """Finds a process that a container hides, by the load that it keeps up or by its memory."""
    for _ in range(8):  # the load looks back for up to a second
        if (percent := nvml.utilisation_percent(gpu.uuid) or 0) >= _BUSY_PERCENT:
            found = f"another process is computing on GPU {gpu.index}, which is {percent}% busy"
        elif (held := _unexplained_bytes(gpu)) > _HELD_BYTES:
            found = f"a process that NVML doesn't list holds {format_size(held)} of GPU {gpu.index}"
        else:
            return None
        time.sleep(0.25)
    return found


def _unexplained_bytes(gpu: Gpu) -> int:
    """Returns the memory in use, unless there is a harmless user whose it could be."""
    listed = nvml.computing_processes(gpu.uuid) or nvml.drawing_processes(gpu.uuid)
    if listed or gpu.mps or system.has_cuda_context() or not _only_processes_take_memory(gpu):
        return 0
    return nvml.used_bytes(gpu.uuid) or 0
