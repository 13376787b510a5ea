import gzip
from dataclasses import replace

import numpy as np
import pytest
from trace_samples import DATA

from allocbench.traces import Trace, read, write
from allocbench.traces.trace import EVENT


def events(*rows):
    return np.array([(block, 0, 0, frees) for block, frees in rows], EVENT)


GOOD = replace(Trace.of_model("test", [8, 16]), events=events((0, 0), (0, 1), (1, 0)))


@pytest.mark.parametrize("paced", [False, True])
def test_round_trip(tmp_path, paced):
    trace = replace(read(DATA / "rmm_rough.csv"), reserved_bytes=1 << 30)
    trace = replace(trace, idle=trace.sizes > 1000 if paced else None, default_streams=(0,))
    write(trace, tmp_path / "a")
    back = read(tmp_path / "a")
    kept = ("digest", "preexisting", "warnings", "reserved_bytes", "default_streams")
    assert [getattr(back, name) for name in kept] == [getattr(trace, name) for name in kept]
    write(back, tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"sizes": np.array([8, 0])}, "no bytes"),
        ({"devices": np.array([0, 1])}, "on two devices"),
        ({"events": events((1, 0), (0, 0))}, "out of order"),
        ({"events": events((0, 0), (1, 1), (1, 0))}, "before it is allocated"),
        ({"events": events((0, 0), (1, 0), (0, 1), (0, 1))}, "freed twice"),
        ({"preexisting": 2}, "don't come first"),
        ({"preexisting": -1}, "bad count"),
        ({"default_streams": "0"}, "bad count"),
        ({"default_streams": (1 << 16,)}, "bad count or stream"),
        ({"reserved_bytes": 10**400}, "bad count"),
        ({"preexisting": 1 << 64}, "bad count"),
    ],
)
def test_broken_promises_are_refused(tmp_path, refusal, fault, cause):
    write(replace(GOOD, **fault), tmp_path / "trace")
    assert cause in refusal(tmp_path / "trace")


def test_a_file_that_names_no_default_streams(tmp_path, save):
    write(GOOD, tmp_path / "trace")
    content = gzip.decompress((tmp_path / "trace").read_bytes())
    back = read(save(content.replace(b', "default_streams": []', b"")))
    assert (back.digest, back.default_streams, back.idle) == (GOOD.digest, (), None)


def test_newer_or_shorter_file(tmp_path, save, refusal):
    write(GOOD, tmp_path / "trace")
    content = gzip.decompress((tmp_path / "trace").read_bytes())
    assert "version 4" in refusal(save(content.replace(b'"version": 1', b'"version": 4')))
    assert "length is wrong" in refusal(save(content[:-1]))
