import os
import pickle

import pytest
from trace_samples import changes, entry, segment, snapshot, warned

from allocbench.traces import limits, read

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
