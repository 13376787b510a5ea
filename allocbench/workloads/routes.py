"""The ways in which bytes get from one lane's memory to another's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from itertools import permutations
from typing import Self

import numpy as np

from allocators import CudaError, Unsupported
from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane, Stream
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WORD, check_disjoint
from allocbench.workloads.weights import slab_bytes

THROUGH_HOST = "no peer access: went through the host"
CLOSED_TO_PEERS = "its memory is closed to peers, so copies may go through the host"
_INVALID_VALUE = 1


class Route(StrEnum):
    DIRECT = "direct"
    """`cudaMemcpyAsync`."""
    PEER_API = "peer-api"
    """`cudaMemcpyPeerAsync`."""
    STAGED = "staged"
    """Kernels fill and empty a `cudaMalloc` buffer on each side, and only those are copied."""
    HOST = "host"
    """D2H into pinned memory, then H2D."""
    KERNEL = "kernel"
    """A kernel of the sender writes to the target, which must be open to it."""


def enable_peer_access(lanes: Iterable[Lane]) -> None:
    """Turns on peer access between all the devices that allow it."""
    devices = {lane.device.index: lane.device for lane in lanes}
    for device, peer in permutations(devices.values(), 2):
        if device.can_access(peer):
            device.enable_access(peer)


@contextmanager
def refusable(route: str) -> Iterator[None]:
    """Skips the case if the driver rejects a copy, as it does under the CUDA 11.2 fault."""
    try:
        yield
    except CudaError as error:
        if error.code != _INVALID_VALUE:
            raise
        raise Unsupported(f"the driver refuses {route} ({error}); see `doctor`") from error


def lane_blocks(bench: Bench, sizes: list[int]) -> list[Blocks]:
    """Allocates these sizes on each lane from the allocator under test, ready for any stream."""
    sharing = max(map(bench.setup.devices.count, bench.setup.devices))
    allocators = bench.start_on_all(sharing * slab_bytes(np.array(sizes)))
    found = [bench.blocks(allocator, sizes) for allocator in allocators]
    for lane, blocks in zip(bench.lanes, found, strict=True):
        with lane.nearby():
            OpSequence(lane).allocate(blocks, lane.stream).wait(lane.stream).run()
    check_disjoint(*found)
    return found


@dataclass(frozen=True)
class PeerCopy:
    """A route from one lane to another. It has two halves, each on the stream of its own lane."""

    route: Route
    sender: Lane
    receiver: Lane
    outbox: int = 0
    inbox: int = 0

    @classmethod
    def open(cls, bench: Bench, route: Route, sender: Lane, receiver: Lane, nbytes: int) -> Self:
        """Opens a route, with the buffers that it needs for that many bytes."""
        outbox = inbox = 0
        if route is Route.HOST:
            outbox = inbox = bench.buffer("pinned", nbytes, sender, "outbox")
        elif route is Route.STAGED:
            outbox = bench.buffer("cuda-malloc", nbytes, sender, "outbox")
            inbox = bench.buffer("cuda-malloc", nbytes, receiver, "inbox")
        return cls(route, sender, receiver, outbox, inbox)

    def depart(self, sequence: OpSequence, target: int, source: int, nbytes: int) -> None:
        stream = self.sender.stream
        match self.route:
            case Route.DIRECT:
                sequence.copy(target, source, nbytes, stream)
            case Route.PEER_API:
                self._copy_to_peer(sequence, target, source, nbytes)
            case Route.STAGED:
                _copy_by_kernel(sequence, self.outbox, source, nbytes, stream)
                self._copy_to_peer(sequence, self.inbox, self.outbox, nbytes)
            case Route.HOST:
                sequence.copy(self.outbox, source, nbytes, stream)
            case Route.KERNEL:
                _copy_by_kernel(sequence, target, source, nbytes, stream)

    def arrive(self, sequence: OpSequence, target: int, nbytes: int) -> None:
        """Adds the receiver's half. Its stream must have been ordered after the departure."""
        if self.route is Route.STAGED:
            _copy_by_kernel(sequence, target, self.inbox, nbytes, self.receiver.stream)
        elif self.route is Route.HOST:
            sequence.copy(target, self.inbox, nbytes, self.receiver.stream)

    def send(self, target: int, source: int, nbytes: int) -> float:
        """Runs both halves. Returns the seconds between two events on the sender's stream."""
        there, here = self.receiver.stream, self.sender.stream
        with OpSequence(self.sender).timed_on(here) as sequence:
            self.depart(sequence, target, source, nbytes)
            if self.inbox:
                self.arrive(sequence.after(there, here), target, nbytes)
                sequence.after(here, there)
        return sequence.run()

    def _copy_to_peer(self, sequence: OpSequence, target: int, source: int, nbytes: int) -> None:
        ends = (target, self.receiver.device.context, source, self.sender.device.context)
        sequence.enqueue("cuMemcpyPeerAsync", self.sender.stream, *ends, nbytes)


def _copy_by_kernel(
    sequence: OpSequence, target: int, source: int, nbytes: int, stream: Stream
) -> None:
    words = nbytes // WORD
    sequence.launch("transform", stream, words, target, source, words, 0, 0)
