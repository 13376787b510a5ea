"""A shared library with the signatures of PyTorch's pluggable allocators."""

import ctypes
from dataclasses import replace
from pathlib import Path
from typing import Any

from allocators import cuda, native
from allocators.base import Allocator, FreeOrder, Memory, Traits
from allocators.errors import Unsupported


def load_pluggable(path: str, allocate: str, free: str, device: int) -> native.Native:
    try:
        library = ctypes.CDLL(path)
        first, second = (ctypes.cast(library[name], ctypes.c_void_p) for name in (allocate, free))
    except (OSError, AttributeError) as error:
        raise Unsupported(str(error)) from error
    return native.Pluggable(first.value or 0, second.value or 0, device)


def _library_path(text: str) -> str:
    path = Path(text).expanduser()
    if not path.is_file():
        raise ValueError(f"there is no file {text!r}")
    return str(path.resolve())


class Plugin(Allocator):
    """PyTorch frees such blocks on the allocating stream, so no more is asked of the library.
    It may keep what is freed, and has no call that would make it let go."""

    traits = Traits(Memory.DEVICE, FreeOrder.ALLOCATING_STREAM, caches=False, resets=False)
    parsers = {"path": _library_path, "alloc": str, "free": str}

    @classmethod
    def traits_for(cls, path: str | None = None, **settings: Any) -> Traits:
        return replace(cls.traits, plugin=path)

    def __init__(
        self,
        device: cuda.Device | None,
        *,
        path: str,
        alloc: str = "allocate",
        free: str = "deallocate",
    ) -> None:
        super().__init__(device)
        self.traits = self.traits_for(path)
        self.native = load_pluggable(path, alloc, free, self.device.index)
