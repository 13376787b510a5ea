from functools import cache

from allocators import FreeOrder, Memory, Unsupported
from allocators.settings import positive_size, whole
from allocators.sizes import MiB
from allocbench.measure.bench import Bench
from allocbench.measure.suite import (
    HEADLINE_SECONDS,
    MEMORY_METRICS,
    SECONDS,
    Case,
    Footprint,
    Setup,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, Figures
from allocbench.runner.tracking import tracked
from allocbench.store.run import Metric, Role
from allocbench.workloads.growth.steps import GrowthSteps
from allocbench.workloads.growth.strategies import STRATEGIES

# Strategies that make few calls or none run on the baseline alone: the allocator hardly matters.
FOR_EVERY_ALLOCATOR = ("reallocate", "repack")
BY_ALLOCATOR = {
    "cuda-malloc": (
        *FOR_EVERY_ALLOCATOR,
        *("over-allocate", "chunk-table", "heap-zero-copy", "heap-staged"),
    ),
    "vmm": ("map-in-place",),
    "managed": ("on-demand",),
}

_schedule = cache(GrowthSteps)


def schedule(setup: Setup) -> GrowthSteps:
    settings = setup.settings
    return _schedule(settings.get("arrays", 100_000), settings.get("large_bytes", 16 * MiB))


@tracked
class Growth(Suite):
    """How should one large array and many small ones be kept, when they grow unpredictably?

    Every strategy is filled from the host, grows in the same seeded steps, and is then read by a
    kernel that checks each byte.
    """

    version = "2"
    metrics = {
        "startup": SECONDS,
        "fill": SECONDS,
        "grow": HEADLINE_SECONDS,
        "read": SECONDS,
        **MEMORY_METRICS,
        "requested_bytes": Metric("bytes", Role.CONTEXT),
    }
    ranked_by = ("grow",)
    ranked_across = ("strategy",)
    columns = ("startup", "fill", "read", "peak_bytes")
    standard = ("cuda-malloc", "async-pool:release=max", "rmm-pool", "vmm")
    parsers = {"arrays": whole(1, 10_000_000), "large_bytes": positive_size}
    kernels = ("moves", "heap")

    def cases(self, setup: Setup) -> list[Case]:
        if not setup.traits.memory.for_kernels:
            raise Unsupported("kernels don't work on this kind of memory")
        if setup.traits.free_order is FreeOrder.TOGETHER:
            raise Unsupported("one block for everything is cuda-malloc's over-allocate")
        # Pinning a block for each small array would take minutes.
        usual = ("repack",) if setup.traits.memory is Memory.MAPPED else FOR_EVERY_ALLOCATOR
        names = BY_ALLOCATOR.get(setup.spec.name, usual)
        # Threads contend for the in-kernel heap, so its times vary too much to bound. A process
        # gets only one new heap, so the second strategy on it needs another process.
        return [
            Case(
                {"strategy": name},
                headline=not name.startswith("heap"),
                alone=name == "heap-staged",
                last=name == "reallocate",
            )
            for name in names
        ]

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        plan = schedule(setup)
        final = int(plan.final.sum())
        held = int(plan.limits.sum()) if case["strategy"] == "over-allocate" else final
        return Footprint.of(held, setup.traits.memory, host=final + plan.table_bytes)

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        strategy = STRATEGIES[case["strategy"]](bench, schedule(bench.setup))
        figures.time("startup", SYSTEM, strategy.start)
        figures.time("fill", SYSTEM, strategy.fill)
        figures.time("grow", strategy.grow_k, strategy.grow)
        figures.notes["calls"] = strategy.allocator_calls
        contents = strategy.contents()
        for _ in range(3):
            figures.time("read", GPU_BOUND, lambda: contents.check("the grown arrays"))
        bench.defer(strategy.release)
        figures.memory(strategy.meter)
        figures.set("requested_bytes", strategy.schedule.final.sum())
        if strategy.remark:
            figures.remark(strategy.remark)
