"""RMM from Python. PyTorch, CuPy and C++ programs can use the same suballocators."""

from collections.abc import Callable

from allocators import Spec
from allocators.sizes import round_up
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import memory_caveats, python_size

SUBALLOCATORS = {"rmm-pool": ("initial", "max"), "rmm-arena": ("size",), "rmm-binning": ()}
"""The settings that the snippets can express, by backend."""


def sizes(spec: Spec, write: Callable[[int], str]) -> list[str]:
    """Returns the arguments after the upstream resource, in the multiples of 256 that RMM wants."""
    given = spec.settings
    first = given.get("size") if "size" in spec.backend.parsers else given.get("initial", 0)
    return [write(round_up(n, 256)) for n in (first, given.get("max")) if n is not None]


def lines(spec: Spec, imports: tuple[str, ...] = ()) -> list[str]:
    plain = "rmm.mr.CudaMemoryResource()"
    arguments = ", ".join([plain, *sizes(spec, python_size)])
    pool = f"rmm.mr.PoolMemoryResource({arguments})"
    prime, release = spec.settings.get("prime"), python_size(spec.settings.get("release", 0))
    first = f"initial_pool_size={python_size(prime)}, " if prime else ""
    resource = {
        "cuda-malloc": plain,
        "async-pool": f"rmm.mr.CudaAsyncMemoryResource({first}release_threshold={release})",
        "rmm-pool": pool,
        "rmm-arena": f"rmm.mr.ArenaMemoryResource({arguments})",
        "rmm-binning": f"rmm.mr.BinningMemoryResource({pool}, 18, 22)",
    }[spec.name]
    setting = [f"resource = {resource}", "rmm.mr.set_current_device_resource(resource)"]
    return ["import rmm", *imports, "", *setting]


def lines_under(spec: Spec, library: str, setter: str) -> list[str]:
    """Returns the lines that make another library allocate from the resource."""
    allocator = f"rmm_{library}_allocator"
    imports = (f"import {library}", f"from rmm.allocators.{library} import {allocator}")
    return [*lines(spec, imports), f"{setter}({allocator})"]


def growth_caveats(spec: Spec) -> list[str]:
    """Says what a suballocator does for a program that needs more than was measured."""
    if "size" in spec.backend.parsers:
        return ["The arena never grows: a request that doesn't fit in it fails."]
    doubles = "The pool doubles whenever a request doesn't fit in it, and never shrinks."
    return [] if "max" in spec.settings else [doubles]


def caveats(spec: Spec) -> list[str]:
    return growth_caveats(spec) + memory_caveats(spec)


FRAMEWORK = Framework(
    name="rmm",
    title="RMM",
    default="cuda-malloc",
    trials=("rmm-pool", "async-pool:release=max", "rmm-binning"),
    library="rmm/pylibrmm/",
    in_use="rmm.mr.get_per_device_resource(0)",
    recipes={
        "cuda-malloc": Recipe("python", lines, memory_caveats),
        "async-pool": Recipe("python", lines, memory_caveats, ("release", "prime")),
        **{name: Recipe("python", lines, caveats, keys) for name, keys in SUBALLOCATORS.items()},
    },
    offers=(
        *("async-pool", "async-pool:release=max", "async-pool:release={1.1}"),
        "async-pool:release=max,prime={1}",
        *("rmm-pool", *(f"rmm-pool:initial={{{factor}}}" for factor in (1.03, 1.1, 1.25, 1.5))),
        *("rmm-binning", "rmm-arena:size={1.1}", "rmm-arena:size={1.5}"),
    ),
)
