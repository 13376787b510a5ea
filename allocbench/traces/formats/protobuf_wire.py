"""Cuts fields out of an encoded protobuf message without reading them."""

from collections.abc import Container
from mmap import mmap
from typing import Any

from allocbench.traces import limits

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_SMALL_BYTES = 128
"""Data as short as this is kept although it is unwanted, since it may be another tensor's shape."""


class FieldCutter:
    def __init__(self, data: mmap, unwanted: Container[str]) -> None:
        self.data = data
        self.unwanted = unwanted
        self.fields = 0
        self.kept_bytes = 0

    def message(self, position: int, end: int, descriptor: Any, depth: int = 1) -> bytearray:
        """Drops a message's unwanted and unknown fields. Raises EOFError if it is cut short."""
        limits.check(depth, limits.NESTING, "nested messages")
        kept = bytearray()
        while position < end:
            self.fields += 1
            limits.check(self.fields, limits.ONNX_FIELDS, "fields")
            start = position
            tag, body, position = self._field(start, end)
            field = descriptor.fields_by_number.get(tag >> 3)
            is_small = tag & 7 == _DELIMITED and position - body <= _SMALL_BYTES
            if field is None or (
                field.full_name in self.unwanted and (field.message_type or not is_small)
            ):
                continue
            if field.message_type and tag & 7 == _DELIMITED:
                inner = self.message(body, position, field.message_type, depth + 1)
                kept += _encoded(tag) + _encoded(len(inner)) + inner
            else:
                self.kept_bytes += position - start
                limits.check(self.kept_bytes, limits.HEADER_BYTES, "bytes apart from the weights")
                kept += self.data[start:position]
        return kept

    def _field(self, start: int, end: int) -> tuple[int, int, int]:
        """A field's tag, and where its value starts and ends."""
        tag, body = self._varint(start, end)
        if tag & 7 == _VARINT:
            length = self._varint(body, end)[1] - body
        elif tag & 7 == _DELIMITED:
            length, body = self._varint(body, end)
        else:
            length = _FIXED_BYTES.get(tag & 7, end)
        if not 0 < tag >> 3 < 1 << 29 or body + length > end:
            raise EOFError
        return tag, body, body + length

    def _varint(self, start: int, end: int) -> tuple[int, int]:
        value = 0
        for position in range(start, min(start + 10, end)):
            byte = self.data[position]
            value |= (byte & 0x7F) << 7 * (position - start)
            if byte < 0x80:
                return value, position + 1
        raise EOFError


def _encoded(value: int) -> bytes:
    low, rest = value & 0x7F, value >> 7
    return bytes([low | 0x80]) + _encoded(rest) if rest else bytes([low])
