"""What NVML knows. Any call may be missing or denied, and then the answer is None."""

from functools import cache
from typing import Any

_OF_A_LINK = ("Generation", "Width")


@cache
def _library() -> Any:
    import pynvml  # on first use: `report` imports the suites, and so this module

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(function: str, *arguments: object) -> Any:
    if not (nvml := _library()) or None in arguments:
        return None
    try:
        return getattr(nvml, f"nvml{function}")(*arguments)
    except (nvml.NVMLError, getattr(nvml, "NVMLLibraryMismatchError", nvml.NVMLError)):
        return None  # some functions that the library lacks raise the second, which is no NVMLError


def _handle(uuid: str) -> Any:
    """Finds a device by its UUID, since NVML and CUDA order devices differently."""
    return _ask("DeviceGetHandleByUUID", f"GPU-{uuid}") or _ask(
        "DeviceGetHandleByUUID", f"MIG-{uuid}"
    )


def kernel_driver() -> str | None:
    return str(_ask("SystemGetDriverVersion") or "") or None


def uuids() -> list[str]:
    """Lists the GPUs that this process may use, in NVML's form: `GPU-` and then CUDA's."""
    handles = (_ask("DeviceGetHandleByIndex", i) for i in range(_ask("DeviceGetCount") or 0))
    return [str(uuid) for handle in handles if (uuid := _ask("DeviceGetUUID", handle))]


def _processes(kind: str, uuid: str) -> list[int] | None:
    processes = _ask(f"DeviceGet{kind}RunningProcesses", _handle(uuid))
    return None if processes is None else [process.pid for process in processes]


def computing_processes(uuid: str) -> list[int] | None:
    """Has the MPS server in place of its clients. A container may see only its own processes."""
    return _processes("Compute", uuid)


def mps_clients(uuid: str) -> list[int] | None:
    return _processes("MPSCompute", uuid)


def drawing_processes(uuid: str) -> list[int] | None:
    return _processes("Graphics", uuid)


def process_name(pid: int) -> str | None:
    return str(_ask("SystemGetProcessName", pid) or "") or None


def used_bytes(uuid: str) -> int | None:
    """Returns what all processes hold, seen or not, without what the driver keeps for itself."""
    memory = _ask("DeviceGetMemoryInfo", _handle(uuid), _library() and _library().nvmlMemory_v2)
    return None if memory is None else int(memory.used)


def utilisation_percent(uuid: str) -> int | None:
    rates = _ask("DeviceGetUtilizationRates", _handle(uuid))
    return None if rates is None else int(rates.gpu)


def persistent(uuid: str) -> bool | None:
    mode = _ask("DeviceGetPersistenceMode", _handle(uuid))
    return None if mode is None else bool(mode)


def pcie_link(uuid: str) -> tuple[int | None, ...]:
    """Returns the link's generation and width as they are now, and then the most that it can do."""
    questions = (f"{which}PcieLink{what}" for which in ("Curr", "Max") for what in _OF_A_LINK)
    return tuple(_ask(f"DeviceGet{each}", _handle(uuid)) or None for each in questions)


def joined_by_nvlink(uuid: str, other: str) -> bool | None:
    index = _library() and _library().NVML_P2P_CAPS_INDEX_NVLINK
    status = _ask("DeviceGetP2PStatus", _handle(uuid), _handle(other), index)
    return None if status is None else bool(status == _library().NVML_P2P_STATUS_OK)
