"""Models of allocators: each plays one device's calls, and says what it would hold.

They count the device memory that an allocator takes, apart from the CUDA context.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from allocators import Spec, SpecError, Unsupported
from allocbench.memory.models import pools, torch
from allocbench.memory.models.calls import Calls, Cap, Prediction
from allocbench.traces.trace import Trace

__all__ = ["MODELS", "NO_CAP", "Calls", "Cap", "Prediction", "modelled", "predict"]


class Model(NamedTuple):
    predict: Callable[[Calls, Spec, Cap, Spec | None], Prediction]
    """The last argument is the allocator that the trace was recorded on."""
    settings: tuple[str, ...] = ()
    """The settings that it follows."""


MODELS = {
    "torch": Model(torch.predict, torch.SETTINGS),
    "best-fit": Model(pools.best_fit, ("chunk",)),
    "cuda-malloc": Model(pools.cuda_malloc),
    "cupy-pool": Model(pools.cupy_pool),
    "rmm-pool": Model(pools.rmm_pool, ("initial",)),
    "slab": Model(pools.slab),
}
NO_CAP = Cap()


def modelled(allocator: str | None) -> Spec | None:
    """Returns the spec if there is a model of it."""
    with suppress(SpecError, Unsupported):
        spec = Spec.parse(allocator or "")
        if spec.name in MODELS and spec.settings.keys() <= set(MODELS[spec.name].settings):
            return spec
    return None


def predict(calls: Calls | Trace, allocator: str, cap: Cap = NO_CAP) -> Prediction:
    """Plays the calls of one device on an allocator that is `modelled`."""
    calls = calls if isinstance(calls, Calls) else Calls(calls)
    if (spec := modelled(allocator)) is None:
        raise Unsupported(f"there is no model of {allocator}")
    calls = calls if spec.traits.graph_pools else calls.without_pools
    return MODELS[spec.name].predict(calls, spec, cap, modelled(calls.trace.allocator))
