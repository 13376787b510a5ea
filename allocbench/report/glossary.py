"""What each allocator is, and the line that puts a program on it."""

import shlex

from allocators.settings import name_of
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.launch.deployment import PLAIN, SERVED
from allocbench.store.run import Params

_MEANINGS = {
    "cuda-malloc": "plain cudaMalloc and cudaFree",
    "async-pool": "cudaMallocAsync, with a pool that gives memory back at each synchronisation",
    "async-pool:release=max": "cudaMallocAsync, with a pool that keeps its memory",
    "host-caching": "a cache of freed GPU blocks; only its lists are on the host",
    "host-caching:upstream=pinned": "a cache of freed blocks of pinned host memory",
    "host-caching:upstream=pageable": "a cache of freed blocks of ordinary host memory",
    "host-pool": "the driver's stream-ordered pool of pinned host memory",
    "best-fit": "allocbench's pool, which splits and merges its blocks",
    "slab": "one cudaMalloc that is carved up, and freed only with its last block",
    "vmm": "reserved addresses, into which GPU memory is mapped on demand",
    "rmm-pool": "RMM's pool",
    "rmm-pool:build=cpp": "RMM's pool as C++ gets it, without the Python package's logging",
    "rmm-arena": "RMM's arena, which takes all its memory at the start",
    "rmm-binning": "RMM's bins of fixed sizes, over its pool",
    "rmm-async": "RMM's wrapper around cudaMallocAsync",
    "cupy-pool": "CuPy's pool",
    "cupy-pinned": "CuPy's pool of pinned host memory",
    "torch": "PyTorch's caching allocator",
    "torch-pinned": "PyTorch's cache of pinned host memory",
    "zero-copy": "pinned host memory that kernels read and write in place",
    "pinned": "pinned host memory from cudaHostAlloc",
    "registered": "ordinary host memory that cudaHostRegister has pinned",
    "pageable": "ordinary host memory from malloc",
    "managed": "cudaMallocManaged, whose pages move on demand",
    "default": "your program with nothing changed",
    "plugin": "your own library",
}
_WITH_SETTINGS = {"async-pool": "cudaMallocAsync", "host-caching": "a cache of freed blocks"}
_AS_WRITTEN = {"weights": "pageable", "strategy": "reallocate", "route": "direct"}
"""For each parameter that is the programmer's to choose: what ordinary code does."""
_EDITS = {
    "repack": "move all arrays to one new block at each step",
    "over-allocate": "give each array all the room that it may need",
    "chunk-table": "keep each array as a table of chunks, cut from one new block at each step",
    "map-in-place": "reserve addresses, and map more memory behind the array",
    "registered": "register the file's memory before copying from it",
    "ring": "copy through a ring of pinned buffers",
}


def meaning(spec: str) -> str:
    """Says what an allocator is, or nothing for one that a user or a package has added."""
    name = name_of(spec)
    return _MEANINGS.get(spec) or _WITH_SETTINGS.get(name) or _MEANINGS.get(name, "")


def needs_an_edit(params: Params) -> bool:
    """Whether a case changes how the program works, which no allocator under it can do."""
    return any(params.get(key, usual) != usual for key, usual in _AS_WRITTEN.items())


def edit_for(params: Params) -> str:
    """Says what a case asks the programmer to do, after a colon, if that is known."""
    edits = (_EDITS.get(str(params.get(key))) for key in _AS_WRITTEN)
    return "".join(f": {edit}" for edit in edits if edit)


def serves_plain_cuda(spec: str) -> bool:
    """Whether `exec` can put the allocator under a program that uses no framework."""
    name, settings = name_of(spec), spec.partition(":")[2].split(",")
    keys = {each.partition("=")[0].strip() for each in settings if each} - {"free"}
    return name in SERVED and keys <= set(SERVED[name])


def line_for(spec: str, command: str = "COMMAND") -> str | None:
    """The shell's line that puts an unmodified program on the allocator, if there is one."""
    name, start = name_of(spec), f"allocbench exec -a {shlex.quote(spec)}"
    if serves_plain_cuda(spec):
        return f"{start} -- {command}"
    owners = [each for each in FRAMEWORKS.values() if each is not PLAIN and each.recipe(spec)]
    owner = next((each for each in owners if name.startswith(each.name)), None)
    return f"{start} --framework {owner.name} -- {command}" if owner else None
