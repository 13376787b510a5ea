from allocators.native import Native

class Bump(Native):
    def __init__(self, upstream: Native | None, size: int) -> None: ...
