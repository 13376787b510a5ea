"""CUDA allocation strategies behind one interface. Importing this package loads no CUDA library."""

from pathlib import Path

from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.errors import CudaError, OutOfMemory, SpecError, TooManyPeers, Unsupported
from allocators.registry import Spec, create, names

__all__ = [
    "Allocator",
    "CudaError",
    "FreeOrder",
    "Memory",
    "OutOfMemory",
    "Spec",
    "SpecError",
    "TooManyPeers",
    "Traits",
    "Unsupported",
    "create",
    "include_folder",
    "names",
]


def include_folder() -> Path:
    """The folder of `best_fit.h`, for a C++ compiler's `-I`."""
    return Path(__file__).parent
