"""CuPy: its own pool, and the allocators that can take that pool's place."""

from dataclasses import replace

from allocators import Spec
from allocbench.frameworks import rmm
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import indented, memory_caveats, python_size

# What CuPy 14.2 adds to a call, over RMM 26.10 and a CUDA runtime whose calls return at once.
_RUNTIME_WRAPPER_SECONDS, _RMM_WRAPPER_SECONDS = 0.7e-6, 3e-6


def _built_in(allocator: str) -> Recipe:
    lines = ["import cupy", "", f"cupy.cuda.set_allocator({allocator})"]
    return Recipe("python", lambda spec: lines, memory_caveats)


def _on_first_use(imports: list[str], set_up: list[str], allocator: str) -> list[str]:
    """Sets up a GPU when the program first allocates there, which makes no context elsewhere."""
    allocate = [
        "if (device := runtime.getDevice()) not in ready:",
        "    with lock:",
        "        if device not in ready:",
        *indented([*set_up, "ready.add(device)"], 12),
        f"return {allocator}(nbytes)",
    ]
    body = [
        '"""Each GPU is set up when it is first used, so this can precede the choice of one."""',
        "ready, lock = set(), threading.Lock()",
        *("", "def allocate(nbytes):", *indented(allocate), ""),
        "cupy.cuda.set_allocator(allocate)",
    ]
    head = ["import threading", "", "import cupy", *imports, "from cupy.cuda import runtime"]
    return [*head, "", "", "def set_up_allocator():", *indented(body), "", "", "set_up_allocator()"]


def _async_lines(spec: Spec) -> list[str]:
    release, prime = python_size(spec.settings.get("release", 0)), spec.settings.get("prime", 0)
    priming = [
        f"cupy.cuda.malloc_async({python_size(prime)})  # primes the pool",
        "cupy.cuda.get_current_stream().synchronize()",
    ]
    set_up = [  # MemoryAsyncPool would also treat the threshold as a limit
        "pool = runtime.deviceGetDefaultMemPool(device)",
        "threshold = runtime.cudaMemPoolAttrReleaseThreshold",
        f"runtime.memPoolSetAttribute(pool, threshold, {release})",
        *(priming if prime else []),
    ]
    return _on_first_use([], set_up, "cupy.cuda.malloc_async")


def _rmm_lines(spec: Spec) -> list[str]:
    imports = ["import rmm", "from rmm.allocators.cupy import rmm_cupy_allocator"]
    set_up = [
        f"resource = {rmm.resource(spec)}",
        "rmm.mr.set_per_device_resource(device, resource)",
    ]
    return _on_first_use(imports, set_up, "rmm_cupy_allocator")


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
