"""Plain CUDA: C++ over the runtime's own calls, over RMM's headers, or over `best_fit.h`.

All but `slab` define the same three functions, which work on the device that is current.
"""

import shlex
import sys
from functools import partial

from allocators import Spec
from allocbench.frameworks import rmm
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import NO_PEERS, cpp_size, indented, memory_caveats


def _printed(module: str, expression: str) -> str:
    """The shell's words for a path, as the Python beside allocbench prints it."""
    return f"\"$({shlex.quote(sys.executable)} -c 'import {module}; print({expression})')\""


_BUILD = "nvcc -std=c++17 app.cpp -o app"
_BEST_FIT_BUILD = f"{_BUILD} -I{_printed('allocators', 'allocators.include_folder()')} -ldl"
# RMM needs the CCCL that it ships, ahead of the toolkit's. An RPATH lets it find its logger too.
_RMM_BUILD = (
    f'R={_printed("librmm", "librmm.__path__[0]")}; L="$R/../rapids_logger"; '
    'nvcc -std=c++20 app.cpp -o app -I"$R/include/rapids" -I"$R/include" -I"$L/include" '
    '-L"$R/lib64" -L"$L/lib64" -Xlinker "--disable-new-dtags,-rpath=$R/lib64:$L/lib64" '
    "-lrmm -lrapids_logger"
)

_HEAD = """\
#include <cuda_runtime.h>
#include <cstdint>
#include <cstdio>
#include <stdexcept>

inline void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}
"""
_REPORT = """\
// For a free, which may run in a destructor and so must not throw.
inline void report(cudaError_t code) noexcept {
  if (code != cudaSuccess) std::fprintf(stderr, "deallocate: %s\\n", cudaGetErrorString(code));
}
"""
_WAIT_FOR = """\
// A block is ready for the stream that it was allocated on, and may be reused as soon as the stream
// that frees it gets there. So before another stream uses it, call wait_for(other, stream); and
// before you free it, call wait_for(stream, other).
inline void wait_for(cudaStream_t waiting, cudaStream_t earlier) {
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  check(cudaEventRecord(event, earlier));
  check(cudaStreamWaitEvent(waiting, event, 0));
  check(cudaEventDestroy(event));
}
"""
_PEERS_OF = """\
inline std::vector<int> peers_of(int device) {
  std::vector<int> peers;
  int count, can;
  check(cudaGetDeviceCount(&count));
  for (int peer = 0; peer < count; peer++) {
    if (peer == device) continue;
    check(cudaDeviceCanAccessPeer(&can, peer, device));
    if (can) peers.push_back(peer);
  }
  return peers;
}
"""
_SLAB = """\
// One for each model, on the device that is current. Its size is the sum of `padded` over the
// model's tensors.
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
_BEST_FIT = """\
struct Pool {
  std::once_flag made;
  allocators::BestFit* blocks = nullptr;  // never destroyed, since the driver may end first
};
inline Pool* pools;

// The current device's pool, which is made when it is first used.
inline allocators::BestFit& current_pool() {
  int device;
  check(cudaGetDevice(&device));
  std::call_once(pools[device].made, [device] {
    check(cudaSetDevice(device));  // makes its context
    pools[device].blocks = new allocators::BestFit;
    for (int peer : peers_of(device)) pools[device].blocks->open_to(peer);
  });
  return *pools[device].blocks;
}
"""
_COUNT = ["int count;", "check(cudaGetDeviceCount(&count));"]
_EVERY_GPU = (
    "set_up_allocator takes a context, and the pool's first memory, on every visible GPU. Give "
    "each of several processes its own CUDA_VISIBLE_DEVICES."
)


def _functions(set_up: list[str], allocate: list[str], free: list[str]) -> list[str]:
    def function(head: str, body: list[str]) -> list[str]:
        return [f"inline {head} {{", *indented(body, 2), "}"]

    return [
        "// Call once, before the first allocation. It serves every device.",
        *function("void set_up_allocator()", set_up),
        "",
        "// Call these two with the block's device current.",
        *function("void* allocate(size_t bytes, cudaStream_t stream)", allocate),
        *function("void deallocate(void* block, size_t bytes, cudaStream_t stream) noexcept", free),
    ]


def _returning(call: str) -> list[str]:
    return ["void* block;", f"check({call});", "return block;"]


def _plain_lines(spec: Spec) -> list[str]:
    allocate = _returning("cudaMalloc(&block, bytes)")
    return [_HEAD, _REPORT, *_functions([], allocate, ["report(cudaFree(block));"])]


def _async_lines(spec: Spec) -> list[str]:
    each = [
        "cudaMemPool_t pool;",
        f"uint64_t threshold = {cpp_size(spec.settings.get('release', 0))};",
        "check(cudaDeviceGetDefaultMemPool(&pool, device));",
        "check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));",
        "for (int peer : peers_of(device)) {  // cudaDeviceEnablePeerAccess doesn't cover a pool",
        "  cudaMemAccessDesc access{{cudaMemLocationTypeDevice, peer}, "
        "cudaMemAccessFlagsProtReadWrite};",
        "  check(cudaMemPoolSetAccess(pool, &access, 1));",
        "}",
    ]
    if prime := spec.settings.get("prime"):
        each += [
            "int current;",
            "void* primer;",
            "check(cudaGetDevice(&current));",
            "check(cudaSetDevice(device));",
            f"check(cudaMallocAsync(&primer, {cpp_size(prime)}, 0));",
            "check(cudaFreeAsync(primer, 0));",
            "check(cudaStreamSynchronize(0));",
            "check(cudaSetDevice(current));",
        ]
    set_up = [
        *_COUNT,
        "for (int device = 0; device < count && has_pools; device++)",
        "  check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, device));",
        "for (int device = 0; device < count && has_pools; device++) {",
        *indented(each, 2),
        "}",
    ]
    allocate = "has_pools ? cudaMallocAsync(&block, bytes, stream) : cudaMalloc(&block, bytes)"
    free = ["report(has_pools ? cudaFreeAsync(block, stream) : cudaFree(block));"]
    flag = "inline int has_pools = 1;  // if a device has none, all fall back on cudaMalloc\n"
    helpers = ["#include <vector>", _HEAD, _REPORT, _WAIT_FOR, _PEERS_OF, flag]
    return [*helpers, *_functions(set_up, _returning(allocate), free)]


def _async_caveats(spec: Spec) -> list[str]:
    others = [each for each in memory_caveats(spec) if each != NO_PEERS]
    return others + [_EVERY_GPU] * ("prime" in spec.settings)


def _best_fit_lines(spec: Spec) -> list[str]:
    free = [
        "try {",
        "  current_pool().free(block, stream);",
        "} catch (const std::exception& error) {",
        '  std::fprintf(stderr, "deallocate: %s\\n", error.what());',
        "}",
    ]
    return [
        "// One header that ships with allocbench. The build line finds it, or you may copy it.",
        '#include "best_fit.h"',
        *(_HEAD, _WAIT_FOR, _PEERS_OF, _BEST_FIT),
        *_functions(
            [*_COUNT, "pools = new Pool[count];"],
            ["return current_pool().allocate(bytes, stream);"],
            free,
        ),
    ]


def _best_fit_caveats(spec: Spec) -> list[str]:
    return [
        "`allocbench exec -a best-fit -- COMMAND` gives a program this allocator with no edit.",
        "Call current_pool().forget(stream) before you destroy a stream that has freed blocks.",
        memory_caveats(spec)[0],
        "IPC: cudaIpcGetMemHandle refuses its blocks, which are mapped memory.",
    ]


def _rmm_lines(spec: Spec, bins: bool = False) -> list[str]:
    kind = "arena" if "size" in spec.backend.parsers else "pool"
    arguments = ", ".join(["rmm::mr::cuda_memory_resource{}", *rmm.sizes(spec, cpp_size)])
    kinds, each = ["cuda", kind], [f"rmm::mr::{kind}_memory_resource {kind}{{{arguments}}};"]
    if bins:
        kinds.append("binning")
        each.append("rmm::mr::binning_memory_resource binning{pool, 18, 22};")
    set_up = [
        "for (int device = 0; device < rmm::get_num_cuda_devices(); device++) {",
        "  rmm::cuda_set_device_raii entered{rmm::cuda_device_id{device}};",
        *indented([*each, f"rmm::mr::set_current_device_resource({kinds[-1]});"], 2),
        "}",
    ]
    current, stream = "rmm::mr::get_current_device_resource_ref()", "cuda::stream_ref{stream}"
    return [
        "// For RMM 26.10, from the package librmm-cu13 or librmm-cu12.",
        "#include <rmm/cuda_device.hpp>",
        *(f"#include <rmm/mr/{each}_memory_resource.hpp>" for each in kinds),
        "#include <rmm/mr/per_device_resource.hpp>",
        *(_HEAD, _WAIT_FOR),
        *_functions(
            set_up,
            [f"return {current}.allocate({stream}, bytes, 256);"],
            [f"{current}.deallocate({stream}, block, bytes, 256);"],
        ),
    ]


def _rmm_caveats(spec: Spec) -> list[str]:
    return [*rmm.caveats(spec), _EVERY_GPU]


def _rmm_pool_caveats(spec: Spec) -> list[str]:
    if spec.settings.get("build") == "cpp":
        return _rmm_caveats(spec)
    return [
        *_rmm_caveats(spec),
        "Any time for this pool is that of RMM's Python package, which in 26.10 formats a log "
        "message in each call. Built from C++, as rmm-pool:build=cpp, it is faster, and holds the "
        "same memory.",
    ]


_own = partial(Recipe, "cpp", build=_BUILD)
_of_rmm = partial(Recipe, "cpp", build=_RMM_BUILD, needs_edit=True)

FRAMEWORK = Framework(
    name="cuda",
    title="C++",
    default="cuda-malloc",
    trials=("best-fit", "async-pool:release=max", "host-caching"),
    recipes={
        "cuda-malloc": _own(_plain_lines, memory_caveats),
        "async-pool": _own(_async_lines, _async_caveats, ("release", "prime")),
        "best-fit": _own(_best_fit_lines, _best_fit_caveats, build=_BEST_FIT_BUILD),
        "rmm-pool": _of_rmm(_rmm_lines, _rmm_pool_caveats, ("initial", "max", "build")),
        "rmm-arena": _of_rmm(_rmm_lines, _rmm_caveats, ("size",)),
        "rmm-binning": _of_rmm(partial(_rmm_lines, bins=True), _rmm_caveats),
        "slab": _own(lambda spec: [_HEAD, _SLAB], memory_caveats, needs_edit=True),
    },
    offers=("slab", "best-fit"),
    builds={"rmm-pool": "cpp"},
)
