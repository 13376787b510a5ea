"""A limit on device memory that holds for any allocator."""

from allocators import Unsupported
from allocators.sizes import round_up
from allocbench.measure.bench import Bench
from allocbench.measure.lane import PAGE_BYTES


def limit_memory(bench: Bench, limit_bytes: int | None) -> None:
    """Occupies all but that much of each device until the case ends. The driver itself then refuses
    more, so a cache gets its chance to flush as it would on a smaller GPU."""
    if limit_bytes is None:
        return
    for device in {lane.device.index: lane.device for lane in bench.lanes}.values():
        if device.attribute("INTEGRATED"):
            raise Unsupported("a limit would fill the host's memory, which this GPU shares")
        if (excess := device.free_bytes() - limit_bytes) > 0:
            ballast = device.call("cuMemAlloc", round_up(excess, PAGE_BYTES))
            bench.defer(device.call, "cuMemFree", ballast)
