"""A sharded safetensors model, from its `*.index.json` or from the shards themselves."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from pathlib import Path

from allocbench.traces import folders, limits, refusals
from allocbench.traces.building import counted, from_tensors
from allocbench.traces.formats import safetensors_file
from allocbench.traces.source import FETCH_AGAIN, Source, part_of_model
from allocbench.traces.trace import Trace, TraceError


def recognises(source: Source) -> bool:
    return bool(re.match(r'\s*\{.*?"weight_map"\s*:', source.head_text, re.DOTALL))


def read(source: Source) -> Trace:
    return read_with_paths(source)[0]


def read_with_paths(source: Source) -> tuple[Trace, list[Path]]:
    """The model, and the shards that the index names."""
    shard_of = _weight_map(source)
    shards = sorted(set(shard_of.values()))
    for shard in shards:
        if shard.endswith(refusals.CHECKPOINT_SUFFIXES):
            raise TraceError(f"its shard {shard} {refusals.CHECKPOINT}")
        if Path(shard).is_absolute() or ".." in Path(shard).parts or "\0" in shard:
            raise TraceError(f"names a shard outside its folder, {shard!r}; correct the index")
    paths = [source.path.parent / shard for shard in shards]
    return read_shards(paths, listed=shard_of), paths


def read_shards(paths: Collection[Path], listed: Collection[str] | None = None) -> Trace:
    sizes: dict[str, int] = {}
    nbytes: dict[str, int] = {}
    for path in paths:
        with part_of_model(path) as shard:
            tensors = safetensors_file.tensors(shard)
        if repeated := sizes.keys() & tensors.keys():
            raise TraceError(
                f"{path.name} and another file both hold {min(repeated)!r}, so they aren't "
                "shards of one model; name the one file or index to read"
            )
        sizes |= tensors
        nbytes[path.name] = sum(tensors.values())
        limits.check(len(sizes), limits.TENSORS, "tensors")
    if listed is None:
        _refuse_copies(nbytes)
        warning = f"safetensors files with no index, taken as one model: {len(paths):,}"
        if folders.may_lack_last_shard(paths):
            warning += "; they are numbered from 0, so a missing last shard wouldn't show"
        return from_tensors(safetensors_file.FORMAT, list(sizes.values()), (warning,))
    if absent := [name for name in listed if name not in sizes]:
        raise TraceError(
            f"lists tensors that no shard holds ({len(absent):,}, such as {absent[0]!r}); "
            "download the index and the shards from the same revision"
        )
    warnings = counted({"tensors counted that the index doesn't list": len(sizes) - len(listed)})
    return from_tensors(safetensors_file.FORMAT, list(sizes.values()), warnings)


def _refuse_copies(nbytes: dict[str, int]) -> None:
    """Shards may be of equal size, but a file that is named as a whole model is no shard."""
    for whole in (name for name in nbytes if "model.safetensors" in name):
        for other in nbytes:
            if other != whole and nbytes[other] == nbytes[whole]:
                raise TraceError(
                    f"{whole} and {other} hold equally many bytes, so they may be the same "
                    "weights under other names; name the one to read"
                )


def _weight_map(source: Source) -> dict[str, str]:
    with source.text(limits.TABLE_BYTES) as file:
        try:
            shard_of = json.load(file).get("weight_map")
        except (ValueError, RecursionError) as error:
            raise TraceError(f"is a damaged shard index ({error}); {FETCH_AGAIN}") from error
    if not isinstance(shard_of, dict) or not all(isinstance(v, str) for v in shard_of.values()):
        raise TraceError(f"its weight_map doesn't map tensors to file names; {FETCH_AGAIN}")
    return shard_of
