"""The native loop, and the programs that are written for it."""

import ctypes

import numpy as np
import pytest

from allocators import Spec
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane
from allocbench.measure.loop import Kind
from allocbench.measure.sequence import OpSequence


def test_stamps_are_nanoseconds_on_the_clock_of_the_start_and_the_end():
    usleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value
    program, sleeps_ns = OpSequence(Lane(None)), np.array([30e6, 0, 10e6])
    for nanoseconds in sleeps_ns:
        program._call(Kind.CALL, "usleep", usleep, [nanoseconds // 1000])
    stamps = np.zeros(3, np.int64)
    start, end = program.play(0, stamps)
    assert (np.diff(stamps, prepend=start) >= 0.99 * sleeps_ns).all()
    assert stamps[-1] <= end


@pytest.mark.parametrize("index", [0, 2])
def test_a_call_for_one_block_is_written_as_one_for_many_is(index):
    lane, blocks = Lane(None), Blocks(Spec.parse("pageable").create(None), [8, 16, 24])
    one, many = (
        OpSequence(lane).allocate(blocks, lane.stream, which).free(blocks, lane.stream, which).ops
        for which in (index, [index])
    )
    assert one.tolist() == many.tolist()
    assert one["size"].tolist() == [8 * (index + 1)] * 2


@pytest.mark.parametrize(("asked", "given"), [(1, 1), (3, 3), (99, 7)])
def test_slices_make_each_call_once(asked, given):
    calls, program = [], OpSequence(Lane(None))
    note = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long)(lambda n: calls.append(n) or 0)
    for number in range(7):
        program._call(Kind.CALL, "note", ctypes.cast(note, ctypes.c_void_p).value, [number])
    assert len(list(program.slices(asked))) == given
    assert calls == list(range(7))
