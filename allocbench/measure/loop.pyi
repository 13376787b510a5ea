from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

class Kind(IntEnum):
    ALLOCATE = 0
    FREE = 1
    CALL = 2
    LAUNCH = 3

class Failed(Exception): ...

OP: np.dtype[np.void]
REFERENCE_VERSION: int
HOST_COPY: int
HOST_FILL: int
HOST_CHECK: int

def now_ns() -> int: ...
def play(
    ops: NDArray[np.void], not_before: int = 0, stamps: NDArray[np.int64] | None = None
) -> tuple[int, int]: ...
def serve(
    ops: NDArray[np.void],
    period_ns: int,
    stop: NDArray[np.uint64],
    due: NDArray[np.int64],
    done: NDArray[np.int64],
) -> int: ...
def reference_ns() -> int: ...
def fill(spans: NDArray[np.uint64]) -> None: ...
def check(spans: NDArray[np.uint64]) -> int: ...
