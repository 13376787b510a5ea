"""CuPy: its own pool, and the allocators that can take that pool's place."""

from dataclasses import replace

from allocators import Spec
from allocbench.frameworks import rmm
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import memory_caveats, python_size

# What CuPy 14.2 adds to a call, over RMM 26.10 and a CUDA runtime whose calls return at once.
_RUNTIME_WRAPPER_SECONDS, _RMM_WRAPPER_SECONDS = 0.7e-6, 3e-6


def _built_in(allocator: str) -> Recipe:
    lines = ["import cupy", "", f"cupy.cuda.set_allocator({allocator})"]
    return Recipe("python", lambda spec: lines, memory_caveats)


def _async_lines(spec: Spec) -> list[str]:
    release, prime = python_size(spec.settings.get("release", 0)), spec.settings.get("prime", 0)
    priming = f"cupy.cuda.alloc({python_size(prime)})  # primes the pool"
    return [  # MemoryAsyncPool would also treat the threshold as a limit
        "import cupy",
        "from cupy.cuda import runtime",
        "",
        "pool = runtime.deviceGetDefaultMemPool(runtime.getDevice())",
        f"runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, {release})",
        "cupy.cuda.set_allocator(cupy.cuda.malloc_async)",
        *([priming, "runtime.deviceSynchronize()"] if prime else []),
    ]


def _rmm_lines(spec: Spec) -> list[str]:
    return rmm.lines_under(spec, "cupy", "cupy.cuda.set_allocator")


def _wrapped(recipe: Recipe, seconds: float = _RUNTIME_WRAPPER_SECONDS) -> Recipe:
    cost = (
        f"CuPy's wrapper adds about {seconds * 1e6:g} µs to each call, which the times include "
        "only under --framework cupy."
    )
    return replace(recipe, caveats=lambda s: [*recipe.caveats(s), cost], wrapper_seconds=seconds)


FRAMEWORK = Framework(
    name="cupy",
    title="CuPy",
    default="cupy-pool",
    trials=("async-pool:release=max", "rmm-pool", "cuda-malloc"),
    library="cupy/cuda/memory.",
    in_use="cupy.cuda.get_allocator()",
    recipes={
        "cupy-pool": _built_in("cupy.get_default_memory_pool().malloc"),
        "cuda-malloc": _wrapped(_built_in("None")),
        "async-pool": _wrapped(
            Recipe("python", _async_lines, memory_caveats, ("release", "prime"))
        ),
        **{
            name: _wrapped(Recipe("python", _rmm_lines, rmm.caveats, keys), _RMM_WRAPPER_SECONDS)
            for name, keys in rmm.SUBALLOCATORS.items()
        },
    },
    offers=("cupy-pool",),
)
