"""Measures the readers on large files, and exits 1 if one misses its target.

Each file is read in a fresh process, and the time includes Python's start and the imports.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 3
RMM_ROWS = (1_250_000, 2_500_000, 5_000_000)
RMM_SECONDS, RMM_PEAK_BYTES = 10, 1.5e9
LINEAR_WITHIN = 1.5
"""How much more a row may cost in the longest log than in the shortest."""
MODEL_SECONDS = 2

INSPECT = """
import json, resource, sys
from pathlib import Path
from allocbench.traces import read
from allocbench.memory.summary import describe
found = describe(read(Path(sys.argv[1])))
rss_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(json.dumps([found["allocations"], found["peak_bytes"], rss_bytes]))
"""


def write_rmm_log(path: Path, rows: int) -> tuple[int, int]:
    """Eight threads that free in random order. Returns the allocations and the peak."""
    rng = random.Random(0)
    live: list[tuple[int, int]] = []
    allocations = live_bytes = peak_bytes = 0
    with path.open("w") as file:
        file.write("Thread,Time,Action,Pointer,Size,Stream\n")
        for row in range(rows):
            if rng.randrange(20_000) < len(live):
                index = rng.randrange(len(live))
                live[index], live[-1] = live[-1], live[index]
                action, (pointer, size) = "free", live.pop()
                live_bytes -= size
            else:
                # An odd multiplier scatters the addresses and never repeats one.
                pointer = 0x7F0000000000 + (row * 2654435761 % (1 << 30)) * 256
                action, size = "allocate", int(2 ** rng.uniform(8, 26))
                live.append((pointer, size))
                allocations, live_bytes = allocations + 1, live_bytes + size
                peak_bytes = max(peak_bytes, live_bytes)
            thread = rng.randrange(8)
            stream = 0x55D000000000 + 256 * thread
            clock = f"12:00:{row / 1e6:09.6f}"
            file.write(f"{40100 + thread},{clock},{action},{pointer:#x},{size},{stream:#x}\n")
    return allocations, peak_bytes


def write_model(index: Path, shards: int = 25, tensors_each: int = 120) -> tuple[int, int]:
    """Sparse shards of 32 MiB tensors. Returns the tensors and their bytes."""
    nbytes = 4096 * 4096 * 2
    weight_map: dict[str, str] = {}
    for shard in range(1, shards + 1):
        path = index.with_name(f"model-{shard:05}-of-{shards:05}.safetensors")
        tensors = {
            f"layers.{shard}.{i}.weight": {
                "dtype": "BF16",
                "shape": [4096, 4096],
                "data_offsets": [i * nbytes, (i + 1) * nbytes],
            }
            for i in range(tensors_each)
        }
        header = json.dumps(tensors).encode()
        with path.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(file.tell() + tensors_each * nbytes)
        weight_map |= dict.fromkeys(tensors, path.name)
    index.write_text(json.dumps({"weight_map": weight_map}))
    return len(weight_map), len(weight_map) * nbytes


def measure(label: str, path: Path, expected: tuple[int, int]) -> tuple[float, int]:
    """The median seconds and the largest resident bytes."""
    times, residents = [], []
    for _ in range(REPEATS):
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", INSPECT, path])
        times.append(time.perf_counter() - start)
        *counts, rss_bytes = json.loads(output)
        if tuple(counts) != expected:
            sys.exit(f"{label}: read {counts}, but wrote {expected}")
        residents.append(rss_bytes)
    seconds, rss_bytes = statistics.median(times), max(residents)
    print(f"{label:<32}{seconds:6.2f} s{rss_bytes / 1e6:7.0f} MB", flush=True)
    return seconds, rss_bytes


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        log, index = Path(folder, "rmm.csv"), Path(folder, "model.safetensors.index.json")
        logs = [measure(f"RMM log, {n:,} rows", log, write_rmm_log(log, n)) for n in RMM_ROWS]
        tensors, nbytes = write_model(index)
        model_seconds, _ = measure(f"Model, {nbytes / 1e9:.0f} GB", index, (tensors, nbytes))
    seconds, rss_bytes = logs[-1]
    growth = (seconds / RMM_ROWS[-1]) / (logs[0][0] / RMM_ROWS[0])
    targets = {
        f"the log in {RMM_SECONDS} s": seconds <= RMM_SECONDS,
        f"the log in {RMM_PEAK_BYTES / 1e9} GB": rss_bytes <= RMM_PEAK_BYTES,
        "linear growth": growth <= LINEAR_WITHIN,
        f"the model in {MODEL_SECONDS} s": model_seconds <= MODEL_SECONDS,
    }
    if missed := [target for target, met in targets.items() if not met]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
