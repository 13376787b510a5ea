"""A failed request in words."""

from allocators.sizes import format_size
from allocbench.frameworks import table
from allocbench.memory.failures import Cause, Failure, telling
from allocbench.text.document import Code, Document, Heading, Table

_HEADLINES = {
    Cause.FRAGMENTATION: "fragmentation",
    Cause.TOO_LARGE: "the workload is too large",
    Cause.UNKNOWN: "the file doesn't tell why",
}


def document(failures: list[Failure]) -> Document:
    shown = telling(failures)
    parts = [part for at in shown for part in _one(failures[at], at, len(failures))]
    if others := len(failures) - len(shown):
        parts.append(f"Other failed requests, which --json lists: {others:,}")
    return parts


def _one(failure: Failure, index: int, of: int) -> Document:
    which = f", failure {index + 1:,} of {of:,}" if of > 1 else ""
    figures = {
        "asked for": failure.requested_bytes,
        "live": failure.live_bytes,
        "reserved": failure.reserved_bytes,
        "of that, in the pools of CUDA graphs": failure.graph_bytes or None,
        "largest free block": failure.largest_free_bytes,
        "free on the device": failure.device_free_bytes,
    }
    lines = [[name, format_size(n), f"{n:,}"] for name, n in figures.items() if n is not None]
    parts: Document = [
        Heading(f"Out of memory on device {failure.device}{which}: {_HEADLINES[failure.cause]}"),
        Table(["at the failure", "size", "bytes"], lines, (1, 2)),
    ]
    parts.append(_cause(failure))
    if failure.limit == "process":
        parts.append(
            "The device had room, so the limit was the process's own cap, such as "
            "torch.cuda.set_per_process_memory_fraction sets. Raising the cap would help."
        )
    if (failure.largest_free_bytes or 0) >= failure.requested_bytes:
        parts.append(
            "The largest free block was large enough, but a block serves only its own stream or "
            "CUDA graph, and max_split_size_mb keeps large ones from smaller requests."
        )
    if failure.went_on:
        parts.append("The program went on allocating, so it may have handled this failure.")
    if failure.asked_by:
        parts.append(f"The request came from {failure.asked_by}.")
    parts += _remedies(failure)
    if failure.holders:
        held = [
            [each.code, format_size(each.bytes), f"{each.blocks:,}"] for each in failure.holders
        ]
        parts += [
            Heading("What held the live bytes"),
            Table(["code", "live", "blocks"], held, (1, 2)),
        ]
    return parts


def _cause(failure: Failure) -> str:
    need = f"The live blocks and the request come to {format_size(failure.needed_bytes)}"
    room = format_size(failure.could_hold_bytes)
    if failure.cause is Cause.TOO_LARGE:
        short = format_size(failure.needed_bytes - failure.could_hold_bytes)
        return (
            f"{need}, and the process could hold only {room}, so no allocator will help. Use "
            f"at least {short} less, as with a smaller batch, or find what else holds the GPU's "
            "memory."
        )
    least = "" if failure.limit == "device" and failure.reserved_bytes is not None else "at least "
    if failure.cause is Cause.FRAGMENTATION:
        return (
            f"{need}, and the process could hold {least}{room}. There was enough memory, but not "
            "in one piece that this request could use."
        )
    return (
        f"{need}, so the program needs at least that. The process could hold at least {room}, and "
        "the file doesn't say how much more."
    )


def _remedies(failure: Failure) -> Document:
    if failure.gets_past is None or failure.cause is not Cause.FRAGMENTATION:
        return []
    if not failure.gets_past:
        return ["By the models, no other setting would have got past this request."]
    parts: Document = [
        f"By the models, these would have got past this request: {', '.join(failure.gets_past)}."
    ]
    snippets = (each.snippet(failure.gets_past[0]) for each in table.FRAMEWORKS.values())
    if snippet := next(filter(None, snippets), None):
        parts += ["This turns on the first:", Code(snippet.code, snippet.language)]
    return parts
