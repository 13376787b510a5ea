"""Safetensors models: one file, or shards with or without their `*.index.json`.

The library maps a file and checks its header. The weights stay unread.
"""

import json
import re
from collections.abc import Collection
from itertools import permutations
from pathlib import Path
from typing import Any

from allocbench.traces import folders, limits, refusals
from allocbench.traces.building import counted, from_tensors, tensor_bytes
from allocbench.traces.source import FETCH_AGAIN, Source, part_of_model
from allocbench.traces.trace import Trace, TraceError

FORMAT = "safetensors"
TITLE = "a safetensors model"
SUFFIXES = (".safetensors.index.json", ".safetensors")


def recognises(source: Source) -> bool:
    return source.is_safetensors or is_index(source)


def is_index(source: Source) -> bool:
    sign = r'(?s)\s*\{.*?"weight_map"\s*:'
    return not source.is_safetensors and bool(re.match(sign, source.head_text))


def read(source: Source) -> Trace:
    if is_index(source):
        return read_with_paths(source)[0]
    return from_tensors(FORMAT, list(tensors(source).values()), folders.shard_warning(source.path))


def tensors(source: Source) -> dict[str, int]:
    """The bytes of each tensor by name, in the order of the file."""
    from safetensors import SafetensorError, safe_open

    header_bytes = int.from_bytes(source.head[:8], "little")
    if header_bytes < source.size:  # a longer one is damage, which the library reports
        limits.check(header_bytes, limits.TABLE_BYTES, "header bytes")
    try:
        with safe_open(source.content, framework="numpy") as file:
            return {name: _nbytes(file.get_slice(name)) for name in file.offset_keys()}
    except SafetensorError as error:
        if "unknown variant" in str(error):
            raise TraceError(
                f"has a type that the safetensors package doesn't know ({error!s:.90}); upgrade it"
            ) from error
        raise TraceError(
            f"is a truncated or damaged safetensors file ({error!s:.200}); {FETCH_AGAIN}"
        ) from error


def _nbytes(tensor: Any) -> int:
    """Sizes a tensor by the width in its type's name, as in BF16. Only BOOL has none."""
    width = re.search(r"\d+", tensor.get_dtype())
    return tensor_bytes(tensor.get_shape(), int(width[0]) if width else 8)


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
            found = tensors(shard)
        if repeated := sizes.keys() & found.keys():
            raise TraceError(
                f"{path.name} and another file both hold {min(repeated)!r}, so they aren't "
                "shards of one model; name the one file or index to read"
            )
        sizes |= found
        nbytes[path.name] = sum(found.values())
        limits.check(len(sizes), limits.TENSORS, "tensors")
    if listed is None:
        _refuse_copies(nbytes)
        warning = f"safetensors files with no index, taken as one model: {len(paths):,}"
        if folders.may_lack_last_shard(paths):
            warning += "; they are numbered from 0, so a missing last shard wouldn't show"
        return from_tensors(FORMAT, list(sizes.values()), (warning,))
    if absent := [name for name in listed if name not in sizes]:
        raise TraceError(
            f"lists tensors that no shard holds ({len(absent):,}, such as {absent[0]!r}); "
            "download the index and the shards from the same revision"
        )
    warnings = counted({"tensors counted that the index doesn't list": len(sizes) - len(listed)})
    return from_tensors(FORMAT, list(sizes.values()), warnings)


def _refuse_copies(nbytes: dict[str, int]) -> None:
    """Refuses a file as large as one named like a whole model. True shards may be equal too."""
    for whole, other in permutations(nbytes, 2):
        if "model.safetensors" in whole and nbytes[other] == nbytes[whole]:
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
