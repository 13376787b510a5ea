"""What a batch is bracketed with, and what the suites do right before one."""

from contextlib import ExitStack
from unittest import mock

import pytest

from allocators import cuda
from allocbench.measure import kernels, loop, playback
from allocbench.measure.bench import Bench
from allocbench.measure.suite import Case, Setup, suites
from allocbench.measure.timing import Figures
from allocbench.measure.worker import Site, open_bench
from allocbench.traces import Trace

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
    cubins = {("core", kernels.architecture(cuda.Device(0))): b"the stand-in has the kernels"}
    bench, _ = open_bench(setup, Site({0: frozenset()}, cubins))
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
    [("async-pool", "rmm", True), ("async-pool", "threads", False), ("cuda-malloc", "rmm", False)],
)
def test_which_long_passes_are_sliced(on_standin, spec, pattern, is_sliced):
    steps = on_standin(steps_of, "churn", Setup(spec, CHURN), {"pattern": pattern}, 1e-7)
    assert ("sliced per_call" in steps, "per_call" in steps) == (is_sliced, not is_sliced)
