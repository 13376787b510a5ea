"""What a user's file holds, as a document."""

from typing import Any

from allocators.sizes import format_size
from allocbench.memory import driver_time, failure_text
from allocbench.memory.failures import Failure
from allocbench.text.document import Document, Heading, Table
from allocbench.text.units import count

PREDICTIONS = "Predicted by models"
_BAR_WIDTH = 30


def document(name: str, found: dict[str, Any]) -> Document:
    parts: Document = [
        Heading(f"{name}: {found['format']}"),
        f"{count(found['allocations'], 'allocation')}, {count(found['frees'], 'free')}; "
        f"streams: {found['streams']}, threads: {found['threads']}",
        f"Peak: {format_size(found['peak_bytes'])} ({found['peak_bytes']:,} bytes)",
    ]
    if len(found["devices"]) > 1:
        busiest = max(found["devices"], key=lambda each: each["peak_bytes"])["device"]
        parts.append(f"The peak, the reserved bytes and the predictions are of device {busiest}.")
    if found["preexisting_blocks"]:
        blocks, size = found["preexisting_blocks"], format_size(found["preexisting_bytes"])
        parts.append(f"Live before recording began: {blocks:,} blocks, {size}")
    if reserved := found["reserved_bytes"]:
        parts.append(f"The program's allocator reserved up to {format_size(reserved)}")
    parts += failure_text.document([*map(Failure.from_dict, found["failures"])])
    parts += [Heading("Also")] * bool(found["failures"] and found["remarks"]) + found["remarks"]
    parts += _predictions(found)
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
        parts += [
            Heading("Sizes"),
            Table(["at least", "allocations", "their sum", ""], lines, (0, 1, 2)),
        ]
    return parts + ([Heading("Warnings"), *found["warnings"]] if found["warnings"] else [])


def _predictions(found: dict[str, Any]) -> Document:
    ran_on, error = found["allocator"] or "torch", found["model_error"]
    lines = [
        [spec, format_size(nbytes), f"{nbytes:,}", f"{nbytes / found['peak_bytes']:.2f}"]
        for spec, nbytes in found["predicted_bytes"].items()
    ]
    headings = ["allocator", "would hold", "bytes", "times the live peak"]
    parts: Document = [Heading(PREDICTIONS), Table(headings, lines, (1, 2, 3))]
    if error is not None:
        parts.append(
            f"The program ran on {ran_on} and reserved {found['reserved_bytes']:,} bytes; the "
            f"model's error is {error:+.2%}."
        )
    if found["failures"]:
        parts.append(
            "These figures leave out the requests that failed, so the program may need more; "
            "`allocbench recommend` counts them."
        )
    return [*parts, *found["doubts"]]
