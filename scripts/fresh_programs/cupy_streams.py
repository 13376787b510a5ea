"""Ranks series of varying length on three streams in turn, and keeps each stream's latest two."""

import random
from collections import deque

import cupy

streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
latest, lengths = [deque(maxlen=2) for _ in streams], random.Random(3)

for job in range(45):
    with streams[job % len(streams)]:
        series = cupy.sin(cupy.arange(lengths.randint(4_000_000, 60_000_000), dtype=cupy.float32))
        ranked = cupy.sort(series)
        latest[job % len(streams)].append(ranked[::2] - series[::2])
        del series, ranked
cupy.cuda.Device().synchronize()
print(f"ranked 45 series; the last began with {float(latest[-1][-1][0]):.3f}")
