"""Measures the harness itself on the installed driver, beside bare C loops in the same minute.

python scripts/accuracy.py [ROUNDS]
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from allocators import Allocator, FreeOrder, Memory, Traits, native
from allocators.sizes import GiB, KiB
from allocbench.measure import worker
from allocbench.measure.blocks import Blocks
from allocbench.measure.host import Host
from allocbench.measure.lane import Lane
from allocbench.measure.program import Program
from allocbench.measure.suite import Case, Setup

CALLS = 20_000


class Nothing(Allocator):
    traits = Traits(Memory.PAGEABLE, FreeOrder.ANY_STREAM, caches=True)
    native = native.Nothing()


def loop_cost(with_clock: bool) -> float:
    lane, blocks = Lane(None), Blocks(Nothing(None), [64 * KiB] * (CALLS // 2))
    program = Program(lane).allocate(blocks, lane.stream).free(blocks, lane.stream)
    stamps = np.ones(CALLS, np.int64) if with_clock else None
    spans = [program.play(0, stamps) for _ in range(200)]
    return median(end - start for start, end in spans) / CALLS


def main(rounds: int) -> None:
    print(f"loop, a call: {loop_cost(False):.1f} ns; with a clock read: {loop_cost(True):.1f} ns")
    with tempfile.TemporaryDirectory() as folder, Host.open([], [0]) as host, host.claim(False):
        program, source = Path(folder, "bare"), Path(__file__).with_name("bare.cpp")
        subprocess.run(["c++", "-O2", source, "-ldl", "-o", program], check=True)
        forks, site = host.drivers[0].forks, host.site(["core"])
        print(host.gpus[0].name)

        def bare(mode: str) -> float:
            return float(subprocess.check_output([program, mode]))

        def sample() -> float:
            start = time.perf_counter()
            no_cases = worker.Job("transfers", Setup("cuda-malloc"), {}, 60)
            if failure := forks.run(partial(worker.measure, no_cases, site), 60).failure:
                sys.exit(failure)
            return time.perf_counter() - start

        def copy(work: str) -> float:
            job = worker.Job(
                "transfers", Setup("pinned"), {0: Case({"work": work, "bytes": GiB})}, 60
            )
            taken = forks.run(partial(worker.measure, job, site), 60).results[-1]
            return float(taken.metrics["latency"].value)

        ours, theirs = np.median([(sample(), bare("start")) for _ in range(2 * rounds)], axis=0)
        print(f"a sample: {ours:.3f} s; a bare start and exit: {theirs:.3f} s")
        for work in ("h2d", "d2h"):
            ours, theirs = np.median([(copy(work), bare(work)) for _ in range(rounds)], axis=0)
            rates = f"{GiB / ours / 1e9:.1f} GB/s; bare: {GiB / theirs / 1e9:.1f} GB/s"
            print(f"pinned {work}: {rates} ({theirs / ours:.1%})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
