import json

import pytest
from trace_samples import changes, memory_event, warned

from allocbench.traces import limits, read

# Grouped by thread. 1,000 bytes were live beforehand, of which 300 are freed.
EVENTS = [
    memory_event(1, 0xA, 512, 1512),
    memory_event(3, 0xA, -512, 2024),
    {"name": "aten::add", "ts": 2, "args": {"Input Dims": [[2]]}},
    memory_event(2, 0xB, 1024, 2536, tid=2),
    memory_event(3, 0xC, -300, 1724, tid=2),
    memory_event(0, 0xA, 64, 64, device=-1, kind=0),
]
TEXT = json.dumps({"schemaVersion": 1.5, "deviceProperties": [{}], "traceEvents": EVENTS, "n": 12})

SAVED_AS = {
    "object": TEXT,
    "array": json.dumps(EVENTS, indent=1),
    "utf-16": TEXT.encode("utf-16"),
    "rocm": TEXT.replace('"Device Type": 1', '"Device Type": 6'),
    "trailing comma": json.dumps(EVENTS)[:-1] + ",]",
    "raw bytes in a name": TEXT.encode().replace(b"aten::add", b"\x01\xff"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_events_are_sorted_after_what_was_live(save, form):
    trace = read(save(SAVED_AS[form]))
    assert changes(trace) == [700, 300, 512, 1024, -512, -300]
    assert (trace.allocations, trace.peak_bytes, warned(trace, "CPU")) == (2, 2536, 1)
    assert trace.events["thread"][2:].tolist() == [0, 1, 0, 1]
    assert not any("differs" in warning for warning in trace.warnings)


def test_any_chunk_boundary(save, monkeypatch):
    monkeypatch.setattr("allocbench.traces.formats.json_stream._CHUNK_CHARS", 1)
    assert read(save(TEXT)).peak_bytes == 2536


def test_totals_that_disagree_are_reported(save):
    trace = read(save(json.dumps([memory_event(1, 1, 512, 512), memory_event(2, 2, 512, 9000)])))
    assert warned(trace, "differs from Total Allocated") == 1
    assert "9,000 bytes" in trace.warnings[0]


REFUSED = {
    "no addresses": TEXT.replace("Addr", "Other"),
    "CPU only": json.dumps(EVENTS[-1:]),
    "profile_memory=True": '{"traceEvents": [{"name": "op"}]}',
    "truncated": TEXT[:300],
    "more after the end": TEXT * 2,
    "no time": TEXT.replace('"ts": 1', '"ts": NaN'),
    "nested past the limit": "[" * 1_000_000,
    "a value is past the limit": '[{"name": "' + "x" * (limits.JSON_VALUE_CHARS + 1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_the_cause(save, refusal, cause):
    assert cause in refusal(save(REFUSED[cause]))
