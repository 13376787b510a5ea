import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import allocbench.suite as ab


class Traffic(NamedTuple):
    kernel_us: int
    rate: int
    """Requests a second, or 0 for back to back."""
    requests: int
    """The fewest that are served beside the swaps. The control serves half as many."""
    block_bytes: int = 0
    """What each request allocates."""
    large: bool = False
    """The model has thousands of tensors, so each swap waits until no request is overdue."""


SERVICES = {
    # At twice this rate `cudaMalloc` can't keep up, and its median varies fourfold by process.
    "large": Traffic(kernel_us=200, rate=500, requests=200, block_bytes=4 * ab.MiB, large=True),
    "light": Traffic(kernel_us=200, rate=1000, requests=160),
    "saturated": Traffic(kernel_us=2000, rate=0, requests=24),
    "allocating": Traffic(kernel_us=200, rate=1000, requests=100, block_bytes=ab.MiB),
}


def is_wanted(setup: ab.Setup, service: str) -> bool:
    if "service" in setup.settings:
        return bool(service == setup.settings["service"])
    return not (SERVICES[service].large and setup.workload)  # that would be `allocating` again


def is_headline(traits: ab.Traits, service: str) -> bool:
    """Stalled requests vary too much for a headline's limit. Pinning pages stalls them, and so
    does a free that waits."""
    if traits.memory.on_host or service == "allocating":
        return False
    return traits.free_order.stream_ordered or not SERVICES[service].large


def shapes(setup: ab.Setup, case: ab.Case) -> list[NDArray[np.int64]]:
    """The tensors of each model. Any number of models can take turns."""
    if setup.workload:
        models = [setup.workload, *setup.other_models]
    elif SERVICES[case["service"]].large:
        models = [ab.generators.default_model()]
    else:
        models = ab.generators.small_models()
    return [model.sizes_at_peak() for model in models]


def wanted_traffic(setup: ab.Setup, case: ab.Case) -> Traffic:
    usual = SERVICES[case["service"]]
    traffic = usual._replace(**{k: v for k, v in setup.settings.items() if k in Traffic._fields})
    return traffic if usual.rate else traffic._replace(rate=0)


def traffic_for(setup: ab.Setup, case: ab.Case) -> Traffic:
    traffic = wanted_traffic(setup, case)
    if traffic.rate * traffic.kernel_us >= 1e6:
        raise ab.Unsupported(f"{traffic.rate:,} kernels of {traffic.kernel_us:,} µs fill a second")
    if traffic.large and setup.traits.memory.on_host and "service" not in setup.settings:
        raise ab.Unsupported("each swap would take seconds; ask with -s hot_swap:service=large")
    if traffic.block_bytes:
        setup.need_kernels()
    if traffic.block_bytes and not traffic.large:
        setup.need_single_frees("request's block")
    return traffic


@ab.tracked
class HotSwap(ab.Suite):
    """Does a service stutter while models are swapped beside it, and how long does a swap take?

    A native thread serves requests on its own stream: first alone, as the control, and then while
    another thread unloads and loads models without a break. Latency counts from when a request was
    due. The service stops while weights are checked and memory is read.
    """

    title = "Swapping while serving"
    order = 20
    default_workload = "two generated models of 100 and 120 tensors"
    felt_by = "request_p99"
    version = "1"
    metrics = {
        "request_p50": ab.HEADLINE_SECONDS,
        "request_p99": ab.SECONDS,
        "request_max": ab.CONTEXT_SECONDS,
        "control_p50": ab.SECONDS,
        "control_p99": ab.CONTEXT_SECONDS,
        "bare_kernel": ab.CONTEXT_SECONDS,
        "swap": ab.HEADLINE_SECONDS,
        "unload": ab.SECONDS,
        "load": ab.SECONDS,
        **ab.MEMORY_METRICS,
        "growth_bytes": ab.BYTES,
    }
    ranked_by = ("swap",)
    columns = ("unload", "request_p50", "request_p99", "request_max", "control_p99", "growth_bytes")
    standard = (*ab.MAIN_STRATEGIES, "slab", *ab.CPP_POOLS)
    steady = True
    parsers = {
        "service": ab.one_of(*SERVICES),
        "rate": ab.whole(1, 100_000),
        "kernel_us": ab.whole(1, 1_000_000),
        "requests": ab.whole(10, 100_000),
        "limit_bytes": ab.positive_size,
    }
    takes_workload = True

    def cases(self, setup: ab.Setup) -> list[ab.Case]:
        return [
            ab.Case({"service": name}, headline=is_headline(setup.traits, name), last=traffic.large)
            for name, traffic in SERVICES.items()
            if is_wanted(setup, name)
        ]

    def workload_of(self, params: Mapping[str, object]) -> str:
        is_large = params.get("service") == "large"
        return "a generated model of 3,000 tensors and 2 GiB" if is_large else self.default_workload

    def footprint(self, setup: ab.Setup, case: ab.Case) -> ab.Footprint:
        block = max(ab.MiB, SERVICES[case["service"]].block_bytes)
        nbytes = max(map(ab.slab_bytes, shapes(setup, case))) + block
        return ab.Footprint.of(nbytes, setup.traits.memory, host=ab.Staging.BYTES)

    def expected_seconds(self, setup: ab.Setup, case: ab.Case) -> float:
        """The requests, and two turns of all models in which each free waits for a kernel."""
        traffic = wanted_traffic(setup, case)
        kernel = traffic.kernel_us / 1e6
        interval = 1 / traffic.rate if traffic.rate else kernel
        return 1.5 * traffic.requests * interval + 2 * sum(map(len, shapes(setup, case))) * kernel

    def measure(self, bench: ab.Bench, case: ab.Case, figures: ab.Figures) -> None:
        traffic, models = traffic_for(bench.setup, case), shapes(bench.setup, case)
        traits = bench.traits
        period_ns = traffic.rate and 10**9 // traffic.rate
        service, staging = ab.Service(bench, traffic.kernel_us * 1000, period_ns), ab.Staging(bench)
        figures.time("bare_kernel", ab.GPU_BOUND, service.bare_seconds)

        ab.limit_memory(bench, bench.setup.settings.get("limit_bytes"))
        meter = bench.meter()
        allocator = bench.start(workload_bytes=max(map(ab.slab_bytes, models)))
        if traffic.block_bytes and traits.free_order is ab.FreeOrder.TOGETHER:
            figures.remark("its requests use cudaMalloc")
            service.allocate_from(bench.helper("cuda-malloc"), traffic.block_bytes)
        elif traffic.block_bytes:
            service.allocate_from(allocator, traffic.block_bytes)
        loaders = [ab.ModelLoader(bench, allocator, sizes, staging) for sizes in models]
        swaps = ab.Swaps(loaders, service.catch_up if traffic.large else None)
        with service.running():
            time.sleep(traffic.requests / 2 * service.interval_ns / 1e9)
        held = [meter.read().total]

        waits = traits.calls_wait and not traffic.rate
        with (
            figures.batch(ab.GPU_BOUND if waits else ab.warm_exponent(traits)) as freeing,
            figures.batch(ab.GPU_BOUND if waits else ab.copy_exponent(traits)) as copying,
        ):
            for _ in models:
                staging.renew()
                with service.running():
                    swaps.advance(max(2, traffic.requests // len(models)) * service.interval_ns)
                swaps.check()
                held.append(meter.read().total)
            freeing["unload"], copying["load"], copying["swap"] = swaps.seconds()

        control, beside = service.stints[0], ab.Served.join(service.stints[1:])
        if traffic.rate and control.service_ns > service.interval_ns:
            figures.remark("overloaded even with no swap: latencies grow with the run's length")
        figures.needed_cores(2)
        with figures.batch(ab.GPU_BOUND) as times:
            times["control_p50"], times["control_p99"] = map(control.percentile, (50, 99))
            times["request_p50"], times["request_p99"] = map(beside.percentile, (50, 99))
            times["request_max"] = beside.latencies.max()
        figures.memory(meter, growth_bytes=max(0, held[-1] - held[0]))
        figures.curve("latency", *swaps.curve(ab.Served.join(service.stints)))
        figures.notes["calls"] = 2 * sum(map(len, models)) // len(models)
