"""Turns what a reader found into a Trace, and says what had to be dropped or repaired."""

from collections.abc import Iterable, Mapping, Sequence

from allocbench.traces import limits
from allocbench.traces.trace import Trace


def counted(counts: Mapping[str, int]) -> tuple[str, ...]:
    """A warning for each thing that happened at least once."""
    return tuple(f"{what}: {count:,}" for what, count in counts.items() if count)


def tensor_bytes(shape: Iterable[int], bits: int) -> int:
    """The size of a tensor. Elements that are narrower than a byte are packed."""
    for length in shape:
        bits = min(bits * length, 16 * limits.TOTAL_BYTES)  # a long shape builds no huge number
    return -(-bits // 8)


def from_tensors(format: str, sizes: Sequence[int], warnings: tuple[str, ...] = ()) -> Trace:
    limits.check(len(sizes), limits.TENSORS, "tensors")
    limits.check(sum(sizes), limits.TOTAL_BYTES, "bytes in all")
    kept = [size for size in sizes if size]
    warnings += counted({"empty tensors dropped": len(sizes) - len(kept)})
    return Trace.of_model(format, kept, warnings)
