"""Times CUDA's start, which a process can do only once and before anything else."""

from collections.abc import Callable, Mapping

from allocators import cuda
from allocbench.measure import loop
from allocbench.measure.lane import Lane
from allocbench.measure.sequence import OpSequence
from allocbench.measure.timing import SYSTEM, Figures


def _seconds(action: Callable[[], object]) -> float:
    began = loop.now_ns()
    action()
    return (loop.now_ns() - began) / 1e9


def time_start(index: int, cubins: Mapping[tuple[str, str], bytes]) -> Figures:
    """Returns the time of each step up to the end of the device's first kernel, and their sum."""
    cuda.call("cuDriverGetVersion")  # the bindings look up every function at their first call
    figures = Figures()
    with figures.batch(SYSTEM) as times:
        times["init"] = _seconds(cuda.device_count)
        lane = Lane(cuda.Device(index))
        times["context"] = _seconds(lambda: lane.device.context)
        times["module_load"] = _seconds(lambda: lane.load("core", cubins))
        launch = OpSequence(lane).launch("spin", lane.stream, 1, 0).wait(lane.stream)
        times["first_launch"] = launch.run()
        times["start"] = sum(times.values())
    return figures
