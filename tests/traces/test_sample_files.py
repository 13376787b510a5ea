"""Files that real programs wrote."""

import json
import subprocess
import sys

import pytest
from trace_samples import DATA, public

from allocbench.memory.summary import describe
from allocbench.traces import read


@pytest.mark.parametrize(
    ("name", "format", "allocations", "peak_bytes", "streams", "threads"),
    [
        ("gpt2_train.pickle.gz", "torch-snapshot", 6579, 6419855304, 1, 1),
        ("gpt2_train_rmm.dev0.csv.gz", "rmm-log", 6579, 6419855304, 1, 2),
        ("cupy_3threads.dev0.csv.gz", "rmm-log", 900, 322806111, 3, 3),
        ("rmm_rough.csv", "rmm-log", 3, 6291456, 3, 2),
        ("sizes.csv", "table", 5, 170916864, 1, 1),
        ("shapes.csv", "table", 5, 170916864, 1, 1),
    ],
)
def test_own_samples(name, format, allocations, peak_bytes, streams, threads):
    found = describe(read(DATA / name))
    keys = ("format", "allocations", "peak_bytes", "streams", "threads")
    assert [found[key] for key in keys] == [format, allocations, peak_bytes, streams, threads]


def test_snapshot_tells_what_the_real_run_reserved():
    trace = read(DATA / "gpt2_train.pickle.gz")
    assert (trace.reserved_bytes, trace.preexisting, trace.warnings) == (6_878_658_560, 0, ())


@pytest.mark.parametrize(
    ("name", "allocations", "peak_bytes", "device"),
    [
        ("started_midrun.pickle", 6526, 7013335044, 0),
        ("state_only.pickle", 715, 3872498160, 0),
        ("vit_inference.json.gz", 286, 231332864, 0),
        ("two_threads_device1.json.gz", 13385, 6629508096, 1),
    ],
)
def test_public_samples(name, allocations, peak_bytes, device):
    trace = read(public(name))
    assert (trace.allocations, trace.peaks) == (allocations, {device: peak_bytes})
    assert trace.warnings


@pytest.mark.parametrize(
    ("name", "cause"), [("no_addresses_2021.json.gz", "Addr"), ("cpu_only.json.gz", "CPU only")]
)
def test_public_samples_that_are_refused(refusal, name, cause):
    assert cause in refusal(public(name))


def test_description_is_json():
    found = json.loads(json.dumps(describe(read(DATA / "rmm_rough.csv"))))
    assert (found["frees"], found["preexisting_blocks"], found["preexisting_bytes"]) == (2, 1, 512)
    assert found["devices"] == [{"device": 0, "allocations": 3, "peak_bytes": 6 << 20}]
    assert found["histogram"] == [
        {"min_bytes": n, "max_bytes": 2 * n - 1, "allocations": 1, "bytes": n}
        for n in (1 << 20, 2 << 20, 4 << 20)
    ]


def test_a_table_needs_no_other_formats_library_and_no_cuda():
    program = (
        "import sys, pathlib, allocbench.traces as t; t.read(pathlib.Path(sys.argv[1]));"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, DATA / "sizes.csv"], text=True)
    assert not {"gguf", "onnx", "pyarrow", "safetensors", "cuda", "cupy", "rmm", "torch"} & set(
        loaded.split()
    )
