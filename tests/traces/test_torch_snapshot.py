import base64
import os
import pickle

import pytest
from trace_samples import DATA, changes, entry, segment, snapshot, warned

from allocbench.traces import limits, read
from allocbench.traces.tables import NEVER

ALLOC, REQUESTED, COMPLETED = "alloc", "free_requested", "free_completed"


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [(None, [10, 20, -10]), (REQUESTED, [10, 20, -10]), (COMPLETED, [10, -10, 20])],
)
def test_a_free_counts_once_and_when_it_completes(save, left_out, expected):
    history = [(ALLOC, 1, 10), (REQUESTED, 1, 10), (ALLOC, 2, 20), (COMPLETED, 1, 10)]
    trace = read(save(snapshot([entry(*e) for e in history if e[0] != left_out])))
    assert (changes(trace), trace.warnings) == (expected, ())


def test_blocks_from_before_the_history_come_first(save):
    history = [
        entry("segment_alloc", 0x9000, 8192),
        entry("segment_free", 0x9000, 8192),
        entry(COMPLETED, 0x1200, 300),
        {"action": "oom", "size": 1 << 40, "device_free": 0},
        entry(ALLOC, 0x1200, 7),
        entry("snapshot", 0, 0),
    ]
    blocks = [("active_allocated", 512, 500), ("active_allocated", 512, 7), ("inactive", 1024, 9)]
    trace = read(save(snapshot(history, segments=[segment(0x1000, *blocks)])))
    assert (changes(trace), trace.preexisting) == ([500, 300, -300, 7], 2)
    assert (trace.reserved_bytes, warned(trace, "failed")) == (2048 + 8192, 1)


def test_devices_keep_their_own_addresses_and_streams(save):
    first, last = [entry(ALLOC, 1, 10)], [entry(ALLOC, 1, 20), entry(ALLOC, 2, 5, stream=99)]
    trace = read(save(snapshot(first, [], last)))
    assert trace.peaks == {0: 10, 2: 25}
    assert trace.events["stream"].tolist() == [0, 1, 2]
    assert trace.reserved_bytes is None


@pytest.mark.parametrize("protocol", range(6))
def test_bare_list_of_segments_is_a_model(save, protocol):
    blocks = [("inactive", 512, 1), ("active_allocated", 512, 100), ("active_allocated", 512, 9)]
    trace = read(save(pickle.dumps([segment(0x1000, *blocks)], protocol)))
    assert (changes(trace), trace.allocations) == ([100, 9], 2)
    assert "_record_memory_history" in trace.warnings[0]


@pytest.mark.parametrize("protocol", range(6))
def test_a_global_is_refused_unrun(save, refusal, tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    history = [{**entry(ALLOC, 1, 10), "frames": Payload()}]
    for content in (snapshot(history, protocol=protocol), pickle.dumps(Payload(), protocol)):
        assert "mkdir, so loading it could run code" in refusal(save(content))
    assert not (tmp_path / "ran").exists()


BOMBS = {
    "memo": b"Nr\xff\xff\xff\x7f.",
    "length": b"\x8e" + (1 << 40).to_bytes(8, "little"),
    "nested key": b"})" + b"\x85" * 1_000_000 + b"Ns.",
    "shared key": b"})" + b"2\x86" * 100 + b"Ns.",
    "shared lists": pickle.dumps([[[[0] * 1000] * 1000] * 1000] * 1000)[2:],
}


@pytest.mark.parametrize("kind", BOMBS)
def test_bombs_are_bounded(save, refusal, monkeypatch, kind):
    monkeypatch.setattr(limits, "PICKLE_BASE_SECONDS", 1)
    assert "limit" in refusal(save(b"\x80\x04" + BOMBS[kind]))


REFUSED = {
    "truncated": snapshot([entry(ALLOC, 1, 10)])[:-9],
    "more data after": snapshot([entry(ALLOC, 1, 10)]) * 2,
    "not a memory snapshot": pickle.dumps({"weights": [1]}),
    "isn't laid out": b"\x80\x04" + b"]" * 100_000 + b"a" * 99_999 + b".",
    "no whole number for 'size'": snapshot([entry(ALLOC, 1, "10")]),
    "negative size": snapshot([entry(ALLOC, 1, -10)]),
    "out of range": snapshot([entry(ALLOC, -1, 10)]),
    "bytes in all": snapshot([entry(ALLOC, 1, 2**62), entry(ALLOC, 2, 2**62)]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_the_cause(save, refusal, cause):
    assert cause in refusal(save(REFUSED[cause]))


def test_a_free_that_never_completes_is_still_held(save):
    history = [(ALLOC, 1, 10), (ALLOC, 2, 20), (REQUESTED, 1, 10), (REQUESTED, 2, 20)]
    trace = read(save(snapshot([entry(*e) for e in (*history, (COMPLETED, 2, 20))])))
    assert (changes(trace), trace.awaited_frees) == ([10, 20, -20], 1)
    assert read(DATA / "torch_streams.pickle.gz").peak_bytes == 3_264_204_800


def test_a_graphs_blocks_are_found_by_address_and_time():
    """The last graph's segment lies where an ordinary one lay before."""
    trace = read(DATA / "torch_graphs.pickle.gz")
    at_one_address = trace.pools[trace.addresses == 0x7FCA9C000000]
    assert (len(set(trace.pools.tolist())), at_one_address[0], at_one_address[-1] > 0) == (
        5,
        0,
        True,
    )


@pytest.mark.parametrize("names_pools", [False, True])
def test_the_pool_of_a_graph_that_is_gone(save, names_pools):
    """Its segment outlasts one emptying of the cache although nothing in it is live."""
    size = 20 << 20

    def use(address, stream):
        pool = {"pool_id": (stream, 0)} if names_pools else {}
        return [entry(a, address, size, stream) | pool for a in ("segment_alloc", ALLOC, COMPLETED)]

    history = [*use(size, 7), *use(2 * size, 0), entry("segment_free", 2 * size, size)]
    history += [*use(3 * size, 0), entry("annotate", 0, 0), entry("segment_free", 3 * size, size)]
    last = entry("segment_free", size, size, 7) | ({"pool_id": (7, 0)} if names_pools else {})
    trace = read(save(snapshot([*history, last])))
    assert (trace.pools.tolist(), trace.warnings) == ([1, 0, 0], ())
    assert trace.trims[["place", "pool"]].tolist() == [(0, 0), (4, 0), (6, 0), (6, 1)]


def test_a_retry_is_told_from_an_emptied_cache():
    retries = {
        name: read(DATA / f"torch_{name}.pickle.gz").trims["retry"] for name in ("oom", "llm")
    }
    assert (retries["oom"].tolist(), retries["llm"].tolist()) == ([1, 1, 1], [0])


def test_pieces_of_an_expandable_segment(save):
    history = [entry("segment_map", 100, 60), entry(ALLOC, 100, 5), entry("segment_unmap", 120, 20)]
    segments = [segment(100, ("active_allocated", 20, 5)), segment(140, ("inactive", 40, 0))]
    trace = read(save(snapshot(history, segments=segments)))
    assert (trace.allocator, trace.reserved_bytes) == ("torch:expandable=true", 80)
    pieces = sorted(trace.segments[["address", "size", "first", "last"]].tolist())
    assert pieces == [
        (100, 20, 0, NEVER),
        (120, 20, 0, 1),
        (140, 20, 0, NEVER),
        (160, 20, -1, NEVER),
    ]


@pytest.mark.parametrize(
    ("settings", "allocator", "left_out"),
    [
        ({"max_split_size": -1, "roundup_power2_divisions": {"1": 0}}, "torch", None),
        (
            {"max_split_size": 128 << 20, "expandable_segments": True},
            "torch:expandable=true,max_split=128MiB",
            None,
        ),
        ({"roundup_power2_divisions": {"1": 4, "2": 4}}, "torch:roundup=4", None),
        ({"roundup_power2_divisions": {"1": 4, "2": 8}}, "torch", "roundup_power2_divisions"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "garbage_collection_threshold:0.6"}, "torch", "threshold:0.6"),
    ],
)
def test_the_settings_that_the_program_used(save, settings, allocator, left_out):
    whole = {"device_traces": [[entry(ALLOC, 1, 10)]], "allocator_settings": settings}
    trace = read(save(pickle.dumps(whole)))
    assert trace.allocator == allocator
    assert [left_out in warning for warning in trace.warnings] == [True] * bool(left_out)


def test_the_programs_own_line_is_named_before_a_librarys(save):
    files = ["CUDACachingAllocator.cpp", "/v/site-packages/torch/nn.py", "/v/site-packages/x/m.py"]
    frames = [
        {"filename": name, "line": 3, "name": "f"} for name in (*files, "train.py", "main.py")
    ]
    history = [entry(ALLOC, n, 10) | {"frames": frames[:n]} for n in (5, 3, 2, 1)]
    trace = read(save(snapshot(history)))
    names = [trace.site_names[site] for site in trace.sites]
    assert names == ["train.py:3 in f", f"{files[2]}:3 in f", f"{files[1]}:3 in f", ""]


def test_a_page_gets_the_same_guard(save, refusal):
    content = base64.b64encode(pickle.dumps(os.mkdir) + b"\0").decode()
    assert "could run code" in refusal(save(f'<html>[{{"base64": "{content}"}}]'))
    assert "damaged JSON" in refusal(save('{"segments": [{"address": 1'))
