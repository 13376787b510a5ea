"""Finds the model in a folder."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from allocbench.traces import refusals
from allocbench.traces.trace import TraceError

_SHARD = re.compile(r"(.*)-(\d{1,9})-of-(0*\d{1,5})(\..*)")


def model_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Finds the one file that stands for the model, or else all its safetensors files.

    A published folder often holds one model in several formats, so only the first kind counts.
    """
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if any(re.match(r"model\b.*\.safetensors", name) for name in names):
        # Mistral publishes the same weights again, under its own names for the tensors.
        names = [name for name in names if not name.startswith("consolidated")]
    for suffix in suffixes:
        found = [folder / name for name in names if _has(folder / name, suffix)]
        models = sorted({shards(path)[0] for path in found})
        if suffix == ".safetensors" and found and not any(_SHARD.match(p.name) for p in found):
            return found
        if len(models) > 1:
            listing = _listed([path.name for path in models])
            raise TraceError(f"holds {len(models)} models ({listing}); name the one to read")
        if models:
            return shards(models[0]) if suffix == ".safetensors" else models
    if inner := _subfolders(folder, suffixes):
        raise TraceError(f"has models only in subfolders ({_listed(inner)}); name the one to read")
    for name in names:
        if name.endswith(refusals.CHECKPOINT_SUFFIXES):
            raise TraceError(f"{name} {refusals.CHECKPOINT}")
    raise TraceError("is a folder with no safetensors, GGUF or ONNX model; name the file to read")


def triton_models(folder: Path) -> tuple[list[Path], tuple[str, ...]]:
    """The ONNX file of each model's highest version, if the folder is a Triton model repository
    or one model of it. Also returns a warning of the models that have no such file."""
    found, others = [], []
    for model in [folder] if (folder / "config.pbtxt").exists() else sorted(folder.glob("[!.]*/")):
        versions = [path for path in model.glob("*/") if re.fullmatch("[0-9]+", path.name)]
        if not versions:
            continue
        file = max(versions, key=lambda path: int(path.name)) / "model.onnx"
        if (file := file / "model.onnx" if file.is_dir() else file).exists():
            found.append(file)
        else:
            others.append(model.name)
    warning = f"models whose highest version has no model.onnx, not read: {len(others):,}"
    return found, (f"{warning}; {_listed(others)}",) if others else ()


def left_out(folder: Path, read: Collection[Path], suffixes: Collection[str]) -> tuple[str, ...]:
    """A warning of the weights that may belong to the model, but weren't read."""
    files = {path for path in folder.glob("[!.]*.safetensors*") if _has(path, ".safetensors")}
    inner = set(_subfolders(folder, suffixes)) - {f"{path.parent.name}/" for path in read}
    if others := sorted({path.name for path in files.difference(read)} | inner):
        return (f"other model files and subfolders, not read: {len(others):,}; {_listed(others)}",)
    return ()


def shards(path: Path) -> list[Path]:
    """All the files of a set that is named like `model-00001-of-00003.gguf`, or else this one."""
    match = _SHARD.fullmatch(path.name)
    if not match or int(match[2]) > int(match[3]):
        return [path]
    stem, number, count, suffix = match.groups()
    paths = [
        path.with_name(f"{stem}-{i:0{len(number)}}-of-{count}{suffix}")
        for i in range(int(count) + 1)
    ]
    if not os.path.lexists(paths[0]):  # a broken link is a missing shard
        return paths[1:]
    # In a set that starts at 0, the second number is either the count or the last shard's.
    return paths if os.path.lexists(paths[-1]) else paths[:-1]


def shard_warning(path: Path) -> tuple[str, ...]:
    """Warns of a file that is one shard of several."""
    if not (shard := _SHARD.fullmatch(path.name)) or len(shards(path)) == 1:
        return ()
    return (f"this is shard {int(shard[2])} of {int(shard[3])}; give its folder to count them all",)


def may_lack_last_shard(paths: Collection[Path]) -> bool:
    """Whether the set ends as at `00001-of-00002`, which only some publishers follow with more."""
    last = _SHARD.fullmatch(max(paths).name)
    return bool(last and int(last[2]) < int(last[3]))


def _subfolders(folder: Path, suffixes: Collection[str]) -> list[str]:
    return sorted({f"{p.parent.name}/" for p in folder.glob("[!.]*/[!.]*") if _has(p, *suffixes)})


def _has(path: Path, *suffixes: str) -> bool:
    return path.name.removesuffix(".gz").endswith(suffixes)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
