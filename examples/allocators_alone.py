"""A service that takes each request's buffer from `allocators`, with nothing of the harness.

python examples/allocators_alone.py [SPEC]
"""

import sys

import allocators
from allocators import cuda


def serve(allocator: allocators.Allocator, stream: int, request: bytes) -> bytes:
    device, nbytes, reply = allocator.device, len(request), bytearray(len(request))
    block = allocator.allocate(nbytes, stream)
    device.call("cuMemcpyHtoDAsync", block, request, nbytes, stream)
    device.call("cuMemcpyDtoHAsync", reply, block, nbytes, stream)
    if not allocator.traits.free_order.stream_ordered:
        device.call("cuStreamSynchronize", stream)
    allocator.free(block, nbytes, stream)
    device.call("cuStreamSynchronize", stream)
    return bytes(reply)


def main(spec: str = "async-pool:release=1GiB") -> None:
    try:
        allocator = allocators.create(spec, device=0)
    except allocators.Unsupported as reason:  # as memory pools are on some virtual GPUs
        print(f"{spec}: {reason}; using host-caching", file=sys.stderr)
        allocator = allocators.create("host-caching", device=0)
    with allocator:
        stream = cuda.Device(0).create_stream()
        for request in (b"first", b"second"):
            print(serve(allocator, stream, request).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
