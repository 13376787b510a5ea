from rmm._compiled import _initialize


def reinitialize(pool_allocator=False):
    _initialize(pool_allocator=pool_allocator)
