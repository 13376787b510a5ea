"""What happens to any file before its reader sees it."""

import gzip
import io
import os
import pickle
import zipfile

import pytest

from allocbench.traces import limits

TABLE = b"name,bytes\na,1\n"


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


REFUSED = {
    "is empty": b"",
    "no format that allocbench reads": b"hello\n",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "is a PyTorch checkpoint": zipped("archive/data.pkl"),
    "use the model's safetensors": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "save the sheet as CSV": zipped("xl/workbook.xml"),
    "is an archive": zipped("log.csv"),
    "other than once with gzip": gzip.compress(gzip.compress(TABLE)),
    "truncated gzip": gzip.compress(TABLE)[:-5],
    "is a web page": b"<!DOCTYPE html><html>",
    "debug log": b"[  4321][10:00:00:123456][info  ] ----- RMM LOG BEGIN [PTDS DISABLED] -----\n",
    "12-column log": b"Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,"
    b"Current Allocs,Start,End,Elapsed,Location\nAlloc,0,0x7f00,0,8,0,0,1,1.1,1.2,0.1,a.cu:1\n",
    "give the model's folder": b'{"architectures": ["GPT2LMHeadModel"], "n_layer": 12}',
    "profile_memory=True": b'{"model_type": "gpt2", "traceEvents": []}',
    "holds no allocations": b"name,bytes\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_the_cause(save, refusal, cause):
    assert cause in refusal(save(REFUSED[cause]))


def test_paths_that_are_no_file(tmp_path, refusal):
    assert "No such file" in refusal(tmp_path / "absent")
    assert "folder with no" in refusal(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")


def test_gzip_bomb(save, refusal):
    member = gzip.compress(bytes(limits.GZIP_ANY_RATIO_BYTES // 64))
    assert "unzips to more than the limit" in refusal(save(member * 1000))
