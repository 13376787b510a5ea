"""What runs in a user's Python: a recording hook for each framework, and an allocator's set-up.

That interpreter may be another one, from Python 3.8 on and without allocbench, so this package uses
the standard library only. A failure to record must never reach the program.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

RECORDED = ("torch", "cupy", "rmm")
"""The frameworks that have a file here, with a `record(module)`."""


class _AfterImport:
    """A finder that acts on a library as soon as the program has imported it."""

    def __init__(self, name: str, act: Callable[[Any], None]) -> None:
        self._name, self._act = name, act
        if name in sys.modules:  # as by a .pth file
            act(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                spec.loader.exec_module = execute
                self._act(module)

        spec.loader.exec_module = execute_and_act
        return spec


def _record(module: Any) -> None:
    from . import logs

    with logs.noting_failure(module.__name__):
        importlib.import_module(f".{module.__name__}_hook", __name__).record(module)


def install() -> None:
    if os.environ.get("ALLOCBENCH_SETUP"):
        from . import set_up

        _AfterImport(set_up.FRAMEWORK, set_up.run)
    if os.environ.get("ALLOCBENCH_RECORD"):
        from . import exits

        exits.install()
        for name in RECORDED:
            _AfterImport(name, _record)
