"""The code or variables that put an allocator to use in each framework, and what to beware of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from allocators import Spec, SpecError, Unsupported
from allocators.backends.torch_caching import configuration
from allocators.settings import UNLIMITED, name_of
from allocators.sizes import GiB, MiB, round_up

_SETTINGS = {
    "cuda-malloc": (),
    "async-pool": ("release", "prime"),
    "rmm-pool": ("initial", "max"),
    "rmm-arena": ("size",),
    "rmm-binning": (),
    "slab": (),
    "cupy-pool": (),
    "torch": ("expandable", "max_split", "roundup", "backend"),
}
"""What the snippets can express. A spec with any other setting gets none."""

_ASYNC_GRAPHS = (
    "CUDA graphs: an allocation made during capture becomes a node of the graph, and its memory "
    "comes from the graph's own pool, outside these figures."
)
_ASYNC_IPC = (
    "IPC: cudaIpcGetMemHandle refuses pool memory. Sharing it needs a pool that was made "
    "exportable, and cudaMemPoolExportPointer."
)
_HOST_POOL_GRAPHS = (
    "CUDA graphs: the pool doesn't know which blocks a graph uses. Allocate them before capture, "
    "and keep them for as long as the graph."
)
_SHARED_IPC = "IPC: a handle opens the whole underlying allocation, so send the offset with it."


@dataclass(frozen=True)
class Snippet:
    framework: str
    language: str
    """`shell`, `python` or `cpp`."""
    code: str
    caveats: list[str]


def snippet(framework: str, allocator: str) -> Snippet | None:
    """None if the framework can't deploy it."""
    try:
        spec = Spec.parse(allocator)
    except (SpecError, Unsupported):  # a stored run may name a backend that isn't installed here
        return None
    if spec.name not in _SETTINGS or spec.settings.keys() - _SETTINGS[spec.name]:
        return None
    if (lines := _WRITERS[framework](spec)) is None:
        return None
    language = "cpp" if framework == "cuda" else "shell" if spec.name == "torch" else "python"
    caveats = [*_size_caveats(spec), *_caveats(framework, spec)]
    if framework == "cuda" and spec.name == "rmm-pool":
        caveats.append(
            "This pool was timed through RMM's Python package, which in 26.10 formats a log "
            "message in each call. Built from C++ it is faster, and holds the same memory."
        )
    if seconds := wrapper_seconds(framework, allocator):
        caveats.append(
            f"CuPy's wrapper adds about {seconds * 1e6:g} µs to each call, which the times include "
            "only under --framework cupy."
        )
    return Snippet(framework, language, "\n".join(lines) + "\n", caveats)


def wrapper_seconds(framework: str | None, allocator: str) -> float:
    """What the snippet adds to each call of an allocator that was timed without its framework.

    Measured on CuPy 14.2 and RMM 26.10, over a CUDA runtime whose calls return at once.
    """
    if framework != "cupy" or name_of(allocator) == "cupy-pool":
        return 0
    return 3e-6 if allocator.startswith("rmm-") else 0.7e-6


def _python_size(nbytes: int) -> str:
    if nbytes == UNLIMITED:
        return "2**64 - 1"
    if nbytes and nbytes % MiB == 0:
        return f"{nbytes // GiB} * 2**30" if nbytes % GiB == 0 else f"{nbytes // MiB} * 2**20"
    return str(nbytes)


def _cpp_size(nbytes: int) -> str:
    if nbytes == UNLIMITED:
        return "UINT64_MAX"
    return f"{nbytes // MiB}ULL << 20" if nbytes and nbytes % MiB == 0 else f"{nbytes}ULL"


def _rmm_sizes(spec: Spec, write: Callable[[int], str]) -> list[str]:
    """The arguments after the upstream resource, which RMM wants in multiples of 256 bytes."""
    given = spec.settings
    sizes = [given.get("size")] if spec.name == "rmm-arena" else [given.get("initial", 0)]
    return [write(round_up(n, 256)) for n in (*sizes, given.get("max")) if n is not None]


def _rmm(spec: Spec) -> list[str] | None:
    plain = "rmm.mr.CudaMemoryResource()"
    arguments = ", ".join([plain, *_rmm_sizes(spec, _python_size)])
    pool = f"rmm.mr.PoolMemoryResource({arguments})"
    prime = spec.settings.get("prime")
    first = f"initial_pool_size={_python_size(prime)}, " if prime else ""
    release = _python_size(spec.settings.get("release", 0))
    resource = {
        "cuda-malloc": plain,
        "async-pool": f"rmm.mr.CudaAsyncMemoryResource({first}release_threshold={release})",
        "rmm-pool": pool,
        "rmm-arena": f"rmm.mr.ArenaMemoryResource({arguments})",
        "rmm-binning": f"rmm.mr.BinningMemoryResource({pool}, 18, 22)",
    }.get(spec.name)
    if resource is None:
        return None
    return [
        "import rmm",
        "",
        f"resource = {resource}",
        "rmm.mr.set_current_device_resource(resource)",
    ]


def _over_rmm(spec: Spec, framework: str, setter: str) -> list[str] | None:
    if not spec.name.startswith("rmm-") or (lines := _rmm(spec)) is None:
        return None
    allocator = f"rmm_{framework}_allocator"
    imports = [f"import {framework}", f"from rmm.allocators.{framework} import {allocator}"]
    return [lines[0], *imports, *lines[1:], f"{setter}({allocator})"]


def _torch(spec: Spec) -> list[str] | None:
    if spec.name != "torch":
        return _over_rmm(spec, "torch", "torch.cuda.memory.change_current_allocator")
    settings = dict(spec.settings)
    if (backend := settings.pop("backend", "native")) != "native":
        return [f"export PYTORCH_CUDA_ALLOC_CONF=backend:{backend}"]
    if not settings:
        return ["unset PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF"]
    return [f"export PYTORCH_CUDA_ALLOC_CONF={configuration(**settings)}"]


def _cupy(spec: Spec) -> list[str] | None:
    own = {"cupy-pool": "cupy.get_default_memory_pool().malloc", "cuda-malloc": "None"}
    if spec.name in own:
        return ["import cupy", "", f"cupy.cuda.set_allocator({own[spec.name]})"]
    if spec.name != "async-pool":
        return _over_rmm(spec, "cupy", "cupy.cuda.set_allocator")
    release, prime = _python_size(spec.settings.get("release", 0)), spec.settings.get("prime", 0)
    priming = [
        f"cupy.cuda.alloc({_python_size(prime)})  # primes the pool",
        "runtime.deviceSynchronize()",
    ]
    return [  # MemoryAsyncPool would also treat the threshold as a limit
        "import cupy",
        "from cupy.cuda import runtime",
        "",
        "pool = runtime.deviceGetDefaultMemPool(runtime.getDevice())",
        f"runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, {release})",
        "cupy.cuda.set_allocator(cupy.cuda.malloc_async)",
        *(priming if prime else []),
    ]


_CPP_HEAD = """\
#include <cuda_runtime.h>
#include <cstdint>
#include <stdexcept>

inline void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}
"""
_CPP_SLAB = """\
// One for each model. Its size is the sum of `padded` over the model's tensors.
class Slab {
  char* base_ = nullptr;
  size_t size_, used_ = 0;

 public:
  static size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }
  explicit Slab(size_t bytes) : size_(bytes) { check(cudaMalloc(&base_, bytes)); }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() { cudaFree(base_); }
  void* allocate(size_t bytes) {
    if (padded(bytes) > size_ - used_) throw std::bad_alloc();
    used_ += padded(bytes);
    return base_ + used_ - padded(bytes);
  }
};"""


def _cpp_functions(set_up: list[str], allocate: list[str], free: str) -> list[str]:
    def function(head: str, body: list[str]) -> list[str]:
        return [f"inline {head} {{", *(f"  {line}" for line in body), "}"]

    return [
        "// Call once for each device, with that device current.",
        *function("void set_up_allocator()", set_up),
        *function("void* allocate(size_t bytes, cudaStream_t stream)", allocate),
        *function("void deallocate(void* block, size_t bytes, cudaStream_t stream)", [free]),
    ]


def _cpp_runtime(set_up: list[str], allocate: str, free: str) -> list[str]:
    body = ["void* block;", f"check({allocate});", "return block;"]
    return [_CPP_HEAD, *_cpp_functions(set_up, body, f"check({free});")]


def _cpp_async(spec: Spec) -> list[str]:
    set_up = [
        "int device;",
        "cudaMemPool_t pool;",
        f"uint64_t threshold = {_cpp_size(spec.settings.get('release', 0))};",
        "check(cudaGetDevice(&device));",
        "check(cudaDeviceGetDefaultMemPool(&pool, device));",
        "check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));",
    ]
    if prime := spec.settings.get("prime"):
        set_up += [
            "void* primer;",
            f"check(cudaMallocAsync(&primer, {_cpp_size(prime)}, 0));",
            "check(cudaFreeAsync(primer, 0));",
            "check(cudaStreamSynchronize(0));",
        ]
    allocate = "cudaMallocAsync(&block, bytes, stream)"
    return _cpp_runtime(set_up, allocate, "cudaFreeAsync(block, stream)")


def _cpp_rmm(spec: Spec) -> list[str]:
    kind = "arena" if spec.name == "rmm-arena" else "pool"
    arguments = ", ".join(["rmm::mr::cuda_memory_resource{}", *_rmm_sizes(spec, _cpp_size)])
    kinds, set_up = ["cuda", kind], [f"rmm::mr::{kind}_memory_resource {kind}{{{arguments}}};"]
    if spec.name == "rmm-binning":
        kinds.append("binning")
        set_up.append("rmm::mr::binning_memory_resource binning{pool, 18, 22};")
    set_up.append(f"rmm::mr::set_current_device_resource({kinds[-1]});")
    current, stream = "rmm::mr::get_current_device_resource_ref()", "cuda::stream_ref{stream}"
    return [
        "// For RMM 26.10. Link with -lrmm -lrapids_logger.",
        *(f"#include <rmm/mr/{each}_memory_resource.hpp>" for each in kinds),
        "#include <rmm/mr/per_device_resource.hpp>",
        "",
        *_cpp_functions(
            set_up,
            [f"return {current}.allocate({stream}, bytes, 256);"],
            f"{current}.deallocate({stream}, block, bytes, 256);",
        ),
    ]


def _cpp(spec: Spec) -> list[str] | None:
    if spec.name == "cuda-malloc":
        return _cpp_runtime([], "cudaMalloc(&block, bytes)", "cudaFree(block)")
    if spec.name == "async-pool":
        return _cpp_async(spec)
    if spec.name == "slab":
        return [_CPP_HEAD, _CPP_SLAB]
    return _cpp_rmm(spec) if spec.name.startswith("rmm-") else None


_WRITERS = {"torch": _torch, "cupy": _cupy, "rmm": _rmm, "cuda": _cpp}


def _size_caveats(spec: Spec) -> list[str]:
    """What happens to a program that needs more than was measured."""
    if spec.name == "rmm-arena":
        return ["The arena never grows: a request that doesn't fit in it fails."]
    if spec.name in ("rmm-pool", "rmm-binning") and "max" not in spec.settings:
        return ["The pool doubles whenever a request doesn't fit in it, and never shrinks."]
    if spec.name == "async-pool" and spec.settings.get("release", 0) != UNLIMITED:
        return [
            "Each synchronisation gives back the free memory above the release threshold, and "
            "taking it again is slow."
        ]
    return []


def _caveats(framework: str, spec: Spec) -> list[str]:
    if spec.settings.get("backend", "native") != "native":
        return [_ASYNC_GRAPHS, "IPC: this backend can't send CUDA tensors to another process."]
    if spec.settings.get("expandable"):
        return [
            "IPC: cudaIpcGetMemHandle refuses expandable segments. PyTorch shares them through "
            "pidfd_getfd instead, which some containers forbid."
        ]
    if spec.name == "torch":
        return []
    if spec.name == "cuda-malloc":
        return ["CUDA graphs: cudaMalloc and cudaFree can't be called during capture."]
    if spec.name == "async-pool":
        peers = "Other GPUs can't reach the pool until cudaMemPoolSetAccess opens it to them."
        return [_ASYNC_GRAPHS, _ASYNC_IPC, peers]
    if framework == "torch":
        return [
            "Run it before the first CUDA tensor is made.",
            "Under a pluggable allocator, PyTorch has no private pools for CUDA graphs and no IPC, "
            "and memory statistics and cudnn.benchmark raise errors. Tensor.record_stream does "
            "nothing, so code that relies on it can get wrong data.",
        ]
    return [_HOST_POOL_GRAPHS, _SHARED_IPC]
