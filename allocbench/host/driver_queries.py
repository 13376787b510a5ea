"""Questions to the driver. Each is asked in a worker, since asking initialises CUDA."""

import ctypes
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from allocators import CudaError, OutOfMemory, Spec, Unsupported, cuda
from allocators.base import require
from allocbench.errors import Refusal
from allocbench.host.forks import LIBRARY
from allocbench.measure import kernels

DRIVER_ERRORS = (Unsupported, CudaError, OutOfMemory)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    uuid: str
    pci_address: str
    total_bytes: int
    architecture: str
    integrated: bool
    peer_ranks: dict[int, int]
    """CUDA's performance rank of the link to each device that this one can access."""
    mps: bool = False
    """Its work goes through NVIDIA's Multi-Process Service."""
    coherent: bool = False
    """Linux may use its memory as its own, and keep file caches there, as on a GH200."""


@dataclass(frozen=True)
class Library:
    """The `libcuda` that a worker really has."""

    path: str
    version: str
    cuda_version: str
    gpus: list[Gpu]


def label(folder: Path | None) -> str:
    return f"--driver {folder}" if folder else "the NVIDIA driver"


def identify(folder: Path | None) -> Library | None:
    """Describes the driver without making a context. Returns None if none is installed."""
    where = label(folder)
    try:
        return _describe(ctypes.CDLL(str(folder / LIBRARY) if folder else LIBRARY))
    except OSError as error:
        absent = str(error).startswith(f"{LIBRARY}: cannot open shared object file")
        if not folder and absent and not Path("/dev/nvidiactl").exists():
            return None
        raise Refusal(f"{where} has no usable {LIBRARY}: {error}") from None
    except DRIVER_ERRORS as error:
        raise Refusal(f"{where} can't be used: {error}") from None


def _describe(library: ctypes.CDLL) -> Library:
    number = ctypes.c_int()
    if not hasattr(library, "cuDriverGetVersion"):
        raise Unsupported(f"its {LIBRARY} is not a CUDA driver")
    library.cuDriverGetVersion(ctypes.byref(number))
    major, minor = number.value // 1000, number.value % 1000 // 10
    _check_bindings(major)
    count = cuda.device_count()
    path = _file_at(ctypes.cast(library.cuDriverGetVersion, ctypes.c_void_p).value or 0)
    if (called := _file_at(cuda.address("cuInit"))) != path:
        raise Unsupported(f"{called} was loaded in place of {path}")
    devices = [cuda.Device(index) for index in range(count)]
    gpus = [_describe_gpu(device, devices) for device in devices]
    return Library(str(path), version_of(path) or f"cuda-{major}.{minor}", f"{major}.{minor}", gpus)


def _check_bindings(driver_major: int) -> None:
    if 0 < driver_major < 12:
        raise Unsupported(f"it supports CUDA {driver_major}, and allocbench needs 12 or later")
    advice = f"install allocbench with its cu{12 if driver_major == 12 else 13} extra"
    try:
        version = cuda.bindings().CUDA_VERSION // 1000
        require("cuda.bindings.nvrtc")
    except Unsupported:
        raise Unsupported(f"cuda-bindings is not installed; {advice}") from None
    if 0 < driver_major < version:
        raise Unsupported(f"it supports CUDA {driver_major}, not {version}; {advice}")


def _file_at(address: int) -> Path:
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *_, name = line.split(maxsplit=5)
        start, end = (int(part, 16) for part in span.split("-"))
        if start <= address < end:
            return Path(name)
    raise Unsupported("its functions lie in no file")


def version_of(path: Path) -> str | None:
    """Reads the version inside the library, since a file can be renamed, or else in its name."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = content.rfind(b"nvidia-application-profiles-")
        inside = content[at : at + 60].decode("latin-1") if at >= 0 else ""
    found = re.search(r"\d{3,}(\.\d+){1,2}", inside) or re.search(r"\d{3,}(\.\d+){1,2}$", path.name)
    return found[0] if found else None


def _describe_gpu(device: cuda.Device, devices: list[cuda.Device]) -> Gpu:
    rank = cuda.bindings().CUdevice_P2PAttribute.CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK
    ranks = {
        peer.index: int(cuda.call("cuDeviceGetP2PAttribute", rank, device.handle, peer.handle))
        for peer in devices
        if device.can_access(peer)
    }
    return Gpu(
        device.index,
        device.name,
        device.uuid,
        device.pci_address,
        device.total_bytes,
        kernels.architecture(device),
        bool(device.attribute("INTEGRATED")),
        ranks,
        _has(device, "MPS_ENABLED"),
        _has(device, "NUMA_CONFIG") or _has(device, "PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES"),
    )


def _has(device: cuda.Device, attribute: str) -> bool:
    try:
        return bool(device.attribute(attribute))
    except (AttributeError, *DRIVER_ERRORS):  # the bindings or the driver are older than it
        return False


def free_bytes(indices: list[int]) -> dict[int, int]:
    """Makes a context on each device, which a driver may refuse although it has started."""
    try:
        return {index: cuda.Device(index).free_bytes() for index in indices}
    except DRIVER_ERRORS as error:
        raise Refusal(f"the GPU can't be used: {error}") from None


def try_allocator(spec: str, devices: tuple[int, ...]) -> Iterator[str | None]:
    yield Spec.parse(spec).probe(cuda.Device(devices[0], devices[:1]) if devices else None)


def compile_all(wanted: list[tuple[str, str]]) -> dict[tuple[str, str], bytes]:
    try:
        return {pair: kernels.compile_cubin(*pair) for pair in wanted}
    except Unsupported as error:
        raise Refusal(str(error)) from None
