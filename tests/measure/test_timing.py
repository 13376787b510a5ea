"""What a batch is bracketed with, and what the suites do right before one."""

from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from remote import standin_site

from allocators import Allocator, OutOfMemory, Spec
from allocators.backends.pageable import Pageable
from allocbench.measure import loop, meter, worker
from allocbench.measure.bench import Bench
from allocbench.measure.suite import Case, Setup, suites
from allocbench.measure.timing import Figures
from allocbench.measure.worker import WorkerConfig, open_bench
from allocbench.traces import Trace, generators
from allocbench.workloads import playback

CACHE = "async-pool:release=max"
CHURN = {"allocations": 40, "largest_bytes": 4096}


@pytest.mark.parametrize("k", [1, 0.5])
def test_a_change_of_speed_inside_a_batch_is_allowed_for(monkeypatch, k):
    """The CPU is four times slower in the middle, and as fast at the end as at the start."""
    monkeypatch.setattr(loop, "reference_ns", iter([1000, 1000, 4000, 4000, 1000]).__next__)
    slices, figures = [slowness**k for slowness in (1, 2, 4, 2)], Figures()
    assert figures.sliced_batch("pass", k, slices) == figures["pass"].value == sum(slices)
    assert figures["pass"].at(1e-6) == pytest.approx(4)


def steps_of(suite, setup, case, slice_seconds=1.0):
    """The metrics in the order of their batches, with each device-wide wait as `drain`."""
    bench, _ = open_bench(setup, standin_site(0))
    steps = []

    def noting(owner, name, label):
        plain = getattr(owner, name)

        def call(self, *arguments):
            steps.append(label.format(*arguments))
            return plain(self, *arguments)

        return mock.patch.object(owner, name, call)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(playback, "_SLICE_SECONDS", slice_seconds))
        stack.enter_context(noting(Figures, "time", "{}"))
        stack.enter_context(noting(Figures, "sliced_batch", "sliced {}"))
        stack.enter_context(noting(Bench, "drain", "drain"))
        suites()[suite].measure(bench, Case(case), Figures())
    return steps


def test_no_copy_is_timed_after_the_cycles_of_hot_load(on_standin):
    setup = Setup("slab", workload=Trace.of_model("test", [4096] * 8))
    steps = on_standin(steps_of, "hot_load", setup, {})
    assert {"warm_load_copy", "cold_load_copy"} < set(steps[: steps.index("warm_load")])


def test_churn_times_calls_before_and_after_a_device_wide_wait(on_standin):
    steps = on_standin(steps_of, "churn", Setup("async-pool", CHURN), {"pattern": "rmm"})
    timed = list(dict.fromkeys(steps[steps.index("per_call_after_kernel") :]))
    assert timed == ["per_call_after_kernel", "drain", "call_p99", "per_call"]


@pytest.mark.parametrize(
    ("spec", "pattern", "is_sliced"),
    [(CACHE, "rmm", True), (CACHE, "threads", False), ("async-pool", "rmm", False)],
)
def test_which_long_passes_are_sliced(on_standin, spec, pattern, is_sliced):
    steps = on_standin(steps_of, "churn", Setup(spec, CHURN), {"pattern": pattern}, 1e-7)
    passes = {step for step in steps if "per_call" in step}
    assert {step.startswith("sliced") for step in passes} == {is_sliced}


class Limited(Allocator):
    """A cache that can say how many of its blocks are live, and that gives `left` more."""

    traits = replace(Pageable.traits, caches=True)
    left = 1000

    def __init__(self, device):
        super().__init__(device)
        self.live = {}

    def _allocate(self, nbytes, stream):
        if not self.left:
            raise OutOfMemory("none left")
        self.left, block = self.left - 1, np.zeros(nbytes, np.uint8)
        self.live[block.ctypes.data] = block
        return block.ctypes.data

    def _free(self, pointer, nbytes, stream):
        del self.live[pointer]


@pytest.fixture
def sliced(monkeypatch):
    """Six blocks, of which the last is left live. Each operation takes 1 ms, and so is a slice."""

    def play(ops, *arguments, plain=loop.play):
        plain(ops, *arguments)
        return 0, len(ops) * 1_000_000

    bench, _ = open_bench(Setup("pageable", devices=()), WorkerConfig({}, {}))
    bench.spec, bench.traits = Spec("limited", Limited, {}), Limited.traits
    trace = generators.bursts(np.full(6, 64), 2)
    played = playback.Playback(bench, replace(trace, events=trace.events[:-1]))
    played.start(Figures())
    monkeypatch.setattr(loop, "play", play)
    played.run()
    return played


def test_a_sliced_pass_gives_the_time_of_a_call_and_frees_what_it_leaves(sliced):
    sliced.time(figures := Figures(), "per_call", sliced.calls)
    assert figures["per_call"].value == pytest.approx(1e-3)
    assert sliced.allocators[0].live == {}


def test_a_sliced_pass_says_where_memory_ran_out(sliced):
    sliced.allocators[0].left = 3
    with pytest.raises(OutOfMemory, match="event 6 of 11 in pass 3"):
        sliced.time(Figures(), "per_call")


def warmed_up_with(spec):
    with mock.patch.object(Spec, "probe", autospec=True) as probe:
        list(worker.measure(worker.Job("hot_load", Setup(spec), {}, 60), standin_site(0)))
    return probe.call_args.args[0].settings


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("rmm-arena", {"size": 64 << 20}),
        ("rmm-pool:initial=8GiB,max=9GiB", {"initial": 0, "max": 9 << 30}),
    ],
)
def test_a_library_is_warmed_up_without_its_large_first_block(on_standin, spec, settings):
    assert on_standin(warmed_up_with, spec) == settings


def figures_if_resident(is_shown):
    bench, _ = open_bench(Setup("host-pool"), standin_site(0))
    with mock.patch.object(meter, "resident_bytes", meter.resident_bytes if is_shown else int):
        suites()["transfers"].measure(
            bench, Case({"work": "pin", "bytes": 8 << 20}), f := Figures()
        )
    return "peak_bytes" in f.metrics(), f.notes.get("memory")


def test_memory_that_the_resident_set_does_not_show_has_no_figure(on_standin):
    unseen = "not measured: the resident set doesn't show this memory"
    assert on_standin(figures_if_resident, True) == (True, None)
    assert on_standin(figures_if_resident, False) == (False, unseen)
