"""The models, against what real allocators held and against cases that can be worked by hand."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from trace_samples import DATA, public, recorded

from allocators.sizes import GiB, KiB, MiB
from allocbench.memory.models import Cap, modelled, predict
from allocbench.memory.predictions import Predictions
from allocbench.traces import Trace, read
from allocbench.traces.generators import default_model
from allocbench.traces.pairing import EMPTIED, as_calls, from_calls
from allocbench.traces.reshaping import shipped_trace

EXPANDABLE = "torch:expandable=true"
RESERVED = {
    "gpt2_train": 6_878_658_560,
    "torch_llm": 27_401_388_032,
    "torch_graphs": 6_033_506_304,
    "torch_streams": 5_368_709_120,
    "torch_oom": 3_208_642_560,
}


def calls(*rows):
    """From "empty", and from a name, MiB and perhaps a stream. Negative MiB free the block."""
    made = [
        (False, EMPTIED, 0, 0, 0, 0)
        if row == "empty"
        else (row[1] < 0, ord(row[0]), int(abs(row[1]) * MiB), 0, sum(row[2:]), 0)
        for row in rows
    ]
    return from_calls("test", as_calls(made))


def held(trace, allocator, cap=GiB, is_own=False):
    return (predict(trace, allocator, Cap(cap, is_own)).held / MiB).tolist()


def reread(snapshot, folder):
    (path := folder / "changed.pickle").write_bytes(pickle.dumps(snapshot))
    return read(path)


@pytest.mark.parametrize("name", RESERVED)
def test_pytorchs_default_is_predicted_to_the_byte(name):
    predictions = Predictions(read(DATA / f"{name}.pickle.gz"))
    assert (predictions.all["torch"].peak_bytes, predictions.error) == (RESERVED[name], 0)


@pytest.mark.parametrize(
    ("name", "nbytes"), [("torch_llm", 5_372_903_424), ("torch_graphs", 4_703_911_936)]
)
def test_so_is_what_the_program_reserved_with_expandable_segments(name, nbytes):
    assert predict(read(DATA / f"{name}.pickle.gz"), EXPANDABLE).peak_bytes == nbytes


def test_so_is_a_public_snapshot_that_began_mid_run():
    assert Predictions(read(public("started_midrun.pickle"))).error == 0


@pytest.mark.parametrize(
    ("allocator", "loaded", "replayed"),
    [
        ("cuda-malloc", 2_573_205_504, 6_926_893_056),
        ("cupy-pool", 2_573_205_504, 7_415_529_472),
        ("rmm-pool", 2_415_919_104, 9_885_974_528),
        ("torch", 2_176_843_776, 6_878_658_560),
        ("slab", 2_139_095_040, None),
        (EXPANDABLE, None, 6_465_519_616),
    ],
)
def test_so_are_the_peaks_of_the_reference_runs(allocator, loaded, replayed):
    for trace, nbytes in (default_model(), loaded), (shipped_trace(), replayed):
        assert nbytes is None or predict(trace, allocator).peak_bytes == nbytes


@pytest.mark.parametrize("name", RESERVED)
@pytest.mark.parametrize("taken_out", ["segment_alloc", "sizes"])
def test_the_recorded_totals_are_not_what_is_returned(tmp_path, name, taken_out):
    snapshot = recorded(name)
    (history,) = snapshot["device_traces"]
    history[:] = [entry for entry in history if entry["action"] != taken_out]
    for entry in history:
        if taken_out == "sizes" and entry["action"].startswith("segment"):
            del entry["size"]
    for segment in snapshot["segments"]:
        del segment["total_size"]
    assert Predictions(reread(snapshot, tmp_path)).own.peak_bytes == RESERVED[name]


@pytest.mark.parametrize(
    ("name", "kept"), [("torch_llm", 9000), ("torch_graphs", 1300), ("torch_streams", 300)]
)
def test_a_ring_that_dropped_its_start_begins_from_the_segments_of_then(tmp_path, name, kept):
    snapshot = recorded(name)
    del snapshot["device_traces"][0][:-kept]
    trace = reread(snapshot, tmp_path)
    assert (trace.preexisting > 0, Predictions(trace).error) == (True, 0)
    (history,) = snapshot["device_traces"]
    history[:] = [entry for entry in history if entry["action"] != "segment_alloc"]
    assert Predictions(reread(snapshot, tmp_path)).own.peak_bytes == trace.reserved_bytes


def test_small_and_large_blocks_and_streams_have_segments_of_their_own():
    trace = calls(("a", 1), ("b", 1), ("c", 1.5), ("d", 9), ("e", 11), ("f", 1, 7), ("g", 9))
    assert held(trace, "torch") == [2, 2, 22, 22, 34, 36, 36]
    assert held(trace, EXPANDABLE) == [2, 2, 22, 22, 42, 44, 44]


def test_max_split_keeps_a_large_block_whole_and_gives_it_back_first():
    trace = calls(("s", 30), ("s", -30), ("a", 100), ("a", -100), ("b", 40), ("c", 90))
    assert held(trace, "torch")[-2:] == [130, 220]
    assert held(trace, "torch:max_split=64MiB")[-2:] == [170, 170]
    assert held(trace, "torch:max_split=64MiB", 160 * MiB)[-2:] == [70, 160]


@pytest.mark.parametrize(("divisions", "mib"), [(1, 34), (2, 48), (4, 40), (16, 34)])
def test_roundup(divisions, mib):
    assert held(calls(("a", 33)), f"torch:roundup={divisions}") == [mib]


def test_emptying_frees_whole_segments_or_whole_pages():
    trace = calls(("a", 100), ("a", -100), ("b", 10), ("c", 60), ("d", 5), ("c", -60), "empty")
    assert [held(trace, spec)[-1] for spec in ("torch", EXPANDABLE)] == [100, 40]
    # The gap of 40 MiB, with the free ends beside it, holds 60 but not 61.
    for mib, after in (60, 80), (61, 100):
        rows = ("b", 10), ("c", 60), ("d", 5), ("c", -60), "empty", ("e", mib)
        assert held(calls(*rows), EXPANDABLE)[-1] == after


def test_pytorch_holds_a_whole_segment_against_its_own_cap():
    trace = calls(("a", 30), ("b", 30))
    assert [predict(trace, EXPANDABLE, Cap(60 * MiB, own)).fits for own in (False, True)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("allocator", ["torch", EXPANDABLE, "cupy-pool", "best-fit:chunk=2MiB"])
def test_a_cache_flushes_under_a_cap_and_shows_what_it_lacks(allocator):
    trace = calls(("a", 40, 5), ("a", -40, 5), ("b", 60))
    within, over = (predict(trace, allocator, Cap(mib * MiB)) for mib in (60, 58))
    assert (within.fits, within.peak_bytes) == (True, 60 * MiB)
    assert (over.fits, over.last_fits, over.peak_bytes) == (False, False, 60 * MiB)


def test_rmms_pool_doubles_and_takes_other_streams_blocks():
    trace = calls(("a", 8), ("b", 2), ("c", 8), ("a", -8, 5), ("d", 8, 6), ("e", 20), "empty")
    assert held(trace, "rmm-pool") == [8, 16, 32, 32, 32, 64, 64]
    assert held(trace, "rmm-pool", 52 * MiB)[-1] == 52
    assert held(trace, "rmm-pool:initial=40MiB")[-1] == 40


@pytest.mark.parametrize("allocator", ["torch", EXPANDABLE, "cuda-malloc", "best-fit:chunk=2MiB"])
def test_a_graphs_memory_stays_when_its_blocks_are_freed(allocator):
    trace = calls(("a", 40), ("a", -40), "empty", ("b", 40))
    assert held(trace, allocator)[-1] == 40
    assert held(replace(trace, pools=np.array([1, 0], np.uint16)), allocator)[-1] == 80


def test_a_request_of_terabytes_is_modelled_too():
    trace = Trace.of_model("test", [KiB, 1 << 45])
    for allocator in ("torch", EXPANDABLE, "best-fit", "rmm-pool"):
        assert predict(trace, allocator).peak_bytes == pytest.approx(1 << 45, rel=1e-5)


def test_a_setting_that_a_model_does_not_follow_has_no_model():
    for spec in ("torch:backend=cudaMallocAsync", "rmm-pool:max=1GiB", "async-pool", "what", None):
        assert modelled(spec) is None
