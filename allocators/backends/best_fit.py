"""Blocks split and merged on the host, in one reserved range of addresses; see best_fit.h."""

from allocators import cuda
from allocators.backends._best_fit import Pool
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.settings import flag, one_of, positive_size
from allocators.sizes import MiB

CHUNK = 32 * MiB
BACKINGS = ("auto", "mapped", "cuda-malloc")
"""In the order of the header's `Backing`."""


class BestFit(Allocator):
    """Call `forget` or `trim` before destroying a stream on which blocks were freed."""

    traits = Traits(Memory.DEVICE, FreeOrder.ANY_STREAM, caches=True)
    parsers = {"chunk": positive_size, "backing": one_of(*BACKINGS), "peers": flag}

    def __init__(
        self,
        device: cuda.Device | None,
        *,
        chunk: int = CHUNK,
        backing: str = "auto",
        peers: bool = True,
    ) -> None:
        super().__init__(device)
        self.native = self._pool = Pool(chunk, BACKINGS.index(backing))
        self.open_to_peers = peers or not self._pool.maps
        for peer in self.device.peers() if peers else ():
            self._pool.open_to(peer.index)

    @property
    def held_bytes(self) -> int:
        """The device memory that it holds, in live blocks and free ones."""
        return self._pool.held_bytes

    def forget(self, stream: int) -> None:
        """Waits for a stream, and lets go of its handle."""
        with self._entered():
            self._pool.forget(stream)

    def _trim(self) -> None:
        self._pool.trim()

    def _close(self) -> None:
        self._pool.close()
