from contextlib import nullcontext

import numpy as np
from numpy.typing import NDArray

from allocators.registry import BUILT_IN
from allocbench.measure.bench import Bench
from allocbench.measure.meter import Meter
from allocbench.measure.suite import (
    BYTES,
    HEADLINE_SECONDS,
    MAIN_STRATEGIES,
    MEMORY_METRICS,
    SECONDS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures, repeats, warm_exponent
from allocbench.measure.verify import Spans
from allocbench.runner.tracking import tracked
from allocbench.store.run import Metric, Role
from allocbench.traces.generators import default_model
from allocbench.workloads.weights import ModelLoader, Staging, slab_bytes

WARM_SECONDS = 0.2
ONLY_WHEN_NAMED = ("managed", "plugin")


def tensors(setup: Setup) -> NDArray[np.int64]:
    return (setup.workload or default_model()).sizes_at_peak()


@tracked
class HotLoad(Suite):
    """How long does a model take to load and unload, and how much memory does it hold?

    A cold load is the first on a new allocator, and a warm one follows an unload. The `_copy`
    metrics also copy the weights in, from pinned memory. On the host a copy overlaps nothing, so
    there it follows the plain load, and its time is added.
    """

    version = "2"
    metrics = {
        "startup": SECONDS,
        "cold_load": HEADLINE_SECONDS,
        "warm_load": HEADLINE_SECONDS,
        "unload": HEADLINE_SECONDS,
        "cold_load_copy": SECONDS,
        "warm_load_copy": SECONDS,
        "read": SECONDS,
        **MEMORY_METRICS,
        "held_bytes": BYTES,
        "requested_bytes": Metric("bytes", Role.CONTEXT),
    }
    ranked_by = ("warm_load",)
    columns = ("startup", "cold_load", "unload", "read", "peak_bytes", "held_bytes")
    quick = MAIN_STRATEGIES
    standard = (
        *MAIN_STRATEGIES,
        *(name for name in BUILT_IN if name not in (*MAIN_STRATEGIES, *ONLY_WHEN_NAMED)),
    )
    least_lanes = 0
    takes_workload = True

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        return Footprint.of(int(tensors(setup).sum()), setup.traits.memory, host=Staging.BYTES)

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        sizes, staging, traits = tensors(bench.setup), Staging(bench), bench.traits
        nbytes, on_host = slab_bytes(sizes), traits.memory.on_host
        starts_again = traits.resets and not on_host
        with bench.scope() if starts_again else nullcontext():
            meter = bench.meter()
            with figures.batch(SYSTEM) as times:
                allocator = bench.start(workload_bytes=nbytes)
                times["startup"] = bench.startup_seconds
            model = ModelLoader(bench, allocator, sizes, staging)
            load_cold(model, meter, figures)
            if not on_host:
                load_weights(model, figures, "warm_load_copy")
        if starts_again:
            model = ModelLoader(bench, bench.start(workload_bytes=nbytes), sizes, staging)
            load_weights(model, figures, "cold_load_copy")

        # Last, because what these give back to the driver slows copies for a while.
        if cycle(model, figures, with_weights=on_host) < WARM_SECONDS:
            for _ in repeats(WARM_SECONDS):
                cycle(model, figures)
        figures.set("requested_bytes", sizes.sum())
        figures.notes["calls"] = len(sizes)


def load_cold(model: ModelLoader, meter: Meter, figures: Figures) -> None:
    """Loads, reads and unloads the model, and reports the memory."""
    seconds = figures.time("cold_load", SYSTEM, model.load.run)
    if model.blocks.memory.on_host:
        model.measure_weights(figures, "cold_load_copy", seconds)
        weights = model.weights()
    else:
        weights = Spans.of(model.load.lane, model.blocks).fill()
    meter.read()
    read_k = GPU_BOUND if weights.by_kernel else SYSTEM
    figures.time("read", read_k, lambda: weights.check("the tensors"))
    model.unload.run()
    figures.memory(meter, held_bytes=meter.read().total)


def load_weights(model: ModelLoader, figures: Figures, metric: str) -> None:
    model.measure_weights(figures, metric)
    model.check_weights()
    model.unload.run()


def cycle(model: ModelLoader, figures: Figures, with_weights: bool = False) -> float:
    """A warm load and an unload. Returns their seconds."""
    cpu_exponent = warm_exponent(model.blocks.allocator.traits)
    seconds = figures.time("warm_load", cpu_exponent, model.load.run)
    model.check_disjoint()
    if with_weights:
        model.measure_weights(figures, "warm_load_copy", seconds)
        model.check_weights()
    return seconds + figures.time("unload", cpu_exponent, model.unload.run)
