"""Catches an allocator that reuses a block before the stream that freed it is done with it."""

import numpy as np
from numpy.typing import NDArray

from allocbench.measure.bench import Bench
from allocbench.measure.blocks import Blocks
from allocbench.measure.lane import Stream
from allocbench.measure.sequence import OpSequence
from allocbench.measure.verify import WORD, Tally, new_seed
from allocbench.workloads.weights import slab_bytes

_PROBE_DELAY_NS = 5_000_000


def check_reuse_across_streams(bench: Bench, sizes: NDArray[np.int64]) -> None:
    """Frees blocks on a stream that has yet to read them, and writes to new ones on another.

    A trace alone would seldom catch a backend that hands them over too early, because its kernels
    are done before the next call. Here a long kernel holds the first stream back.
    """
    lane = bench.lane
    slow, quick = lane.streams(2)
    with bench.scope():
        allocator = bench.start(workload_bytes=2 * slab_bytes(sizes))
        old, new = bench.blocks(allocator, sizes), bench.blocks(allocator, sizes)
        seeds = {old: new_seed(), new: new_seed()}
        sequence, tally = OpSequence(lane), Tally(lane)

        def launch(kernel: str, blocks: Blocks, stream: Stream, *more: int) -> None:
            for index, nbytes in enumerate(sizes.tolist()):
                span = (blocks[index], nbytes, seeds[blocks] + index)
                sequence.launch(kernel, stream, nbytes // WORD, *span, *more)

        sequence.allocate(old, slow)
        launch("fill", old, slow)
        sequence.wait(slow).launch("spin", slow, 1, _PROBE_DELAY_NS)
        launch("check", old, slow, tally.address)
        sequence.free(old, slow).allocate(new, quick)
        launch("fill", new, quick)
        sequence.wait(quick, slow)
        launch("check", new, quick, tally.address)
        sequence.free(new, quick).wait(quick).run()
        tally.check("blocks that were freed on a busy stream while another stream allocated")
