"""One safetensors file. The library maps it and checks its header; the weights stay unread."""

from __future__ import annotations

import re

from allocbench.traces import folders, limits
from allocbench.traces.building import from_tensors, tensor_bytes
from allocbench.traces.source import FETCH_AGAIN, Source
from allocbench.traces.trace import Trace, TraceError

FORMAT = "safetensors"


def recognises(source: Source) -> bool:
    return source.is_safetensors


def read(source: Source) -> Trace:
    return from_tensors(FORMAT, list(tensors(source).values()), _shard_warning(source))


def tensors(source: Source) -> dict[str, int]:
    """The bytes of each tensor by name, in the order of the file."""
    from safetensors import SafetensorError, safe_open

    header_bytes = int.from_bytes(source.head[:8], "little")
    if header_bytes < source.size:  # a longer one is damage, which the library reports
        limits.check(header_bytes, limits.TABLE_BYTES, "header bytes")
    try:
        with safe_open(source.content, framework="numpy") as file:
            views = {name: file.get_slice(name) for name in file.offset_keys()}
            return {
                name: tensor_bytes(view.get_shape(), _bits(view.get_dtype()))
                for name, view in views.items()
            }
    except SafetensorError as error:
        if "unknown variant" in str(error):
            raise TraceError(
                f"has a type that the safetensors package doesn't know ({error!s:.90}); upgrade it"
            ) from error
        raise TraceError(
            f"is a truncated or damaged safetensors file ({error!s:.200}); {FETCH_AGAIN}"
        ) from error


def _shard_warning(source: Source) -> tuple[str, ...]:
    shard = re.search(r"-(\d+)-of-(\d+)\.", source.path.name)
    if not shard or len(folders.shards(source.path)) == 1:
        return ()
    return (f"this is shard {int(shard[1])} of {int(shard[2])}; give its folder to count them all",)


def _bits(dtype: str) -> int:
    """Every type but BOOL has its width in its name, as in BF16 or F8_E4M3."""
    width = re.search(r"\d+", dtype)
    return int(width[0]) if width else 8
