"""How much a file may ask of its reader. docs/inputs.md lists the same figures."""

from allocators.sizes import GiB, MiB
from allocbench.traces.trace import TraceError

FILE_BYTES = 8 * GiB
"""Of a file that is read through, and of anything once unzipped."""
GZIP_RATIO = 200
GZIP_ANY_RATIO_BYTES = 128 * MiB
"""A gzip file may unzip to this much however small it is."""
HEAD_BYTES = MiB
"""The start of a file, in which its format must show."""
LINE_CHARS = MiB
JSON_VALUE_CHARS = 16 * MiB
JSON_OTHER_VALUES = 500_000
"""Those outside the array of events."""
TABLE_BYTES = 32 * MiB
"""Of a typed table, a shard index or a safetensors header."""
TABLE_LINES = 500_000
COLUMNS = 100
DAMAGED_ROWS = 100_000
HEADER_BYTES = 256 * MiB
"""Of a GGUF or ONNX file, weights apart."""
GGUF_FIELDS = 200_000
GGUF_STRINGS = 5_000_000
ONNX_FIELDS = 2_000_000
PICKLE_BYTES = 2 * GiB
PICKLE_BASE_MEMORY = 256 * MiB
PICKLE_MEMORY_RATIO = 32
PICKLE_BASE_SECONDS = 2
PICKLE_BYTES_PER_SECOND = MiB
NESTING = 64
CALLS = 50_000_000
TENSORS = 1_000_000
IDS = 1 << 16
"""Of streams, of threads and of devices."""
TOTAL_BYTES = 1 << 62
"""Of all blocks together, so that no sum overflows."""
REQUEST_BYTES = 1 << 48
"""A failed request for more than any address space holds is a size that overflowed."""
SITE_CHARS = 200


def check(amount: float, limit: int, what: str) -> None:
    if amount > limit:
        raise TraceError(
            f"is past the limit of {limit:,} {what}; if it isn't damaged, give a smaller part"
        )
