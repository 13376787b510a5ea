import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allocators import FreeOrder, Unsupported
from allocators.settings import one_of, positive_size, whole
from allocbench.measure.bench import Bench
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
from allocbench.measure.timing import GPU_BOUND, Figures, warm_exponent
from allocbench.runner.tracking import tracked
from allocbench.store.run import Metric, Role
from allocbench.traces.generators import small_models
from allocbench.workloads.ballast import limit_memory
from allocbench.workloads.serving import REQUEST_BYTES, Served, Service, Swaps
from allocbench.workloads.weights import ModelLoader, Staging, copy_exponent, slab_bytes


class Traffic(NamedTuple):
    kernel_us: int
    rate: int
    """Requests a second, or 0 for back to back."""
    requests: int
    """The fewest that are served beside the swaps. The control serves half as many."""
    allocates: bool = False


SERVICES = {
    "light": Traffic(kernel_us=200, rate=1000, requests=160),
    "saturated": Traffic(kernel_us=2000, rate=0, requests=24),
    "allocating": Traffic(kernel_us=200, rate=1000, requests=100, allocates=True),
}
SHOWN_SECONDS = Metric("seconds", Role.CONTEXT)


def shapes(setup: Setup) -> list[NDArray[np.int64]]:
    """The tensors of each model. Any number of models can take turns."""
    models = (setup.workload, *setup.other_models) if setup.workload else small_models()
    return [model.sizes_at_peak() for model in models]


def wanted_traffic(setup: Setup, case: Case) -> Traffic:
    usual = SERVICES[case["service"]]
    traffic = usual._replace(**{k: v for k, v in setup.settings.items() if k in Traffic._fields})
    return traffic if usual.rate else traffic._replace(rate=0)


def traffic_for(setup: Setup, case: Case) -> Traffic:
    traffic = wanted_traffic(setup, case)
    if traffic.rate * traffic.kernel_us >= 1e6:
        raise Unsupported(f"{traffic.rate:,} kernels of {traffic.kernel_us:,} µs fill a second")
    if traffic.allocates and not setup.traits.memory.for_kernels:
        raise Unsupported("kernels don't work on this kind of memory")
    if traffic.allocates and setup.traits.free_order is FreeOrder.TOGETHER:
        raise Unsupported("it can't free one request's block at a time")
    return traffic


@tracked
class HotSwap(Suite):
    """Does a service stutter while models are swapped beside it, and how long does a swap take?

    A native thread serves requests on its own stream: first alone, as the control, and then while
    another thread unloads and loads models without a break. Latency counts from when a request was
    due. The service stops while weights are checked and memory is read.
    """

    version = "1"
    metrics = {
        "request_p50": HEADLINE_SECONDS,
        "request_p99": SECONDS,
        "request_max": SHOWN_SECONDS,
        "control_p50": SECONDS,
        "control_p99": SHOWN_SECONDS,
        "bare_kernel": SHOWN_SECONDS,
        "swap": HEADLINE_SECONDS,
        "unload": SECONDS,
        "load": SECONDS,
        **MEMORY_METRICS,
        "growth_bytes": BYTES,
    }
    ranked_by = ("swap",)
    columns = ("unload", "request_p50", "request_p99", "request_max", "control_p99", "growth_bytes")
    standard = (*MAIN_STRATEGIES, "slab")
    parsers = {
        "service": one_of(*SERVICES),
        "rate": whole(1, 100_000),
        "kernel_us": whole(1, 1_000_000),
        "requests": whole(10, 100_000),
        "limit_bytes": positive_size,
    }
    takes_workload = True

    def cases(self, setup: Setup) -> list[Case]:
        steady = not setup.traits.memory.on_host  # pinning pages stalls requests erratically
        return [
            Case({"service": name}, headline=steady and not traffic.allocates)
            for name, traffic in SERVICES.items()
            if setup.settings.get("service", name) == name
        ]

    def footprint(self, setup: Setup, case: Case) -> Footprint:
        largest = max(map(slab_bytes, shapes(setup)))
        return Footprint.of(largest + REQUEST_BYTES, setup.traits.memory, host=Staging.BYTES)

    def expected_seconds(self, setup: Setup, case: Case) -> float:
        """The requests, and two turns of all models in which each free waits for a kernel."""
        traffic = wanted_traffic(setup, case)
        kernel = traffic.kernel_us / 1e6
        interval = 1 / traffic.rate if traffic.rate else kernel
        return 1.5 * traffic.requests * interval + 2 * sum(map(len, shapes(setup))) * kernel

    def measure(self, bench: Bench, case: Case, figures: Figures) -> None:
        traffic, models, traits = traffic_for(bench.setup, case), shapes(bench.setup), bench.traits
        service = Service(bench, traffic.kernel_us * 1000, traffic.rate and 10**9 // traffic.rate)
        staging = Staging(bench)
        figures.time("bare_kernel", GPU_BOUND, service.bare_seconds)

        limit_memory(bench, bench.setup.settings.get("limit_bytes"))
        meter = bench.meter()
        allocator = bench.start(workload_bytes=max(map(slab_bytes, models)))
        if traffic.allocates:
            service.allocate_from(allocator)
        swaps = Swaps([ModelLoader(bench, allocator, sizes, staging) for sizes in models])
        with service.running():
            time.sleep(traffic.requests / 2 * service.interval_ns / 1e9)
        held = [meter.read().total]

        waits = traits.calls_wait and not traffic.rate
        with (
            figures.batch(GPU_BOUND if waits else warm_exponent(traits)) as freeing,
            figures.batch(GPU_BOUND if waits else copy_exponent(traits)) as copying,
        ):
            for _ in models:
                staging.renew()
                with service.running():
                    swaps.advance(max(2, traffic.requests // len(models)) * service.interval_ns)
                swaps.check()
                held.append(meter.read().total)
            freeing["unload"], copying["load"], copying["swap"] = swaps.seconds()

        control, beside = service.stints[0], Served.join(service.stints[1:])
        if traffic.rate and control.service_ns > service.interval_ns:
            figures.remark("overloaded even with no swap: latencies grow with the run's length")
        figures.needed_cores(2)
        with figures.batch(GPU_BOUND) as times:
            times["control_p50"], times["control_p99"] = map(control.percentile, (50, 99))
            times["request_p50"], times["request_p99"] = map(beside.percentile, (50, 99))
            times["request_max"] = beside.latencies.max()
        figures.memory(meter, growth_bytes=max(0, held[-1] - held[0]))
        figures.curve("latency", *swaps.curve(Served.join(service.stints)))
        figures.notes["calls"] = 2 * sum(map(len, models)) // len(models)
