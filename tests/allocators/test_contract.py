"""What every backend promises. Each check runs in a child that has loaded the driver."""

import functools
import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import allocators
from allocators import FreeOrder, Memory, OutOfMemory, Spec, cuda
from allocators.sizes import KiB, MiB
from allocbench.measure import kernels
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Lane
from allocbench.measure.meter import Meter
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WORD, Spans, Tally, new_seed

SPECS = [
    *(name for name in allocators.names() if name != "rmm-arena"),
    "rmm-arena:size=1GiB",
    "async-pool:release=max,prime=8MiB,opportunistic=false",
    "rmm-pool:initial=8MiB,max=1GiB",
    "rmm-pool:build=cpp",
    "rmm-pool:build=cpp,initial=8MiB,max=1GiB",
    "host-pool:release=0",
    "host-caching:limit=1MiB",
    "host-caching:upstream=pinned",
    "host-caching:upstream=pageable",
    "zero-copy:write_combined=true",
    "vmm:chunk=2MiB",
    "best-fit:backing=cuda-malloc,chunk=2MiB",
    "cupy-pinned:limit=1GiB",
    "torch:expandable=true,roundup=4,max_split=64MiB",
    "managed:advise=true,prefetch=true",
]
SIZES = [1, 7, 8, 255, 256, 257, 4097, 64 * KiB, MiB + 1, 3 * MiB - 5]


@pytest.fixture(params=SPECS)
def check(request, remote, plugin):
    spec = plugin if request.param == "plugin" else request.param
    traits = Spec.parse(spec).traits
    if remote.is_real and traits.memory is Memory.MANAGED:
        pytest.skip("managed memory is tested on the stand-in only")
    if traits.libraries and not remote.is_real:
        pytest.skip("the library needs a real driver")
    if "torch" in traits.libraries and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    return lambda function: remote(function, spec)


@functools.cache
def the_lane():
    lane = Lane(cuda.Device(0))
    target = ("core", kernels.architecture(lane.device))
    lane.load("core", {target: kernels.compile_cubin(*target)})
    Spans.at(lane, Memory.DEVICE, lane.scratch + KiB, KiB, 1).fill().check("warming up")
    lane.streams(5)
    return lane


def take(allocator, sizes, stream):
    blocks = Blocks(allocator, sizes)
    blocks.pointers[:] = [allocator.allocate(size, stream.handle) for size in sizes]
    stream.wait()
    return blocks


def give(blocks, stream):
    for pointer, size in zip(blocks.pointers.tolist(), blocks.sizes.tolist(), strict=True):
        blocks.allocator.free(pointer, size, stream.handle)
    stream.wait()


def through_python(spec):
    lane = the_lane()
    with allocators.create(spec) as allocator:
        for _ in range(2):
            blocks = take(allocator, SIZES, lane.stream)
            Spans.of(lane, blocks).fill().check("the blocks")
            misaligned = blocks.pointers % (16 if allocator.traits.memory.on_host else 256)
            give(blocks, lane.stream)
        return misaligned.tolist(), allocator.traits == Spec.parse(spec).traits


def test_blocks_are_aligned_and_hold_their_own_data(check):
    assert check(through_python) == ([0] * len(SIZES), True)


def through_the_loop(spec):
    lane = the_lane()
    with allocators.create(spec) as allocator:
        blocks = Blocks(allocator, SIZES)
        OpSequence(lane).allocate(blocks, lane.stream).wait(lane.stream).run()
        Spans.of(lane, blocks).fill().check("the blocks")
        live = np.count_nonzero(blocks.pointers)
        OpSequence(lane).free(blocks, lane.stream).wait(lane.stream).run()
        return live, np.count_nonzero(blocks.pointers)


def test_the_native_loop_can_call_it(check):
    assert check(through_the_loop) == (len(SIZES), 0)


def edges(spec):
    allocator = allocators.create(spec)
    null = allocator.allocate(0)
    allocator.free(null, 0)
    with pytest.raises(ValueError, match="-1 bytes"):
        allocator.allocate(-1)
    with pytest.raises(OutOfMemory):
        allocator.allocate(1 << 48)
    allocator.free(allocator.allocate(KiB), KiB)
    allocator.close()
    allocator.close()
    with pytest.raises(ValueError, match="closed"):
        allocator.allocate(KiB)
    return null, Spec.parse(spec).probe(cuda.Device(0))


def test_odd_requests_leave_it_usable(check):
    assert check(edges) == (0, None)


def held_after_close(spec):
    lane = the_lane()
    through_python(spec)  # whatever a library takes once is taken now
    meter = Meter([lane], Spec.parse(spec).traits.memory)
    with allocators.create(spec) as allocator:
        kept, freed = (take(allocator, [40 * MiB], lane.stream) for _ in range(2))
        spans = Spans.of(lane, kept).fill()
        give(freed, lane.stream)
        allocator.trim()
        spans.check("a block that was live during trim")
        give(kept, lane.stream)
    return meter.read().total


def test_trim_spares_live_blocks_and_close_returns_everything(check):
    assert check(held_after_close) <= 4 * MiB


def freed_while_in_use(spec):
    lane, seed, nbytes = the_lane(), new_seed(), MiB
    slow, fast, home = lane.streams(3)
    with allocators.create(spec) as allocator:
        if allocator.traits.memory is Memory.PAGEABLE:
            return allocator.traits.free_order
        blocks, tally = Blocks(allocator, [nbytes] * 3), Tally(lane)
        program = OpSequence(lane).allocate(blocks, home, 0).after(slow, home)
        program.launch("fill", slow, nbytes // WORD, blocks[0], nbytes, seed)
        program.launch("spin", slow, 1, 5_000_000)
        program.launch("check", slow, nbytes // WORD, blocks[0], nbytes, seed, tally.address)
        program.free(blocks, slow, 0, allocated_on=home)
        for index, stream in ((1, fast), (2, home)):
            program.allocate(blocks, stream, index)
            program.launch("fill", stream, nbytes // WORD, blocks[index], nbytes, new_seed())
        program.wait(fast, home, slow).free(blocks, fast, 1).free(blocks, home, 2).run()
        tally.check("a block that was freed with work pending")
        return allocator.traits.free_order


def test_a_free_by_its_declared_rule_never_disturbs_pending_work(check):
    assert check(freed_while_in_use) in FreeOrder


def from_threads(spec):
    lane, ready = the_lane(), threading.Barrier(4)
    with allocators.create(spec) as allocator:

        def work(stream):
            ready.wait()
            for _ in range(5):
                give(take(allocator, SIZES[:8], stream), stream)
            return take(allocator, SIZES[:8], stream)

        with ThreadPoolExecutor(4) as pool:
            groups = list(pool.map(work, lane.streams(4)))
        filled = [Spans.of(lane, blocks).fill() for blocks in groups]
        for spans, blocks, stream in zip(filled, groups, lane.streams(4), strict=True):
            spans.check("another thread's blocks")
            give(blocks, stream)
        return len({pointer for blocks in groups for pointer in blocks.pointers.tolist()})


def test_threads_with_no_context_of_their_own_can_share_it(check):
    assert check(from_threads) == 4 * 8
