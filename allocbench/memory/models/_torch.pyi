from collections.abc import Iterable

from allocbench.memory.models._heap import Heap

SMALL: int
SMALL_SEGMENT: int
LARGE_SEGMENT: int

class Fixed(Heap):
    def __init__(
        self, pools: list[int], cap: int, own_cap: bool, max_split: int, divisions: int
    ) -> None: ...
    def lay(
        self, cache: int, small: bool, start: int, parts: Iterable[tuple[int, int, int]]
    ) -> None: ...
    def segment_for(self, nbytes: int) -> int: ...
    def rounded(self, nbytes: int) -> int: ...

class Expandable(Fixed): ...
