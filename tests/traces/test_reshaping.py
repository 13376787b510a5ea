"""Traces that are made from others keep their tables in step."""

from dataclasses import fields, replace

import numpy as np
import pytest
from trace_samples import DATA, changes

from allocbench.memory.summary import describe
from allocbench.traces import Trace, read, write
from allocbench.traces.pairing import EMPTIED, FAILED, as_calls, from_calls
from allocbench.traces.reshaping import scaled, side_by_side
from allocbench.traces.splicing import alone, graphs_pinned, served
from allocbench.traces.tables import TRIM

ROWS = [(False, 1, 10), (False, FAILED, 99), (True, 7, 5), (False, 1, 20), (False, EMPTIED, 0)]
MARKED = from_calls("test", as_calls([(*row, 0, 0, 0) for row in (*ROWS, (True, 1, 20))]))


def test_marks_keep_their_places_among_repaired_calls():
    assert changes(MARKED) == [5, 10, -5, -10, 20, -20]
    assert (MARKED.failures[["place", "size"]].tolist(), MARKED.trims["place"][0]) == ([(2, 99)], 5)
    assert (MARKED.peak_bytes, MARKED.needed_bytes, scaled(MARKED, 0.5).needed_bytes) == (
        20,
        114,
        58,
    )


def test_a_failed_request_is_served_if_it_can_be():
    whole = served(MARKED)
    assert changes(whole) == [5, 10, 99, -99, -5, -10, 20, -20]
    assert (whole.failures, whole.trims["place"][0], whole.preexisting) == (None, 7, 1)
    assert served(MARKED, 113).digest == MARKED.digest


@pytest.mark.parametrize(("gone", "end"), [(False, [7]), (True, [-10, -20, 7])])
def test_a_graph_is_pinned_at_its_high_water_mark(gone, end):
    rows = [(False, 1, 10), (True, 1, 10), (False, 1, 30), (True, 1, 30), (False, 1, 7)]
    trace = from_calls("test", as_calls([(*row, 0, 0, 0) for row in rows]))
    trims = np.array([(4, 0, 1, 0)], TRIM) if gone else None
    pinned = graphs_pinned(replace(trace, pools=np.array([1, 1, 0], np.uint16), trims=trims))
    assert changes(pinned) == [10, 20, *end]


def test_ranks_joined_and_saved_are_judged_as_each_was_alone(tmp_path):
    names = ("torch_graphs.pickle.gz", "wild/snapshot.json", "torch_oom.pickle.gz")
    parts = [read(DATA / name) for name in (*names, names[0])]
    whole, numbers = side_by_side(parts)
    write(whole, tmp_path / "ranks")
    back = read(tmp_path / "ranks")
    for name in (each.name for each in fields(Trace) if each.name != "format"):
        assert np.array_equal(getattr(back, name), getattr(whole, name)), name
    assert len(np.unique(back.pools)) == 9
    for part, devices in zip(parts, numbers, strict=True):
        own = replace(alone(back, devices[0]), reserved_bytes=part.reserved_bytes)
        new, old = describe(own), describe(part)
        assert new["predicted_bytes"] == old["predicted_bytes"]
        assert [each | {"device": 0} for each in new["failures"]] == old["failures"]


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        ("failures", "place", 99),
        ("failures", "site", 9),
        ("trims", "place", -1),
        ("segments", "size", 0),
    ],
)
def test_a_damaged_table_is_refused(tmp_path, refusal, table, column, value):
    trace = read(DATA / "torch_oom.pickle.gz")
    getattr(trace, table)[column][0] = value
    write(trace, tmp_path / "trace")
    assert "out of range" in refusal(tmp_path / "trace")
