"""Finds the model in a folder."""

from __future__ import annotations

import re
from pathlib import Path

from allocbench.traces import refusals
from allocbench.traces.trace import TraceError

_SHARD = re.compile(r"(.*)-(\d{1,5})-of-(\d{1,5})(\..*)")
_PREFERRED = (".safetensors.index.json", ".safetensors", ".gguf", ".onnx")


def model_files(folder: Path) -> list[Path]:
    """One file that stands for the model, or else all its safetensors files.

    A published folder often holds one model in several formats, so only the first kind counts.
    """
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    for suffix in _PREFERRED:
        found = [folder / name for name in names if name.removesuffix(".gz").endswith(suffix)]
        models = sorted({shards(path)[0] for path in found})
        if suffix == ".safetensors" and found and not any(_SHARD.match(p.name) for p in found):
            return found
        if len(models) > 1:
            listing = ", ".join(path.name for path in models[:5])
            raise TraceError(f"holds {len(models)} models ({listing}); name the one to read")
        if models:
            return shards(models[0]) if suffix == ".safetensors" else models
    for name in names:
        if name.endswith(refusals.CHECKPOINT_SUFFIXES):
            raise TraceError(f"{name} {refusals.CHECKPOINT}")
    raise TraceError("is a folder with no safetensors, GGUF or ONNX model; name the file to read")


def shards(path: Path) -> list[Path]:
    """All the files of a set that is named like `model-00001-of-00003.gguf`, or else this one."""
    match = _SHARD.fullmatch(path.name)
    if not match or not 1 <= int(match[2]) <= int(match[3]):
        return [path]
    stem, number, count, suffix = match.groups()
    return [
        path.with_name(f"{stem}-{i:0{len(number)}}-of-{count}{suffix}")
        for i in range(1, int(count) + 1)
    ]
