"""What `inspect` says of a failed request, of a gap and of a climb."""

import json
import pickle

import pytest
from trace_samples import DATA, entry, memory_event, recorded, segment

from allocators.sizes import GiB, MiB
from allocbench import read_trace
from allocbench.memory import remarks
from allocbench.traces import write
from allocbench.traces.pairing import as_calls, from_calls

OOM = DATA / "torch_oom.pickle.gz"
FIGURES = ("requested_bytes", "live_bytes", "reserved_bytes", "largest_free_bytes", "cause")


def saved(folder, snapshot):
    (path := folder / "changed.pickle").write_bytes(pickle.dumps(snapshot))
    return path


@pytest.mark.parametrize("through_a_trace_file", [False, True])
def test_fragmentation_under_the_processs_own_cap(here, through_a_trace_file):
    write(read_trace(OOM), path := here.folder / "oom.trace")
    (failure,) = here.json("inspect", path if through_a_trace_file else OOM)["failures"]
    expected = [900 * MiB, 1_779_433_472, 2_327_838_720, 143 * MiB, "fragmentation"]
    assert [failure[key] for key in FIGURES] == expected
    assert (failure["limit"], failure["asked_by"]) == ("process", "<stdin>:3 in prefill")
    assert failure["holders"] == [
        {"code": "<stdin>:4 in remember", "bytes": 1_779_433_472, "blocks": 10}
    ]
    assert failure["gets_past"][0] == "torch:expandable=true"
    assert "torch:roundup=4" not in failure["gets_past"]  # only under some caps


def test_the_text_and_the_page(here):
    snapshot = recorded("torch_oom")
    snapshot["device_traces"][0][-1]["frames"] = [{"filename": "<b>.py", "line": 1, "name": "\x1b"}]
    text = here("inspect", saved(here.folder, snapshot), "--html", "page.html").stdout
    for words in ("own cap", "fragmentation", "expandable_segments:True", "error is +0.00%"):
        assert words in text
    page = (here.folder / "page.html").read_text()
    assert (page.count("<figure"), "The segments at the failure" in page) == (2, True)
    assert ("&lt;b&gt;.py:1 in \\x1b" in page, "<b>.py" in page) == (True, False)
    (here.folder / "mine.html").write_text("my own page")
    assert "mine.html" in here.refusal("inspect", OOM, "--html", "mine.html")


@pytest.mark.parametrize(
    ("mib", "free_mib", "cause", "limit"),
    [
        (900, 400, "fragmentation", "device"),
        (900, 100, "too-large", "device"),
        (2000, 70_000, "unknown", "process"),
        (900, None, "fragmentation", None),
    ],
)
def test_the_cause(tmp_path, mib, free_mib, cause, limit):
    snapshot = recorded("torch_oom")
    free = free_mib and free_mib * MiB
    snapshot["device_traces"][0][-1] |= {"size": mib * MiB, "device_free": free}
    (failure,) = read_trace(saved(tmp_path, snapshot)).to_dict()["failures"]
    assert (failure["cause"], failure["limit"]) == (cause, limit)
    assert bool(failure["gets_past"]) is (cause == "fragmentation")
    assert (failure["gets_past"] is None) is (cause == "unknown")


def test_a_free_block_that_is_large_enough_is_explained(here):
    segments = [segment(0, ("active_allocated", MiB, MiB), ("inactive", 19 * MiB, 0))]
    oom = {"action": "oom", "size": 16 * MiB, "stream": 7, "device_free": 0}
    path = saved(here.folder, {"segments": segments, "device_traces": [[oom]]})
    assert "a block serves only its own stream" in here("inspect", path).stdout


def test_a_failure_with_no_history_on_a_device_that_is_not_the_busiest(here):
    blocks = ("active_allocated", 6 * MiB, 5 * MiB + 1), ("inactive", 14 * MiB, 0)
    segments = [segment(0, ("active_allocated", GiB, GiB)), segment(GiB, *blocks, device=1)]
    oom = {"action": "oom", "size": 16 * MiB, "device_free": 2 * MiB}
    path = saved(here.folder, {"segments": segments, "device_traces": [[], [oom]]})
    (failure,) = here.json("inspect", path, "--html", "page.html")["failures"]
    expected = [16 * MiB, 5 * MiB + 1, 20 * MiB, 14 * MiB, "fragmentation"]
    assert (failure["device"], [failure[key] for key in FIGURES]) == (1, expected)
    assert "the predictions are of device 0" in here("inspect", path).stdout


def test_a_log_tells_only_the_request_and_the_live_bytes(here):
    path = DATA / "wild" / "rmm_failed_request.csv"
    (failure,) = here.json("inspect", path)["failures"]
    assert [failure[key] for key in FIGURES] == [512 * MiB, 8 * MiB, None, None, "unknown"]
    assert "come to 520 MiB, so the program needs at least that" in here("inspect", path).stdout


def test_a_profilers_failure_and_emptied_cache(tmp_path):
    events = [memory_event(1, 8, 40 * MiB, 40 * MiB), memory_event(2, 8, -40 * MiB, 0)]
    events += [memory_event(3, 8, 12 * MiB, 12 * MiB), memory_event(4, 0, GiB, 12 * MiB)]
    for event, mib in zip(events, (40, 40, 12, 12), strict=True):
        event["args"]["Total Reserved"] = mib * MiB
    events[-1]["name"] = "[OutOfMemory]"
    del events[-1]["args"]["Addr"]
    (path := tmp_path / "profile.json").write_text(json.dumps(events))
    found = (trace := read_trace(path)).to_dict()
    assert [found["failures"][0][key] for key in FIGURES] == [
        GiB,
        12 * MiB,
        12 * MiB,
        None,
        "unknown",
    ]
    assert (trace.trims["place"].tolist(), found["model_error"]) == ([2], 0)


def test_of_many_failures_three_are_told_in_full(here):
    history = [entry("alloc", 512, MiB)]
    history += [{"action": "oom", "size": (9 if at == 5 else 2) * GiB} for at in range(500)]
    path = saved(here.folder, {"segments": [], "device_traces": [history]})
    text = here("inspect", path).stdout
    assert [f"failure {n} of 500" in text for n in (1, 2, 6, 500)] == [True, False, True, True]
    assert len(here.json("inspect", path)["failures"]) == 500


@pytest.mark.parametrize(
    ("name", "gap"), [("torch_llm", "5.6 times"), ("torch_graphs", "graphs"), ("gpt2_train", None)]
)
def test_a_large_gap_is_remarked_on_and_steady_programs_do_not_climb(name, gap):
    found = read_trace(DATA / f"{name}.pickle.gz").to_dict()["remarks"]
    assert [gap in text for text in found] == [True] * bool(gap)


@pytest.mark.parametrize(("kept_mib", "climbs"), [(2, True), (0, False)])
def test_live_bytes_that_climb_under_a_large_swing(kept_mib, climbs):
    rows = []
    for step in range(20):
        rows += [(frees, at, 100 * MiB, 0, 0, 0) for frees in (False, True) for at in range(5)]
        rows.append((False, 10 + step, kept_mib * MiB or 8, 0, 0, 0))
    found = remarks.climb(from_calls("test", as_calls(rows)))
    assert ["no allocator will help" in text for text in found] == [True] * climbs


def test_what_a_model_cannot_follow_is_warned_of(tmp_path):
    assert "ahead of the GPU" in read_trace(DATA / "torch_streams.pickle.gz").to_dict()["doubts"][0]
    snapshot = recorded("torch_llm")
    snapshot["allocator_settings"]["roundup_power2_divisions"] = {"1": 4}  # which it didn't use
    assert (
        "off what the program reserved"
        in read_trace(saved(tmp_path, snapshot)).to_dict()["doubts"][0]
    )


def test_a_snapshot_with_no_segments_says_that_its_predictions_are_unchecked(tmp_path):
    history = [e for e in recorded("torch_oom")["device_traces"][0] if "segment" not in e["action"]]
    found = read_trace(saved(tmp_path, {"segments": [], "device_traces": [history]})).to_dict()
    assert any("segments are missing" in each for each in found["doubts"])


def test_a_failure_with_nothing_before_it_is_named(here):
    oom = {"action": "oom", "size": 100 * GiB, "device_free": 70 * GiB}
    path = saved(here.folder, {"segments": [], "device_traces": [[oom]]})
    assert "only a failed request for 100 GiB" in here.refusal("inspect", path)
