"""Plain CUDA: C++ over the runtime's own calls, or over RMM's headers."""

from functools import partial

from allocators import Spec
from allocbench.frameworks import rmm
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import cpp_size, memory_caveats

_HEAD = """\
#include <cuda_runtime.h>
#include <cstdint>
#include <stdexcept>

inline void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}
"""
_SLAB = """\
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


def _functions(set_up: list[str], allocate: list[str], free: str) -> list[str]:
    def function(head: str, body: list[str]) -> list[str]:
        return [f"inline {head} {{", *(f"  {line}" for line in body), "}"]

    return [
        "// Call once for each device, with that device current.",
        *function("void set_up_allocator()", set_up),
        *function("void* allocate(size_t bytes, cudaStream_t stream)", allocate),
        *function("void deallocate(void* block, size_t bytes, cudaStream_t stream)", [free]),
    ]


def _runtime(set_up: list[str], allocate: str, free: str) -> list[str]:
    body = ["void* block;", f"check({allocate});", "return block;"]
    return [_HEAD, *_functions(set_up, body, f"check({free});")]


def _async_lines(spec: Spec) -> list[str]:
    set_up = [
        "int device;",
        "cudaMemPool_t pool;",
        f"uint64_t threshold = {cpp_size(spec.settings.get('release', 0))};",
        "check(cudaGetDevice(&device));",
        "check(cudaDeviceGetDefaultMemPool(&pool, device));",
        "check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));",
    ]
    if prime := spec.settings.get("prime"):
        set_up += [
            "void* primer;",
            f"check(cudaMallocAsync(&primer, {cpp_size(prime)}, 0));",
            "check(cudaFreeAsync(primer, 0));",
            "check(cudaStreamSynchronize(0));",
        ]
    allocate = "cudaMallocAsync(&block, bytes, stream)"
    return _runtime(set_up, allocate, "cudaFreeAsync(block, stream)")


def _rmm_lines(spec: Spec, bins: bool = False) -> list[str]:
    kind = "arena" if "size" in spec.backend.parsers else "pool"
    arguments = ", ".join(["rmm::mr::cuda_memory_resource{}", *rmm.sizes(spec, cpp_size)])
    kinds, set_up = ["cuda", kind], [f"rmm::mr::{kind}_memory_resource {kind}{{{arguments}}};"]
    if bins:
        kinds.append("binning")
        set_up.append("rmm::mr::binning_memory_resource binning{pool, 18, 22};")
    set_up.append(f"rmm::mr::set_current_device_resource({kinds[-1]});")
    current, stream = "rmm::mr::get_current_device_resource_ref()", "cuda::stream_ref{stream}"
    return [
        "// For RMM 26.10. Link with -lrmm -lrapids_logger.",
        *(f"#include <rmm/mr/{each}_memory_resource.hpp>" for each in kinds),
        "#include <rmm/mr/per_device_resource.hpp>",
        "",
        *_functions(
            set_up,
            [f"return {current}.allocate({stream}, bytes, 256);"],
            f"{current}.deallocate({stream}, block, bytes, 256);",
        ),
    ]


def _rmm_pool_caveats(spec: Spec) -> list[str]:
    return [
        *rmm.caveats(spec),
        "This pool was timed through RMM's Python package, which in 26.10 formats a log "
        "message in each call. Built from C++ it is faster, and holds the same memory.",
    ]


_PLAIN = _runtime([], "cudaMalloc(&block, bytes)", "cudaFree(block)")

FRAMEWORK = Framework(
    name="cuda",
    title="C++",
    default="cuda-malloc",
    trials=("best-fit", "async-pool:release=max", "host-caching"),
    recipes={
        "cuda-malloc": Recipe("cpp", lambda spec: _PLAIN, memory_caveats),
        "async-pool": Recipe("cpp", _async_lines, memory_caveats, ("release", "prime")),
        "rmm-pool": Recipe("cpp", _rmm_lines, _rmm_pool_caveats, ("initial", "max")),
        "rmm-arena": Recipe("cpp", _rmm_lines, rmm.caveats, ("size",)),
        "rmm-binning": Recipe("cpp", partial(_rmm_lines, bins=True), rmm.caveats),
        "slab": Recipe("cpp", lambda spec: [_HEAD, _SLAB], memory_caveats),
    },
    offers=("slab",),
)
