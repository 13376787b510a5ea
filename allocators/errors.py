"""What can go wrong."""

import importlib
from types import ModuleType


class OutOfMemory(MemoryError):
    """The request was valid, and there is no room for it."""


class Unsupported(Exception):
    """This host, device or installation can't do it, however much room there is."""


class TooManyPeers(Unsupported):
    """A GPU has all the peers that it can be connected to."""


class CudaError(RuntimeError):
    """A driver call failed for any other reason."""

    def __init__(self, message: str, code: int = 0, call: str = "") -> None:
        super().__init__(message)
        self.code, self.call = code, call


class SpecError(ValueError):
    """A name or a setting that doesn't exist, or a value that it can't take."""


def require(module: str) -> ModuleType:
    """Imports a library, and raises Unsupported if it is not installed."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        cause = " ".join(str(error).split())
        raise Unsupported(f"{module} can't be imported: {cause}") from error
