"""What several frameworks' snippets share: sizes as code, and the caveats of a kind of memory."""

from allocators import FreeOrder, Spec
from allocators.settings import UNLIMITED
from allocators.sizes import GiB, MiB

DRIVER_POOL_GRAPHS = (
    "CUDA graphs: an allocation made during capture becomes a node of the graph, and its memory "
    "comes from the graph's own pool, outside these figures."
)
NO_PEERS = "Other GPUs can't reach the pool until cudaMemPoolSetAccess opens it to them."


def python_size(nbytes: int) -> str:
    if nbytes == UNLIMITED:
        return "2**64 - 1"
    if nbytes and nbytes % MiB == 0:
        return f"{nbytes // GiB} * 2**30" if nbytes % GiB == 0 else f"{nbytes // MiB} * 2**20"
    return str(nbytes)


def indented(lines: list[str], by: int = 4) -> list[str]:
    return [" " * by + line if line else "" for line in lines]


def cpp_size(nbytes: int) -> str:
    if nbytes == UNLIMITED:
        return "UINT64_MAX"
    return f"{nbytes // MiB}ULL << 20" if nbytes and nbytes % MiB == 0 else f"{nbytes}ULL"


def memory_caveats(spec: Spec) -> list[str]:
    """Says what graphs, IPC and other GPUs can't do with the allocator's memory."""
    if spec.traits.driver_pool:
        releases = (
            "Each synchronisation gives back the free memory above the release threshold, and "
            "taking it again is slow."
        )
        return [
            *([releases] if spec.settings.get("release", 0) != UNLIMITED else []),
            DRIVER_POOL_GRAPHS,
            "IPC: cudaIpcGetMemHandle refuses pool memory. Sharing it needs a pool that was made "
            "exportable, and cudaMemPoolExportPointer.",
            NO_PEERS,
        ]
    if spec.traits.free_order is FreeOrder.SYNCHRONOUS and not spec.traits.caches:
        return ["CUDA graphs: cudaMalloc and cudaFree can't be called during capture."]
    return [
        "CUDA graphs: the pool doesn't know which blocks a graph uses. Allocate them before "
        "capture, and keep them for as long as the graph.",
        "IPC: a handle opens the whole underlying allocation, so send the offset with it.",
    ]
