"""The other files that people have, as they are and as Windows saves them."""

import shutil

import pytest
from trace_samples import DATA, changes, warned

from allocbench.traces import read

WILD = DATA / "wild"
READ = {
    "lifetimes_named.csv": (4, 6144, None),
    "triton_repository": (2, 5120, None),
    "triton_repository/encoder": (1, 4096, None),
    "snapshot.json": (2, 9437184, "before recording"),
    "snapshot_page.html": (2, 9437184, "before recording"),
    "no_history.pickle": (1, 2097152, "no history"),
    "weights_from_shapes.onnx": (1, 16, "of 262,144 bytes"),
    "with_count.csv": (13, 28618752, None),
    "bytes_against_shape.csv": (1, 100, "disagree"),
    "rmm_failed_request.csv": (2, 8388608, "failed"),
}
NAMED = {
    "nsys_copies_only.csv": "Nsight",
    "nsys_copies_and_kernel.csv": "Nsight",
    "nsys_default.sqlite": "Nsight",
    "report.nsys-rep": "Nsight",
    "memory_summary.txt": "memory_summary()",
    "oom_message.txt": "out-of-memory message",
    "memory_timeline.json": "memory timeline",
    "snapshot_page_2023.html": "memory_viz page of 2023",
    "bfc_dump.log": "BFC",
    "jax_memory.prof": "JAX",
}


def forms(name, save):
    yield (path := WILD / name)
    if path.suffix in (".csv", ".json", ".html", ".txt", ".log"):
        text = path.read_text().replace("\n", "\r\n")
        yield save(text.encode("utf-16"))
        yield save((text.replace(",", ";") if path.suffix == ".csv" else text).encode("utf-8-sig"))


@pytest.mark.parametrize("name", READ)
def test_read(save, name):
    allocations, peak_bytes, warning = READ[name]
    for trace in map(read, forms(name, save)):
        assert (trace.allocations, trace.peak_bytes) == (allocations, peak_bytes)
        assert [warning in each for each in trace.warnings] == [True] * bool(warning)


@pytest.mark.parametrize("name", NAMED)
def test_named_and_refused(save, refusal, name):
    for message in map(refusal, forms(name, save)):
        assert NAMED[name] in message
        assert "allocbench record" in message


@pytest.mark.parametrize("frame", ['{"k": "v"}(3): step', r"C:\users\me.py(3): f", 'a", b(3): f'])
def test_a_profile_that_pytorch_wrote_badly(save, refusal, frame):
    text = (WILD / "profile_bad_quotes.json").read_text().replace('{"k": "v"}(3): step', frame)
    assert "with_stack" in refusal(save(text))
    assert "with_stack" not in refusal(save(text[: text.index(frame) + 1]))


def test_only_the_last_total_ends_a_table(save, refusal):
    assert "line 6: 'Average' comes after the total" in refusal(WILD / "with_average.csv")
    assert "'Mean' comes after" in refusal(save("name,bytes\na,1\nb,2\nTotal,3\nMean,1.5\n"))
    for rest in ("Total,3\nc,4\nTotal,7", "Subtotal,3\nc,4"):
        assert read(save(f"name,bytes\na,1\nb,2\n{rest}")).sizes.tolist() == [1, 2, 4]


def test_counts(save, refusal):
    assert read(save("name,bytes,count\na,8,2\nb,4,0\nTotal,16,\n")).sizes.tolist() == [8, 8]
    for count, cause in ("", "no count"), ("1.5", "whole number"), ("9" * 12, "limit"):
        assert cause in refusal(save(f"name,bytes,count\na,8,{count}\n"))


def test_lifetimes_free_first_at_equal_times(save, refusal):
    trace = read(save("id,lower,upper,size\n2,4,8,20\n1,0,4,10\n3,5,5,30\nTotal,9,17,60"))
    assert (changes(trace), warned(trace, "as they begin")) == ([10, -10, 20, -20], 1)
    assert "line 2: '1' ends before" in refusal(save("id,lower,upper,size\n1,4,0,10\n"))


def test_tritons_versions_are_numbers_and_other_backends_are_named(tmp_path):
    shutil.copytree(WILD / "triton_repository", folder := tmp_path / "models")
    (folder / "encoder" / "1").rename(folder / "encoder" / "10")
    (folder / "ranker" / "2").mkdir()
    trace = read(folder)
    assert (trace.sizes.tolist(), "'ranker'" in trace.warnings[0]) == ([2048], True)


def test_an_nsight_export_with_fewer_columns_is_no_table(here):
    (path := here.folder / "some.csv").write_text("Duration (ns),CorrId,Bytes (MB),Name\n2,3,4,x\n")
    assert "Nsight Systems" in here.refusal("inspect", path)
