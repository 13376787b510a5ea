"""What comes before the meter: a library's one-off memory, and a limit on the device's."""

from allocators import Unsupported
from allocators.sizes import round_up
from allocbench.measure.bench import Bench
from allocbench.measure.lane import PAGE_BYTES
from allocbench.measure.program import Program


def start_library(bench: Bench) -> int:
    """Uses the allocator once and closes it. Returns the bytes that stay taken, which are its
    library's and are there whatever the program allocates."""
    if not (bench.traits.libraries and bench.lane.gpu):
        return 0
    meter = bench.meter()
    with bench.scope():
        for lane, allocator in zip(bench.lanes, bench.start_on_all(), strict=True):
            block, stream = bench.blocks(allocator, 256), lane.stream
            Program(lane).allocate(block, stream).free(block, stream).wait(stream).run()
    bench.drain()
    return meter.read().device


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
