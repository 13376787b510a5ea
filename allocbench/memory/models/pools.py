"""The allocators other than PyTorch's. All start empty."""

import numpy as np

from allocators import Spec
from allocators.backends import _best_fit
from allocators.backends.best_fit import CHUNK
from allocators.sizes import MiB, round_up
from allocbench.memory.models._heap import Step
from allocbench.memory.models._pools import CudaMalloc, CupyPool, RmmPool
from allocbench.memory.models.calls import Calls, Cap, Prediction

_SLAB_ALIGNMENT, _PAGE_BYTES = 256, 2 * MiB
_BEST_FIT_MOST_BYTES = 1 << 42
"""The memory of the driver that `_best_fit.place` makes up."""


def cuda_malloc(calls: Calls, spec: Spec, cap: Cap, recorded: Spec | None) -> Prediction:
    return calls.play(CudaMalloc(calls.pools, cap.nbytes))


def cupy_pool(calls: Calls, spec: Spec, cap: Cap, recorded: Spec | None) -> Prediction:
    return calls.play(CupyPool(calls.pools, cap.nbytes))


def rmm_pool(calls: Calls, spec: Spec, cap: Cap, recorded: Spec | None) -> Prediction:
    caches = calls.caches.copy()
    for stream in set(calls.trace.default_streams) & set(calls.trace.events["stream"].tolist()):
        caches[calls.caches == calls.cache_of(stream, 0)] = len(calls.pools)
    heap = RmmPool([*calls.pools, 0], cap.nbytes, spec.settings.get("initial", 0))
    return calls.play(heap, caches=caches)


def best_fit(calls: Calls, spec: Spec, cap: Cap, recorded: Spec | None) -> Prediction:
    """Runs the allocator's own code, as if all calls were on one stream."""
    sizes, chunk = np.ascontiguousarray(calls.trace.sizes), spec.settings.get("chunk", CHUNK)
    steps = np.minimum(calls.steps, np.uint8(Step.TRIM))

    def place(capacity: int) -> tuple[np.ndarray, np.ndarray]:
        offsets, held = _best_fit.place(sizes, calls.blocks, steps, chunk, capacity)
        return np.frombuffer(offsets, np.int64) >= 0, np.frombuffer(held, np.int64)

    placed, held = place(0)
    if not placed.all():  # terabytes, beside which what it wastes is nothing
        live = calls.trace.live_bytes(calls.trace.busiest_device)
        held = np.maximum.accumulate(-(-live // chunk) * chunk)[calls.places - 1]
    if held.max() <= cap.nbytes:
        return Prediction(held, calls.places, fits=True, last_fits=True, flushes=0)
    placed, within = place(min(cap.nbytes, _BEST_FIT_MOST_BYTES))
    fits = bool(placed.all())
    return Prediction(within if fits else held, calls.places, fits, bool(placed[-1]), flushes=1)


def slab(calls: Calls, spec: Spec, cap: Cap, recorded: Spec | None) -> Prediction:
    """Holds a model's tensors end to end, for as long as any is live."""
    padded = -(-calls.trace.sizes[calls.trace.events["block"]] // _SLAB_ALIGNMENT) * _SLAB_ALIGNMENT
    live = np.cumsum(np.where(calls.trace.events["frees"], -padded, padded))
    held = np.full(len(calls.steps), round_up(int(live.max()), _PAGE_BYTES))
    fits = bool(held[0] <= cap.nbytes)
    return Prediction(held, calls.places, fits, fits, flushes=0)
