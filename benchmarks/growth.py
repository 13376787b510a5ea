from functools import cache

import allocbench.suite as ab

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

_steps = cache(ab.GrowthSteps)


def steps_for(setup: ab.Setup) -> ab.GrowthSteps:
    settings = setup.settings
    return _steps(settings.get("arrays", 100_000), settings.get("large_bytes", 16 * ab.MiB))


@ab.tracked
class Growth(ab.Suite):
    """How should one large array and many small ones be kept, when they grow unpredictably?

    Every strategy is filled from the host, grows in the same seeded steps, and is then read by a
    kernel that checks each byte.
    """

    title = "Growing arrays"
    order = 80
    version = "2"
    metrics = {
        "startup": ab.SECONDS,
        "fill": ab.SECONDS,
        "grow": ab.HEADLINE_SECONDS,
        "read": ab.SECONDS,
        **ab.MEMORY_METRICS,
        "requested_bytes": ab.Metric("bytes", ab.Role.CONTEXT),
    }
    ranked_by = ("grow",)
    ranked_across = ("strategy",)
    columns = ("startup", "fill", "read", "peak_bytes")
    standard = ("cuda-malloc", "async-pool:release=max", "rmm-pool", "vmm")
    steady = True
    parsers = {"arrays": ab.whole(1, 10_000_000), "large_bytes": ab.positive_size}
    kernels = ("moves", "heap")

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        setup.need_kernels()
        if setup.traits.free_order is ab.FreeOrder.TOGETHER:
            raise ab.Unsupported("one block for everything is cuda-malloc's over-allocate")
        # Pinning a block for each small array would take minutes.
        usual = ("repack",) if setup.traits.memory is ab.Memory.MAPPED else FOR_EVERY_ALLOCATOR
        names = BY_ALLOCATOR.get(setup.spec.name, usual)
        # Threads contend for the in-kernel heap, so its times vary too much to bound. A process
        # gets only one new heap, so the second strategy on it needs another process.
        return [
            ab.Case(
                {"strategy": name},
                headline=not name.startswith("heap"),
                alone=name == "heap-staged",
                last=name == "reallocate",
            )
            for name in names
        ]

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        plan = steps_for(setup)
        final = int(plan.final.sum())
        held = int(plan.limits.sum()) if case["strategy"] == "over-allocate" else final
        return ab.Footprint.of(held, setup.traits.memory, host=final + plan.table_bytes)

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        strategy = ab.GROWTH_STRATEGIES[case["strategy"]](bench, steps_for(bench.setup))
        figures.time("startup", ab.SYSTEM, strategy.start)
        figures.time("fill", ab.SYSTEM, strategy.fill)
        figures.time("grow", strategy.grow_exponent, strategy.grow)
        figures.notes["calls"] = strategy.allocator_calls
        contents = strategy.contents()
        for _ in range(3):
            figures.time("read", ab.GPU_BOUND, lambda: contents.check("the grown arrays"))
        bench.defer(strategy.release)
        figures.memory(strategy.meter)
        figures.set("requested_bytes", strategy.growth.final.sum())
        if strategy.remark:
            figures.remark(strategy.remark)
