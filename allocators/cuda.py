"""A thin, checked layer over the CUDA driver API, on each device's primary context."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any
from uuid import UUID

from allocators.errors import CudaError, OutOfMemory, TooManyPeers, Unsupported, require

ABI = 12000
"""Native code calls each function as CUDA 12.0 declared it, which later drivers keep."""

_OUT_OF_MEMORY = 2
_TOO_MANY_PEERS = 711
_UNSUPPORTED = {
    34: "only the toolkit's stub library is installed",
    36: "the driver is too old for it",
    100: "no device",
    217: "peer access unsupported",
    800: "not permitted",
    801: "not supported",
}
PEER_ACCESS_ALREADY_ENABLED = 704


@cache
def bindings() -> ModuleType:
    return require("cuda.bindings.driver")


def error_for(code: int, doing: str) -> Exception:
    """The exception that stands for a CUresult."""
    if code == _OUT_OF_MEMORY:
        return OutOfMemory(f"{doing}: out of memory")
    if code == _TOO_MANY_PEERS:
        return TooManyPeers(
            f"{doing}: too many peers (the limit is 8 without NVSwitch); use fewer GPUs"
        )
    try:
        name = bindings().CUresult(code).name
    except ValueError:
        name = f"CUDA error {code}"
    if code in _UNSUPPORTED:
        return Unsupported(f"{doing}: {_UNSUPPORTED[code]} ({name})")
    return CudaError(f"{doing}: {name}", code, doing)


def call(function: str, *arguments: Any) -> Any:
    """Calls a driver function, and returns its result or results."""
    try:
        status, *results = getattr(bindings(), function)(*arguments)
    except (RuntimeError, OSError) as error:  # no libcuda, or one that lacks the function
        raise Unsupported(f"{function}: {str(error).splitlines()[0]}") from error
    if status:
        raise error_for(int(status), function)
    return results[0] if len(results) == 1 else tuple(results)


@cache
def address(function: str) -> int:
    """Where a driver function is, for native code."""
    pointer, _ = call("cuGetProcAddress", function.encode(), ABI, 0)
    if not pointer:
        raise Unsupported(f"the driver has no {function}")
    return int(pointer)


def call_stable(function: str, *arguments: int) -> None:
    """Calls a function whose Python form differs between CUDA 12 and 13, as `ABI` has it."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * len(arguments))
    if code := signature(address(function))(*arguments):
        raise error_for(code, function)


def device_count() -> int:
    call("cuInit", 0)
    return int(call("cuDeviceGetCount"))


class Device:
    """A GPU. Its context is made on first use.

    `among` names the devices that the program works on, and to which pools and VMM memory are
    opened. By default these are all that CUDA sees.
    """

    def __init__(self, index: int, among: Sequence[int] | None = None) -> None:
        if not 0 <= index < (count := device_count()):
            raise ValueError(f"there is no device {index}; CUDA sees {count}")
        self.index = index
        self.handle = call("cuDeviceGet", index)
        self._among = range(count) if among is None else sorted(set(among))

    @property
    def context(self) -> int:
        return _primary_context(self.index)

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def call(self, function: str, *arguments: Any) -> Any:
        """`call` with this device's context current."""
        with self.current():
            return call(function, *arguments)

    def attribute(self, name: str) -> int:
        key = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self.handle))

    @property
    def name(self) -> str:
        return _text(call("cuDeviceGetName", 256, self.handle))

    @property
    def uuid(self) -> str:
        # CUDA 12's plain name is an older call, which doesn't tell MIG instances from their GPU.
        suffix = "_v2" if hasattr(bindings(), "cuDeviceGetUuid_v2") else ""
        return str(UUID(bytes=bytes(call(f"cuDeviceGetUuid{suffix}", self.handle).bytes)))

    @property
    def pci_address(self) -> str:
        return _text(call("cuDeviceGetPCIBusId", 32, self.handle)).lower()

    @property
    def total_bytes(self) -> int:
        return int(call("cuDeviceTotalMem", self.handle))

    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def create_stream(self) -> int:
        """A stream that doesn't synchronise with the default one."""
        non_blocking = bindings().CUstream_flags.CU_STREAM_NON_BLOCKING
        return int(self.call("cuStreamCreate", int(non_blocking)))

    def can_access(self, peer: Device) -> bool:
        if peer.index == self.index:
            return False
        return bool(call("cuDeviceCanAccessPeer", self.handle, peer.handle))

    def peers(self) -> list[Device]:
        """The other devices that are able to reach this one's memory."""
        return [peer for peer in map(Device, self._among) if peer.can_access(self)]

    def enable_access(self, peer: Device) -> None:
        """Opens the peer's `cudaMalloc` memory to this device. Pools and VMM have other calls."""
        try:
            self.call("cuCtxEnablePeerAccess", peer.context, 0)
        except CudaError as error:
            if error.code != PEER_ACCESS_ALREADY_ENABLED:
                raise

    def locate(self, location: Any) -> None:
        """Makes a CUmemLocation name this device."""
        location.type = bindings().CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        location.id = self.index

    def read_write_access(self) -> Any:
        """The CUmemAccessDesc that opens memory to this device."""
        access = bindings().CUmemAccessDesc()
        self.locate(access.location)
        access.flags = bindings().CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        return access


@cache
def _primary_context(index: int) -> int:
    return int(call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", index)))


def _text(buffer: bytes) -> str:
    return buffer.partition(b"\0")[0].decode(errors="replace")
