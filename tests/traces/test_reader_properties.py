"""Seeded property tests: any program reads back as it ran, and any damage is refused cleanly."""

import gzip
import json
from itertools import accumulate

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from trace_samples import (
    DATA,
    RMM_HEADER,
    changes,
    entry,
    memory_event,
    onnx_bytes,
    onnx_tensor,
    rmm_row,
    snapshot,
    write_gguf,
    write_safetensors,
)

from allocbench.traces import TraceError, read, write

seeded = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
SIZES = st.integers(1, 1 << 40)
ADDRESSES = st.integers(1, 5)


@st.composite
def programs(draw):
    """(address, change in bytes) for each call, over few addresses so that they are reused."""
    live, calls = {}, []
    for address, size in draw(st.lists(st.tuples(ADDRESSES, SIZES), min_size=1, max_size=20)):
        if address in live:
            calls.append((address, -live.pop(address)))
        else:
            live[address] = size
            calls.append((address, size))
    return calls


def as_rmm_log(calls):
    rows = (rmm_row("allocate" if n > 0 else "free", address, abs(n)) for address, n in calls)
    return RMM_HEADER + "".join(rows)


def as_snapshot(calls):
    return snapshot([entry("alloc" if n > 0 else "free_completed", a, abs(n)) for a, n in calls])


def as_profile(calls):
    totals = accumulate(n for _, n in calls)
    events = [memory_event(t, *calls[t], total) for t, total in enumerate(totals)]
    return json.dumps({"traceEvents": events[::2] + events[1::2]})


@pytest.mark.parametrize("written", [as_rmm_log, as_snapshot, as_profile])
@settings(seeded, max_examples=25)
@given(calls=programs())
def test_a_program_reads_back_as_it_ran(save, written, calls):
    trace = read(save(written(calls)))
    assert (changes(trace), trace.warnings) == ([n for _, n in calls], ())
    assert trace.peak_bytes == max(accumulate(n for _, n in calls))


@seeded
@given(rows=st.lists(st.tuples(st.booleans(), ADDRESSES, st.integers(0, 3)), max_size=20))
def test_a_log_with_lost_rows_is_repaired_as_a_plain_loop_would(save, rows):
    rows = [*rows, (False, 9, 1)]
    seen, live, earlier, expected = set(), {}, [], []
    for frees, address, size in (row for row in rows if row[2]):
        if frees and address not in seen:
            earlier.append(size)
            live[address] = size
        if address in live:
            expected.append(-live.pop(address))
        if not frees:
            live[address] = size
            expected.append(size)
        seen.add(address)
    log = "".join(rmm_row("free" if frees else "allocate", *rest) for frees, *rest in rows)
    trace = read(save(log))
    assert (changes(trace), trace.preexisting) == (earlier + expected, len(earlier))


@seeded
@given(
    sizes=st.lists(SIZES, min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    spelling=st.sampled_from(["{}", '"{:,}"', "{} B", " {}.0 "]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_a_table_survives_saving(save, sizes, delimiter, newline, spelling, encoding, pack):
    rows = [("Name", "Bytes"), *((f"t{i}", spelling.format(n)) for i, n in enumerate(sizes))]
    text = newline.join(delimiter.join(row) for row in rows)
    assert read(save(pack(text.encode(encoding)))).sizes.tolist() == sizes


def own_file(folder):
    write(read(DATA / "rmm_rough.csv"), folder / "own")
    return gzip.decompress((folder / "own").read_bytes())


CALLS = [(1, 512), (2, 1024), (1, -512)]
SAMPLES = {
    "rmm": lambda _: (DATA / "rmm_rough.csv").read_bytes(),
    "sizes": lambda _: (DATA / "sizes.csv").read_bytes(),
    "shapes": lambda _: (DATA / "shapes.csv").read_bytes(),
    "snapshot": lambda _: as_snapshot(CALLS),
    "profile": lambda _: as_profile(CALLS).encode(),
    "safetensors": lambda tmp: write_safetensors(tmp / "s", w=("F32", [2], 8)).read_bytes(),
    "index": lambda _: b'{"metadata": {}, "weight_map": {"w": "input"}}',
    "gguf": lambda tmp: write_gguf(tmp / "g").read_bytes(),
    "onnx": lambda _: onnx_bytes(onnx_tensor("w", (2, 3)), onnx_tensor("b", 2, "int8")),
    "own": own_file,
}
NOISE = st.binary(max_size=4) | st.text('0123456789,;."\n-ex[]{}', max_size=4).map(str.encode)


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.filterwarnings("error")
@seeded
@given(edits=st.lists(st.tuples(st.integers(0, 500), NOISE, st.booleans()), min_size=1, max_size=3))
def test_damage_gives_a_valid_trace_or_one_line(tmp_path, save, format, edits):
    content = bytearray(SAMPLES[format](tmp_path))
    for position, noise, overwrite in edits:
        start = position % len(content)
        content[start : start + (len(noise) if overwrite else 1)] = noise
    try:
        trace, message = read(save(content)), ""
    except TraceError as error:
        trace, message = None, str(error)
    assert message.isprintable()
    if trace:
        write(trace, tmp_path / "again")  # reading it back checks all that a Trace promises
        assert read(tmp_path / "again").digest == trace.digest
