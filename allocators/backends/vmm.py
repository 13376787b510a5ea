"""Reserved addresses, with physical chunks mapped on demand."""

import threading
from bisect import bisect
from contextlib import suppress

from allocators import cuda
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.errors import CudaError, OutOfMemory
from allocators.settings import flag, positive_size
from allocators.sizes import MiB, round_up

_ALIGNMENT = 256


class Reservation:
    """A range of addresses that can gain memory without moving. Its device must be current."""

    def __init__(self, device: cuda.Device, nbytes: int, chunk: int, peers: bool = True) -> None:
        driver = cuda.bindings()
        self._kind = driver.CUmemAllocationProp()
        self._kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        device.locate(self._kind.location)
        users = [device, *device.peers()] if peers else [device]
        self._access = [each.read_write_access() for each in users]
        minimum = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self.chunk = round_up(
            chunk, cuda.call("cuMemGetAllocationGranularity", self._kind, minimum)
        )
        self.nbytes = round_up(nbytes, self.chunk)
        self.base = int(cuda.call("cuMemAddressReserve", self.nbytes, 0, 0, 0))
        self._mapped: set[int] = set()

    def back(self, start: int, end: int) -> None:
        """Maps every chunk that these offsets touch."""
        for index in range(start // self.chunk, (end - 1) // self.chunk + 1):
            if index not in self._mapped:
                address = self.base + index * self.chunk
                memory = cuda.call("cuMemCreate", self.chunk, self._kind, 0)
                try:
                    cuda.call("cuMemMap", address, self.chunk, 0, memory, 0)
                finally:
                    cuda.call("cuMemRelease", memory)  # the mapping keeps it alive
                try:
                    cuda.call(
                        "cuMemSetAccess", address, self.chunk, self._access, len(self._access)
                    )
                except Exception:
                    cuda.call("cuMemUnmap", address, self.chunk)
                    raise
                self._mapped.add(index)

    def release(self, start: int, end: int) -> None:
        """Unmaps every chunk that lies wholly between these offsets."""
        inside = range(-(-start // self.chunk), end // self.chunk)
        for index in [index for index in self._mapped if index in inside]:
            cuda.call("cuMemUnmap", self.base + index * self.chunk, self.chunk)
            self._mapped.remove(index)

    def close(self) -> None:
        self.release(0, self.nbytes)
        cuda.call("cuMemAddressFree", self.base, self.nbytes)


def _reserve_most(device: cuda.Device, chunk: int, peers: bool) -> Reservation:
    """Reserves twice the device's memory, and halves that while it is refused, as where addresses
    are short. The last try is one chunk, and its error is the one that is raised."""
    nbytes = 2 * device.total_bytes
    while nbytes > chunk:
        with suppress(OutOfMemory, CudaError):
            return Reservation(device, nbytes, chunk, peers)
        nbytes //= 2
    return Reservation(device, chunk, chunk, peers)


class Vmm(Allocator):
    """First fit in one reservation. Chunks stay mapped until `trim`, or until memory runs out."""

    traits = Traits(Memory.DEVICE, FreeOrder.SYNCHRONOUS, caches=True)
    parsers = {"chunk": positive_size, "peers": flag}

    def __init__(
        self, device: cuda.Device | None, *, chunk: int = 32 * MiB, peers: bool = True
    ) -> None:
        super().__init__(device)
        self.open_to_peers = peers
        self._range = _reserve_most(self.device, chunk, peers)
        self._gaps = [(0, self._range.nbytes)]
        self._lock = threading.RLock()

    def _allocate(self, nbytes: int, stream: int) -> int:
        size = round_up(nbytes, _ALIGNMENT)
        with self._lock:
            for position, (start, end) in enumerate(self._gaps):
                if end - start >= size:
                    self._back(start, start + size)
                    rest = [(start + size, end)] if start + size < end else []
                    self._gaps[position : position + 1] = rest
                    return self._range.base + start
        raise OutOfMemory(f"allocating {nbytes} bytes: no gap in the reserved addresses")

    def _back(self, start: int, end: int) -> None:
        try:
            self._range.back(start, end)
        except OutOfMemory:
            self._trim()
            try:
                self._range.back(start, end)
            except OutOfMemory:
                self._trim()
                raise

    def _free(self, pointer: int, nbytes: int, stream: int) -> None:
        start = pointer - self._range.base
        end = start + round_up(nbytes, _ALIGNMENT)
        with self._lock:
            gaps = self._gaps
            first = last = bisect(gaps, (start, end))
            if first and gaps[first - 1][1] == start:
                first -= 1
                start = gaps[first][0]
            if last < len(gaps) and gaps[last][0] == end:
                end = gaps[last][1]
                last += 1
            gaps[first:last] = [(start, end)]

    def _trim(self) -> None:
        with self._lock:
            for start, end in self._gaps:
                self._range.release(start, end)

    def _close(self) -> None:
        self._range.close()
