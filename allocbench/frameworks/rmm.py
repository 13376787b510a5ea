"""RMM from Python. PyTorch, CuPy and C++ programs can use the same suballocators."""

from collections.abc import Callable

from allocators import Spec
from allocators.sizes import round_up
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import indented, memory_caveats, python_size

SUBALLOCATORS = {"rmm-pool": ("initial", "max"), "rmm-arena": ("size",), "rmm-binning": ()}
"""The settings that the snippets can express, by backend."""
EVERY_GPU = (
    "It takes a context, and the pool's first memory, on every visible GPU, or under torchrun on "
    "the GPU of LOCAL_RANK. Give the ranks of another launcher their own CUDA_VISIBLE_DEVICES, and "
    "run it after any fork."
)


def sizes(spec: Spec, write: Callable[[int], str]) -> list[str]:
    """Returns the arguments after the upstream resource, in the multiples of 256 that RMM wants."""
    given = spec.settings
    first = given.get("size") if "size" in spec.backend.parsers else given.get("initial", 0)
    return [write(round_up(n, 256)) for n in (first, given.get("max")) if n is not None]


def resource(spec: Spec) -> str:
    """The expression that makes the resource for the current device."""
    plain = "rmm.mr.CudaMemoryResource()"
    arguments = ", ".join([plain, *sizes(spec, python_size)])
    pool = f"rmm.mr.PoolMemoryResource({arguments})"
    prime, release = spec.settings.get("prime"), python_size(spec.settings.get("release", 0))
    first = f"initial_pool_size={python_size(prime)}, " if prime else ""
    return {
        "cuda-malloc": plain,
        "async-pool": f"rmm.mr.CudaAsyncMemoryResource({first}release_threshold={release})",
        "rmm-pool": pool,
        "rmm-arena": f"rmm.mr.ArenaMemoryResource({arguments})",
        "rmm-binning": f"rmm.mr.BinningMemoryResource({pool}, 18, 22)",
    }[spec.name]


def set_up_function(spec: Spec, *imports: str) -> list[str]:
    """Defines `set_up_allocator`. RMM can make a pool only with its GPU current, and has no hook
    for a GPU's first use, so every GPU is set up at once."""
    body = [
        "count, current = gpu.getDeviceCount(), gpu.getDevice()",
        'if "LOCAL_RANK" in os.environ:  # a rank of torchrun sets up its own GPU alone',
        '    devices = [int(os.environ["LOCAL_RANK"]) % count]',
        "else:  # the current GPU comes last, and so stays current",
        "    devices = sorted(range(count), key=lambda device: device == current)",
        "for device in devices:",
        "    gpu.setDevice(device)",
        f"    resource = {resource(spec)}",
        "    rmm.mr.set_per_device_resource(device, resource)",
    ]
    head = ["import os", "", "import rmm", *imports, "from rmm._cuda import gpu", "", ""]
    return [*head, "def set_up_allocator():", *indented(body), "", ""]


def _lines(spec: Spec) -> list[str]:
    return [*set_up_function(spec), "set_up_allocator()"]


def _plain_lines(spec: Spec) -> list[str]:
    setting = f"    rmm.mr.set_per_device_resource(device, {resource(spec)})"
    return [
        "import rmm",
        "from rmm._cuda import gpu",
        "",
        "for device in range(gpu.getDeviceCount()):",
        setting,
    ]


def growth_caveats(spec: Spec) -> list[str]:
    """Says what a suballocator does for a program that needs more than was measured."""
    if "size" in spec.backend.parsers:
        return ["The arena never grows: a request that doesn't fit in it fails."]
    doubles = "The pool doubles whenever a request doesn't fit in it, and never shrinks."
    return [] if "max" in spec.settings else [doubles]


def caveats(spec: Spec) -> list[str]:
    return growth_caveats(spec) + memory_caveats(spec)


def _recipe(others: Callable[[Spec], list[str]], settings: tuple[str, ...]) -> Recipe:
    return Recipe("python", _lines, lambda spec: [*others(spec), EVERY_GPU], settings)


FRAMEWORK = Framework(
    name="rmm",
    title="RMM",
    default="cuda-malloc",
    trials=("rmm-pool", "async-pool:release=max", "rmm-binning"),
    library="rmm/pylibrmm/",
    in_use="rmm.mr.get_per_device_resource(0)",
    recipes={
        "cuda-malloc": Recipe("python", _plain_lines, memory_caveats),
        "async-pool": _recipe(memory_caveats, ("release", "prime")),
        **{name: _recipe(caveats, keys) for name, keys in SUBALLOCATORS.items()},
    },
    offers=(
        *("async-pool", "async-pool:release=max", "async-pool:release={1.1}"),
        "async-pool:release=max,prime={1}",
        *("rmm-pool", *(f"rmm-pool:initial={{{factor}}}" for factor in (1.03, 1.1, 1.25, 1.5))),
        *("rmm-binning", "rmm-arena:size={1.1}", "rmm-arena:size={1.5}"),
    ),
)
