"""PyTorch: the options of its caching allocator, and RMM as a pluggable one."""

from allocators import Spec
from allocators.backends.torch_caching import configuration
from allocbench.frameworks import rmm
from allocbench.frameworks.base import Framework, Recipe
from allocbench.frameworks.common import DRIVER_POOL_GRAPHS

_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_SETTINGS = ("expandable", "max_split", "roundup", "backend")


def _options(spec: Spec) -> str:
    settings = dict(spec.settings)
    if (backend := settings.pop("backend", "native")) != "native":
        return f"backend:{backend}"
    return configuration(**settings) if settings else ""


def _variables(spec: Spec) -> dict[str, str]:
    return dict.fromkeys(_VARIABLES, _options(spec))


def _lines(spec: Spec) -> list[str]:
    options = _options(spec)
    return [f"export {_VARIABLES[0]}={options}" if options else f"unset {' '.join(_VARIABLES)}"]


def _caveats(spec: Spec) -> list[str]:
    if spec.traits.driver_pool:
        return [DRIVER_POOL_GRAPHS, "IPC: this backend can't send CUDA tensors to another process."]
    ipc = (
        "IPC: cudaIpcGetMemHandle refuses expandable segments. PyTorch shares them through "
        "pidfd_getfd instead, which some containers forbid."
    )
    return [ipc] if spec.settings.get("expandable") else []


def _shown_by(spec: Spec) -> str:
    is_mapped = spec.settings.get("expandable")
    return "STREAM_ORDERED" if spec.traits.driver_pool else "MAPPED" if is_mapped else "PLAIN"


def _pluggable_lines(spec: Spec) -> list[str]:
    imports = "import torch", "from rmm.allocators.torch import rmm_torch_allocator"
    return [
        *rmm.set_up_function(spec, *imports),
        "torch.cuda.memory.change_current_allocator(rmm_torch_allocator)",
        "torch.cuda._lazy_call(set_up_allocator)  # only in a process that comes to use a GPU",
    ]


def _pluggable_caveats(spec: Spec) -> list[str]:
    return [
        *rmm.growth_caveats(spec),
        "Run it before the first CUDA tensor is made.",
        rmm.EVERY_GPU,
        "Under a pluggable allocator, PyTorch has no private pools for CUDA graphs and no IPC, "
        "and memory statistics and cudnn.benchmark raise errors. Tensor.record_stream does "
        "nothing, so code that relies on it can get wrong data.",
    ]


FRAMEWORK = Framework(
    name="torch",
    title="PyTorch",
    default="torch",
    trials=(
        *("torch:expandable=true", "torch:backend=cudaMallocAsync", "torch:roundup=4"),
        *("torch:max_split=512MiB", "torch"),
    ),
    library="libc10_cuda",
    recipes={
        "torch": Recipe("shell", _lines, _caveats, _SETTINGS, _variables, shown_by=_shown_by),
        **{
            name: Recipe("python", _pluggable_lines, _pluggable_caveats, settings)
            for name, settings in rmm.SUBALLOCATORS.items()
        },
    },
    offers=(
        *("torch", "torch:expandable=true", "torch:max_split=128MiB", "torch:max_split=512MiB"),
        *("torch:roundup=4", "torch:roundup=16", "torch:backend=cudaMallocAsync"),
    ),
)
