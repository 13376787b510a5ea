"""The gguf package's reader, bounded, and without the cost of the tokenizer's arrays."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader, GGUFValueType
from numpy.typing import DTypeLike, NDArray

from allocbench.traces import limits
from allocbench.traces.source import FETCH_AGAIN
from allocbench.traces.trace import TraceError


class HeaderReader(GGUFReader):
    """Skips the header's arrays, and stops at the end of the file, unlike the stock reader."""

    def __init__(self, path: Path) -> None:
        self._reads = 0
        self._items = 0
        with np.errstate(over="raise"):
            super().__init__(path)

    def _get(
        self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Any = None
    ) -> NDArray[Any]:
        self._reads += 1
        limits.check(self._reads, limits.GGUF_FIELDS, "header fields")
        self._check_within(int(offset) + np.dtype(dtype).itemsize * int(count))
        return super()._get(offset, dtype, count, override_order)

    def _get_str(self, offset: int) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
        length, text = super()._get_str(offset)
        limits.check(offset + len(text), limits.HEADER_BYTES, "header bytes")
        return length, text

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[GGUFValueType]]:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        return self._skip_array(orig_offs) - orig_offs, [], [], [GGUFValueType.ARRAY]

    def _skip_array(self, offset: int, depth: int = 1) -> int:
        """Returns where the array ends."""
        limits.check(depth, limits.NESTING, "nested arrays")
        kind = GGUFValueType(self._get(offset, np.uint32)[0])
        length = self._get(offset + 4, np.uint64)
        count = int(length[0])
        offset += 12
        if kind in self.gguf_scalar_to_np:
            return offset + count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        self._items += count
        limits.check(self._items, limits.GGUF_STRINGS, "strings in the header")
        data, string_length = self.data.data, struct.Struct(length.dtype.str[0] + "Q")
        for _ in range(count):
            if kind == GGUFValueType.ARRAY:
                offset = self._skip_array(offset, depth + 1)
            else:
                self._check_within(offset + 8)
                offset += 8 + string_length.unpack_from(data, offset)[0]
        return offset

    def _check_within(self, end: int) -> None:
        if end > len(self.data):
            raise TraceError(f"is a truncated or damaged GGUF file; {FETCH_AGAIN}")
