"""Reads the log that `launch/front/log.h` writes in each process of a user's program."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from allocbench.traces import limits
from allocbench.traces.driver_calls import DRIVER_CALL, Kind
from allocbench.traces.pairing import CALL, FAILED

_HEADER, _HEADER_BYTES = struct.Struct(f"<{9 + len(Kind)}Q"), 1 << 16
_RECORD = np.dtype(
    [
        *(("kind", "u1"), ("action", "u1"), ("device", "<u2")),
        *(("address", "<u8"), ("size", "<u8"), ("handle", "<u8")),
        *(("start_ns", "<i8"), ("end_ns", "<i8"), ("thread", "<i4"), ("result", "<i4")),
    ],
    align=True,
)
_PER_THREAD_STREAM, _OUT_OF_MEMORY = 2, 2
_ROWS_AT_ONCE = 1 << 16


class _Action(IntEnum):
    ALLOCATE = 0
    FREE = 1
    CREATE = 2
    RETAIN = 3
    MAP = 4
    UNMAP = 5
    RELEASE = 6
    RESET = 7


class DriverCalls(NamedTuple):
    device: NDArray[np.void]
    """A `CALL` for each block of device memory that was asked for or given back."""
    pinned: NDArray[np.void]
    timed: NDArray[np.void]
    """A `DRIVER_CALL` for each call, with times on the monotonic clock."""
    dropped: Counter[str]


@dataclass(frozen=True)
class DriverLog:
    path: Path
    calls: int = 0
    ended: bool = False
    error: int = 0
    """The `errno` with which writing stopped."""
    served: int = 0
    """How many allocations our own allocator gave."""
    refused: int = 0
    """How many times the library told the user of something that it could not do."""
    captures: int = 0
    allocating_ns: int = 0
    freeing_ns: int = 0
    most_used_bytes: int = 0
    """Of the fullest device, by anyone, if the process was asked to look."""
    allocations: Counter[Kind] = field(default_factory=Counter)

    @classmethod
    def open(cls, path: Path) -> Self:
        with path.open("rb") as file:
            numbers = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        calls, ended, *rest = numbers[:9]
        counts = +Counter(dict(zip(Kind, numbers[9:], strict=True)))
        return cls(path, calls, bool(ended), *rest, counts)  # type: ignore[call-arg]

    @classmethod
    def all_in(cls, folder: Path) -> list[Self]:
        return [cls.open(path) for path in sorted(folder.glob("*.driver"))]

    @property
    def libraries(self) -> list[str]:
        """The paths of those that the process had loaded when it allocated."""
        return self._lines(".libraries")

    @property
    def changed(self) -> list[str]:
        """The variables that we had set for it, and that had another value by then."""
        return self._lines(".changed")

    def _lines(self, suffix: str) -> list[str]:
        listing = self.path.with_suffix(suffix)
        return listing.read_text(errors="replace").splitlines() if listing.exists() else []

    def read(self, most_calls: int) -> DriverCalls:
        offset = _HEADER_BYTES if self.calls else 0
        records = np.fromfile(self.path, _RECORD, min(self.calls, most_calls), offset=offset)
        # Another thread may get an address before its free has returned, or been logged.
        frees = np.isin(records["action"], (_Action.FREE, _Action.UNMAP, _Action.RELEASE))
        order = np.argsort(np.where(frees, records["start_ns"], records["end_ns"]), kind="stable")
        records, frees, dropped = records[order], frees[order], Counter[str]()
        pairs = np.fromiter(chain.from_iterable(_lifetimes(records, dropped)), np.int64)
        call, origin = pairs[::2], pairs[1::2]

        is_ordered = (records["kind"] == Kind.STREAM_ORDERED) & (records["action"] <= _Action.FREE)
        streams = np.where(is_ordered, records["handle"], 0)
        streams = np.where(streams == _PER_THREAD_STREAM, ~records["thread"].astype("u8"), streams)
        blocks = np.empty(len(call), CALL)
        blocks["frees"], blocks["address"] = call != origin, origin
        blocks["address"][failed := records["result"][origin] != 0] = FAILED
        blocks["size"], blocks["device"] = records["size"][origin], records["device"][origin]
        blocks["stream"], blocks["thread"] = streams[call], records["thread"][call]

        timed = np.zeros(len(records), DRIVER_CALL)
        timed["frees"], timed["start_ns"] = frees, records["start_ns"]
        timed["nanoseconds"] = records["end_ns"] - records["start_ns"]
        timed["stream"], timed["thread"] = _folded(streams), _folded(records["thread"])
        for name in ("kind", "device"):  # a free has those of its block
            timed[name] = records[name]
            timed[name][call] = records[name][origin]
        np.add.at(
            timed["size"], call, blocks["size"] * ((blocks["frees"] == frees[call]) & ~failed)
        )
        is_pinned = records["kind"][origin] == Kind.PINNED
        is_call = records["action"] != _Action.RESET
        return DriverCalls(blocks[~is_pinned], blocks[is_pinned], timed[is_call], dropped)


def _folded(ids: NDArray[Any]) -> NDArray[np.int64]:
    """Numbers ids from 0. A service may start more threads than a trace has numbers for."""
    return np.unique(ids, return_inverse=True)[1] % limits.IDS


def _lifetimes(records: NDArray[np.void], dropped: Counter[str]) -> Iterator[tuple[int, int]]:
    """Yields the call that takes or gives back a block, with the call that took it."""
    live: dict[int, tuple[int, int]] = {}  # by address: the call, and its context
    handles: dict[int, list[int]] = {}  # the call, and its references; then by mapped address
    mappings: dict[int, tuple[int, list[int]]] = {}
    takes = np.isin(records["action"], (_Action.ALLOCATE, _Action.CREATE))
    last_taken = np.flatnonzero(takes).max(initial=-1)

    def let_go(memory: list[int], index: int) -> list[tuple[int, int]]:
        memory[1] -= 1
        return [] if memory[1] else [(index, memory[0])]

    columns = records[["kind", "action", "address", "size", "handle", "result"]]
    starts = range(0, len(records), _ROWS_AT_ONCE)
    rows = (row for at in starts for row in columns[at : at + _ROWS_AT_ONCE].tolist())
    for index, (kind, action, address, size, handle, result) in enumerate(rows):
        if result:
            if result == _OUT_OF_MEMORY and takes[index] and 0 < size < limits.REQUEST_BYTES:
                yield index, index
        elif kind == Kind.ARRAY:
            dropped["CUDA arrays, whose sizes only the driver knows, left out"] += 1
        elif action == _Action.ALLOCATE and size:
            if address in live:  # as a graph frees its own blocks
                yield index, live[address][0]
            live[address] = index, handle
            yield index, index
        elif action == _Action.FREE:
            if address in live:
                yield index, live.pop(address)[0]
            else:
                dropped["frees of memory that no recorded call gave, dropped"] += 1
        elif action == _Action.CREATE:
            handles[handle] = [index, 1]
            yield index, index
        elif action in (_Action.RETAIN, _Action.MAP) and handle in handles:
            handles[handle][1] += 1
            if action == _Action.MAP:
                mappings[address] = size, handles[handle]
        elif action == _Action.RELEASE and handle in handles:
            yield from let_go(handles[handle], index)
            if not handles[handle][1]:
                del handles[handle]
        elif action == _Action.UNMAP:
            end = address + size
            while address < end and address in mappings:
                size, memory = mappings.pop(address)
                address += size
                yield from let_go(memory, index)
        elif action == _Action.RESET and index < last_taken:  # the one at exit is no call's work
            for address in [each for each, (_, context) in live.items() if context == handle]:
                yield index, live.pop(address)[0]
