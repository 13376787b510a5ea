"""What a user's file holds, as a document."""

from typing import Any

from allocators.sizes import format_size
from allocbench.memory import driver_time
from allocbench.text.document import Document, Heading, Table
from allocbench.text.units import count

_BAR_WIDTH = 30


def document(name: str, found: dict[str, Any]) -> Document:
    parts: Document = [
        Heading(f"{name}: {found['format']}"),
        f"{count(found['allocations'], 'allocation')}, {count(found['frees'], 'free')}; "
        f"streams: {found['streams']}, threads: {found['threads']}",
        f"Peak: {format_size(found['peak_bytes'])} ({found['peak_bytes']:,} bytes)",
    ]
    if found["preexisting_blocks"]:
        blocks, size = found["preexisting_blocks"], format_size(found["preexisting_bytes"])
        parts.append(f"Live before recording began: {blocks:,} blocks, {size}")
    if reserved := found["reserved_bytes"]:
        parts.append(f"The program's allocator reserved up to {format_size(reserved)}")
    devices = [
        [str(each["device"]), f"{each['allocations']:,}", format_size(each["peak_bytes"])]
        for each in found["devices"]
    ]
    parts += [Heading("Devices"), Table(["device", "allocations", "peak"], devices, (0, 1, 2))]
    parts += driver_time.document(found["driver_time"])
    if bins := found["histogram"]:
        most = max(each["allocations"] for each in bins)
        lines = [
            [
                format_size(each["min_bytes"]),
                f"{each['allocations']:,}",
                format_size(each["bytes"]),
                "#" * -(-_BAR_WIDTH * each["allocations"] // most),
            ]
            for each in bins
        ]
        parts += [Heading("Sizes"), Table(["from", "allocations", "in all", ""], lines, (0, 1, 2))]
    return parts + ([Heading("Warnings"), *found["warnings"]] if found["warnings"] else [])
