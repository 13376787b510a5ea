from collections.abc import Callable

from allocators.native import Native

class Bins(Native):
    def __init__(
        self,
        upstream: Native | None,
        limit: int,
        on_host: bool,
        address: Callable[[str], int] | None,
    ) -> None: ...
    def flush(self) -> None: ...
