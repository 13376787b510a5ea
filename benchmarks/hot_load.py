from contextlib import nullcontext

import numpy as np
from numpy.typing import NDArray

import allocbench.suite as ab

WARM_SECONDS = 0.2
ONLY_WHEN_NAMED = ("managed", "plugin")
FROM_FILE = [
    *(ab.Case({"weights": way}, group="file") for way in ("pageable", "registered", "ring")),
    ab.Case({"weights": "pinned", "role": "floor"}, headline=False, group="file"),
]
"""The last is no loader's to choose."""


def tensors(setup: ab.Setup) -> NDArray[np.int64]:
    return (setup.workload or ab.generators.default_model()).sizes_at_peak()


@ab.tracked
class HotLoad(ab.Suite):
    """How long does a model take to load and unload, and how much memory does it hold?

    A cold load is the first on a new allocator, and a warm one follows an unload. The `_copy`
    metrics also copy the weights in, from pinned memory. On the host a copy overlaps nothing, so
    there it follows the plain load, and its time is added. The cases with `weights` load from
    pageable memory, as from a mapped file, in each of the ways that loaders do.
    """

    title = "Allocating a model"
    order = 10
    default_workload = "a generated model of 3,000 tensors and 2 GiB"
    felt_by = "warm_load_copy"
    caveat = "hot_load only allocates, on an idle GPU, so it shows neither copies nor stutter."
    version = "2"
    metrics = {
        "startup": ab.SECONDS,
        "cold_load": ab.HEADLINE_SECONDS,
        "warm_load": ab.HEADLINE_SECONDS,
        "unload": ab.HEADLINE_SECONDS,
        "cold_load_copy": ab.SECONDS,
        "warm_load_copy": ab.SECONDS,
        "load_with_weights": ab.HEADLINE_SECONDS,
        "read": ab.SECONDS,
        **ab.MEMORY_METRICS,
        "held_bytes": ab.BYTES,
        "requested_bytes": ab.Metric("bytes", ab.Role.CONTEXT),
    }
    ranked_by = ("warm_load", "load_with_weights")
    ranked_across = ("weights",)
    columns = ("startup", "cold_load", "unload", "read", "peak_bytes", "held_bytes")
    quick = ab.MAIN_STRATEGIES
    standard = tuple(
        spec
        for spec in dict.fromkeys((*ab.MAIN_STRATEGIES, *ab.BUILT_IN, *ab.CPP_POOLS))
        if spec not in ONLY_WHEN_NAMED
    )
    parsers = {"weights": ab.one_of(*ab.loaders.WAYS, "all")}
    least_lanes = 0
    takes_workload = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        if not (chosen := setup.settings.get("weights")):
            is_baseline = setup.is_standard and setup.allocator == "cuda-malloc"
            return [ab.Case(), *(FROM_FILE if is_baseline and not setup.workload else ())]
        if setup.traits.memory.on_host:
            raise ab.Unsupported("its blocks are on the host, so no weights go to the device")
        return [case for case in FROM_FILE if chosen in (case["weights"], "all")]

    def is_steady(self, setup: ab.Setup, case: ab.Case) -> bool:
        """Pinning, touching and copying gigabytes takes seconds, and varies little."""
        return "weights" in case.params or (setup.traits.memory.on_host and bool(setup.devices))

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        nbytes = int(tensors(setup).sum())
        source = nbytes + ab.loaders.RING_BYTES if "weights" in case.params else 0
        return ab.Footprint.of(nbytes, setup.traits.memory, host=ab.Staging.BYTES + source)

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        if "weights" in case.params:
            load_from_file(bench, case["weights"], figures)
            return
        sizes, staging, traits = tensors(bench.setup), ab.Staging(bench), bench.traits
        nbytes, on_host = ab.slab_bytes(sizes), traits.memory.on_host
        starts_again = traits.resets and not on_host
        with bench.scope() if starts_again else nullcontext():
            meter = bench.meter()
            with figures.batch(ab.SYSTEM) as times:
                allocator = bench.start(workload_bytes=nbytes)
                times["startup"] = bench.startup_seconds
            model = ab.ModelLoader(bench, allocator, sizes, staging)
            load_cold(model, meter, figures)
            if not on_host:
                load_weights(model, figures, "warm_load_copy")
        if starts_again:
            model = ab.ModelLoader(bench, bench.start(workload_bytes=nbytes), sizes, staging)
            load_weights(model, figures, "cold_load_copy")

        # Last, because what these give back to the driver slows copies for a while.
        if cycle(model, figures, with_weights=on_host) < WARM_SECONDS:
            for _ in ab.repeats(WARM_SECONDS):
                cycle(model, figures)
        figures.set("requested_bytes", sizes.sum())
        figures.notes["calls"] = len(sizes)


def load_from_file(bench: ab.Bench, way: str, figures: ab.Figures) -> None:
    """Times warm loads whose weights take that way."""
    sizes, stream = tensors(bench.setup), bench.lane.stream
    file = bench.once("file", lambda: ab.loaders.MappedWeights(bench, sizes))
    blocks = bench.blocks(bench.start(workload_bytes=ab.slab_bytes(sizes)), sizes)
    unload = ab.OpSequence(bench.lane).free(blocks, stream).wait(stream)
    ab.OpSequence(bench.lane).allocate(blocks, stream).run()
    cpu_exponent = ab.copy_exponent(bench.traits) if way == "pinned" else ab.SYSTEM
    for _ in ab.repeats(WARM_SECONDS, most=5):
        load = file.loader(way, blocks)
        unload.run()
        figures.time("load_with_weights", cpu_exponent, load)
        file.check(blocks)
    if way == "pinned":
        figures.remark("pinned before the load began, so no loader can reach this")
    figures.notes["calls"] = len(sizes)


def load_cold(model: ab.ModelLoader, meter: ab.Meter, figures: ab.Figures) -> None:
    """Loads, reads and unloads the model, and reports the memory."""
    seconds = figures.time("cold_load", ab.SYSTEM, model.load.run)
    if model.blocks.memory.on_host:
        model.measure_weights(figures, "cold_load_copy", seconds)
        weights = model.weights()
    else:
        weights = ab.Spans.of(model.load.lane, model.blocks).fill()
    meter.read()
    read_exponent = ab.GPU_BOUND if weights.by_kernel else ab.SYSTEM
    figures.time("read", read_exponent, lambda: weights.check("the tensors"))
    model.unload.run()
    figures.memory(meter, held_bytes=meter.read().total)


def load_weights(model: ab.ModelLoader, figures: ab.Figures, metric: str) -> None:
    model.measure_weights(figures, metric)
    model.check_weights()
    model.unload.run()


def cycle(model: ab.ModelLoader, figures: ab.Figures, with_weights: bool = False) -> float:
    """Times a warm load and an unload, and returns their seconds."""
    cpu_exponent = ab.warm_exponent(model.blocks.allocator.traits)
    seconds = figures.time("warm_load", cpu_exponent, model.load.run)
    model.check_disjoint()
    if with_weights:
        model.measure_weights(figures, "warm_load_copy", seconds)
        model.check_weights()
    return seconds + figures.time("unload", cpu_exponent, model.unload.run)
