"""What a worker process does: one suite with one allocator."""

import gc
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from allocators import Memory, OutOfMemory, Unsupported, cuda
from allocbench.measure.bench import Bench
from allocbench.measure.cold_start import time_start
from allocbench.measure.lane import Lane
from allocbench.measure.suite import Case, Setup, Suite, suites
from allocbench.measure.suite_file import SuiteFile
from allocbench.measure.timing import Figures
from allocbench.measure.verify import Spans, WrongData
from allocbench.store.run import Sample, Status


@dataclass(frozen=True)
class Job:
    suite: str
    setup: Setup
    cases: Mapping[int, Case]
    """By the index of their row in the run."""
    deadline_seconds: float
    file: SuiteFile | None = None
    """Where the suite is the user's own."""

    def load_suite(self) -> Suite:
        return self.file.load() if self.file else suites()[self.suite]

    @property
    def kernels(self) -> tuple[str, ...]:
        return self.load_suite().kernels


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of a run is told about the host."""

    cpus: Mapping[int, frozenset[int]]
    """Those on each device's NUMA node."""
    cubins: Mapping[tuple[str, str], bytes]
    """By module and architecture."""


@dataclass(frozen=True)
class Started:
    free_bytes: Mapping[int, int]
    """By device, with nothing but a context on it. This moves only if someone else is there."""


def open_bench(setup: Setup, config: WorkerConfig, timed: bool = False) -> tuple[Bench, Started]:
    if not setup.devices:
        return Bench(setup, [Lane(None)], {}), Started({})
    Lane(None, config.cpus[setup.devices[0]]).bind()  # before the driver allocates or makes threads
    cold_start = time_start(setup.devices[0], config.cubins) if timed else Figures()
    lanes = [Lane(cuda.Device(index, setup.devices), config.cpus[index]) for index in setup.devices]
    started = Started({lane.device.index: lane.device.free_bytes() for lane in lanes})
    bench = Bench(setup, lanes, config.cubins)
    bench.cold_start = cold_start
    bench.load_kernels("core")
    cuda.call("cuCtxSetCurrent", lanes[0].device.context)
    return bench, started


def measure(job: Job, config: WorkerConfig) -> Iterator[Started | Sample]:
    gc.disable()  # a collection inside a Python backend's call would be timed
    suite = job.load_suite()
    bench, started = open_bench(job.setup, config, suite.times_start)
    yield started
    try:
        _warm_up(bench)
    except WrongData as error:
        yield from (Sample(row, Status.WRONG_DATA, one_line(error)) for row in job.cases)
        return
    for row, case in job.cases.items():
        is_last = row == list(job.cases)[-1]
        yield (sample := _measure_case(suite, bench, row, case, is_last))
        if sample.status is Status.CRASHED:
            return  # the context may be broken, so the later cases get a new process


def _measure_case(suite: Suite, bench: Bench, row: int, case: Case, is_last: bool) -> Sample:
    """Takes one sample. The last case's blocks go with the process, which is quicker than frees."""
    figures = Figures()
    try:
        with nullcontext() if is_last else bench.scope():
            suite.measure(bench, case, figures)
            bench.drain()
        json.dumps([figures.notes, figures.curves], allow_nan=False)  # as the run's file will
    except Unsupported as error:
        return Sample(row, Status.SKIPPED, one_line(error))
    except OutOfMemory as error:
        return Sample(row, Status.OUT_OF_MEMORY, one_line(error))
    except WrongData as error:
        return Sample(row, Status.WRONG_DATA, one_line(error))
    except Exception as error:
        return Sample(row, Status.CRASHED, f"{type(error).__name__}: {one_line(error)}")
    metrics = figures.metrics()
    if undeclared := metrics.keys() - suite.metrics.keys():
        return Sample(row, Status.CRASHED, f"{suite.name} does not declare {min(undeclared)!r}")
    if bad := [name for name, each in metrics.items() if not 0 <= each.value < math.inf]:
        return Sample(row, Status.CRASHED, f"{bad[0]} is {metrics[bad[0]].value}")
    notes = {"call_path": bench.call_path} if bench.call_path else {}
    if bench.setup.workload:
        notes["trace"] = bench.setup.workload.digest
    return Sample(row, Status.OK, None, metrics, notes | figures.notes, figures.curves)


def _warm_up(bench: Bench) -> None:
    """Makes the first launch, copy and library call, whose memory and time are no allocator's
    doing. The allocator takes little here, or the first `startup` would wait for the driver to
    finish with what it gave back."""
    spec = bench.spec
    small = replace(spec, settings={**spec.settings, **spec.backend.trial_settings})
    for lane in bench.lanes:
        if lane.gpu:
            spans = Spans.at(lane, Memory.DEVICE, lane.scratch + 1024, 1024, 1)
            spans.fill().check("the first kernel's output")
            if bench.traits.libraries:
                with suppress(Exception):  # each case reports it
                    small.probe(lane.gpu)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:400]
