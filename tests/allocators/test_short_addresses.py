"""Allocators that reserve addresses, on a device that has few of them left."""

from contextlib import suppress

import pytest

import allocators
from allocators import OutOfMemory, cuda
from allocators.sizes import GiB, MiB


def allocate_with_few_addresses(spec):
    cuda.Device(0).free_bytes()
    kept = cuda.call("cuMemAddressReserve", GiB, 0, 0, 0)
    for exponent in range(48, 20, -1):
        with suppress(OutOfMemory):
            while True:
                cuda.call("cuMemAddressReserve", 1 << exponent, 0, 0, 0)
    with pytest.raises(OutOfMemory):
        allocators.create(spec)
    cuda.call("cuMemAddressFree", kept, GiB)
    with allocators.create(spec) as allocator:
        allocator.free(pointer := allocator.allocate(4 * MiB), 4 * MiB)
        with pytest.raises(OutOfMemory):
            allocator.allocate(2 * GiB)
    return pointer - int(kept)


@pytest.mark.parametrize("spec", ["vmm", "best-fit:backing=mapped"])
def test_a_reservation_that_fails_is_tried_smaller(on_standin, spec):
    assert 0 <= on_standin(allocate_with_few_addresses, spec) < GiB
