"""Has PyTorch keep its own history from when the program first uses CUDA, and saves that."""

from __future__ import annotations

import functools
import os
from typing import Any

from . import exits, logs

ENTRIES = 2_000_000
_CONTEXT = "alloc" if os.environ.get("ALLOCBENCH_RECORD") == "frames" else None
_FRAMES = ("context", "stacks")


def record(torch: Any) -> None:
    memory, set_history = torch.cuda.memory, torch.cuda.memory._record_memory_history
    frames: dict[str, Any] = {"context": _CONTEXT, "stacks": "python"}

    @functools.wraps(set_history)
    def keep_history(enabled: Any = "all", *arguments: Any, **keywords: Any) -> None:
        """The program may ask for frames, but can't shorten, empty or stop the history."""
        asked = dict(zip(_FRAMES, () if isinstance(enabled, bool) else arguments), **keywords)  # noqa: B905
        frames.update((key, asked.get(key, "all")) for key in _FRAMES)
        frames["context"] = frames["context"] if enabled else _CONTEXT
        set_history("all", max_entries=ENTRIES, **frames)

    def save() -> None:
        memory._dump_snapshot(logs.path("part"))
        os.replace(logs.path("part"), logs.path("torch"))

    def begin() -> None:
        with logs.noting_failure("torch"):
            set_history("all", max_entries=ENTRIES, **frames)
            exits.keep_saving("torch", save)

    memory._record_memory_history = keep_history
    torch.cuda._lazy_call(begin)
