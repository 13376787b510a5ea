"""Seeded workloads. They draw from RandomState, whose sequence NumPy never changes."""

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import KiB, MiB
from allocbench.traces.trace import Trace


def log_uniform_sizes(seed: int, count: int, low: int, high: int) -> NDArray[np.int64]:
    """Multiples of 4 bytes, as many in each doubling from `low` to `high`."""
    exponents = np.random.RandomState(seed).uniform(np.log(low), np.log(high), count)
    return np.exp(exponents).astype(np.int64) // 4 * 4


def default_model() -> Trace:
    """3,000 tensors of about 2 GiB in all."""
    return Trace.of_model("generated", log_uniform_sizes(1, 3000, KiB, 6 * MiB))
