"""The driver calls that programs make round each allocation, and take to cost nothing."""

from collections.abc import Callable

import numpy as np

from allocators import cuda
from allocbench.measure.blocks import Ref
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WrongData

_CALLS_A_BATCH = 100
_DISABLE_TIMING = 2
_MEMORY_TYPES = (1, 2, 4)  # host, device, unified


class CheapCalls:
    """`block` is a live block, for the query about a pointer."""

    def __init__(self, lane: Lane, block: Ref) -> None:
        self._lane, self._answers = lane, np.zeros(4, np.uint64)
        kind, free, total, made = (self._answers.ctypes.data + 8 * index for index in range(4))
        stream, done, pending = lane.stream, lane.event(), lane.event()
        OpSequence(lane).record(done, stream).wait(stream).run()
        attribute = int(cuda.bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        self.kinds: dict[str, Callable[[OpSequence], object]] = {
            "pointer_query": lambda s: s.call(
                "cuPointerGetAttribute", lane, kind, attribute, block
            ),
            "mem_get_info": lambda s: s.call("cuMemGetInfo", lane, free, total),
            "event_create": lambda s: s.call("cuEventCreate", lane, made, _DISABLE_TIMING).call(
                "cuEventDestroy", lane, Ref(made)
            ),
            "event_record": lambda s: s.record(pending, stream),
            "event_query": lambda s: s.call("cuEventQuery", lane, done),
            "launch": lambda s: s.launch("spin", stream, 1, 0),
        }

    def timer(self, name: str) -> Callable[[], float]:
        """Returns a function that gives the calling thread's seconds for one call of that kind."""
        sequence = OpSequence(self._lane)
        for _ in range(_CALLS_A_BATCH):
            self.kinds[name](sequence)

        def run() -> float:
            seconds = sequence.run()
            self._lane.stream.wait()
            return seconds / _CALLS_A_BATCH

        run()  # a function's first call is slow
        return run

    def check(self) -> None:
        """Raises WrongData if a query's answer can't be true. Call it after all have run."""
        kind, free, total, _ = self._answers.tolist()
        if kind not in _MEMORY_TYPES:
            raise WrongData(f"cuPointerGetAttribute gave a live block the memory type {kind}")
        if not free <= total > 0:
            raise WrongData(f"cuMemGetInfo said that {free:,} of {total:,} bytes are free")
