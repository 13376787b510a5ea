"""Compares CUDA allocation strategies and drivers. The API is in `api`, and loads on first use."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from allocbench import moved
from allocbench.errors import Refusal

if TYPE_CHECKING:
    from allocbench.api import Measured, Results, compare, load, read_trace, recommend, run

__version__ = "0.1.0"
__all__ = ["Measured", "Refusal", "Results", "compare", "load", "read_trace", "recommend", "run"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
moved.install()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("allocbench.api"), name)
