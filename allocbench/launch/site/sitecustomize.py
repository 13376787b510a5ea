"""Python runs this when it starts in a user's program. It loads `hooks`, and then steps aside."""

import importlib.util
import os
import sys
from typing import Any


def _load_hooks(here: str) -> None:
    path = os.path.join(os.path.dirname(here), "hooks", "__init__.py")
    spec: Any = importlib.util.spec_from_file_location("allocbench_hooks", path)
    sys.modules[spec.name] = hooks = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hooks)
    hooks.install()


def _run_the_hidden_sitecustomize(here: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _load_hooks(os.path.dirname(__file__))
    _run_the_hidden_sitecustomize(os.path.dirname(__file__))
