from array import array
from enum import IntEnum
from typing import Any

class Step(IntEnum):
    ALLOCATE = 0
    FREE = 1
    TRIM = 2
    RETRY = 3

LIVE: int
CACHED: int
UNMAPPED: int

class Heap:
    held: int
    flushes: int
    matches: int
    first_over: int
    last_over: int
    def __init__(self, pools: list[int], cap: int, shelves_each: int = 1) -> None: ...
    def play(self, steps: Any, blocks: Any, caches: Any, sizes: Any, hints: Any) -> array[int]: ...
