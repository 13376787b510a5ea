"""Smooths signals of varying length and keeps the latest few, which fragments CuPy's pool.

It has about 4 GiB live at once, for which that pool takes 12.
"""

import random
from collections import deque

import cupy

REQUESTS, KEPT = 60, 4


def main() -> None:
    lengths, latest = random.Random(0), deque(maxlen=KEPT)
    for _ in range(REQUESTS):
        signal = cupy.arange(lengths.randint(10_000_000, 200_000_000), dtype=cupy.float32)
        signal = cupy.sin(signal)
        latest.append((signal[:-2] + signal[1:-1] + signal[2:]) / 3)
        sample = float(latest[-1][0])
    print(f"served {REQUESTS} signals; the last began with {sample:.3f}")


if __name__ == "__main__":
    main()
