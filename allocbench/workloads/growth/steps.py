"""How large each array is after each step."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import KiB
from allocbench.measure.verify import WORD

Ints = NDArray[np.int64]

STEPS = 4
GROWING_SHARE = 0.02
FIRST_SMALL_BYTES = 512
CHUNK_BYTES = 256


def starts(sizes: Ints) -> Ints:
    """Where each lies when they are packed."""
    return np.cumsum(sizes) - sizes


class GrowthSteps:
    """`sizes[step, array]` in bytes. Array 0 is the large one, and step 0 is before the first fill.

    In each of `STEPS` steps after the fill, the large array and a random few of the small ones
    grow, to at most twice their size.
    """

    def __init__(self, small_arrays: int, large_bytes: int) -> None:
        random = np.random.RandomState(1)
        words = np.zeros((STEPS + 2, small_arrays + 1), np.int64)
        words[1] = random.randint(1, FIRST_SMALL_BYTES // WORD + 1, small_arrays + 1)
        words[1, 0] = -(-large_bytes // WORD)
        # What a program could know beforehand: no array gets beyond these.
        self.limits = np.full(small_arrays + 1, 4 * FIRST_SMALL_BYTES)
        self.limits[0] = 8 * words[1, 0] * WORD
        for step in range(2, len(words)):
            chosen = random.randint(1, small_arrays + 1, int(small_arrays * GROWING_SHARE) + 1)
            growing = np.union1d([0], chosen)
            words[step] = words[step - 1]
            words[step, growing] += random.randint(1, words[step, growing] + 1)
            words[step] = np.minimum(words[step], self.limits // WORD)
        self.sizes: Ints = words * WORD
        self.final: Ints = self.sizes[-1]
        self.steps = range(1, len(words))

    def growing(self, step: int) -> tuple[Ints, Ints, Ints]:
        """The arrays that grow in a step, with their sizes before and after it."""
        arrays = np.flatnonzero(self.sizes[step] != self.sizes[step - 1])
        return arrays, self.sizes[step - 1, arrays], self.sizes[step, arrays]

    def growing_small(self, step: int) -> tuple[Ints, Ints, Ints]:
        """The same without the large array."""
        arrays, before, after = self.growing(step)
        return arrays[arrays > 0], before[arrays > 0], after[arrays > 0]

    @cached_property
    def versions(self) -> Ints:
        """Every size that any array takes, in order."""
        return np.concatenate([self.growing(step)[2] for step in self.steps])

    @property
    def table_bytes(self) -> int:
        """Enough for the moves of any step of any strategy."""
        rows = 3 * len(self.final) + self.final[1:].sum() // CHUNK_BYTES + self.final[0] // KiB
        return 3 * WORD * int(rows)
