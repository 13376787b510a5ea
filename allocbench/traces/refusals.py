"""Files that people mistake for ones we read, and what to do about each."""

import re

from allocbench.traces.source import Source
from allocbench.traces.trace import TraceError

CHECKPOINT_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
CHECKPOINT = (
    "is a PyTorch checkpoint, which can run code when loaded; use the model's safetensors "
    "file, or write one with safetensors.torch.save_file"
)
_START_CHARS = 20_000
_RMM_LOG = "record with rmm.reinitialize(logging=True, log_file_name=...) or `allocbench record`"

_RECORD = "record the program with `allocbench record -o FILE -- COMMAND`"
_NSIGHT = f"Nsight Systems, which doesn't tell the sizes of allocations; {_RECORD}"
_NO_CALLS = f"and not the calls that allocate and free; {_RECORD}"

_BY_MAGIC = (
    (rb"NVIDIA Tegra Profiler Report", f"is a report (.nsys-rep) of {_NSIGHT}"),
    (rb"SQLite format 3\0", f"is an SQLite database, such as an export of {_NSIGHT}"),
    (
        rb"\n.*?2\x0ballocations2\x05count2\x05space2\x05bytes",
        f"is a JAX memory profile, which has the buffers of one moment {_NO_CALLS}",
    ),
    (rb"PK\x03\x04.{26}[^\0]{0,255}?/(data\.pkl|data/|version|byteorder|\.format)", CHECKPOINT),
    (rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", CHECKPOINT),  # before PyTorch 1.6
    (
        rb"PK\x03\x04.*?(xl/work|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0",
        "is a spreadsheet workbook; save the sheet as CSV",
    ),
    (
        rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b|.{257}ustar[\0 ]",
        "is an archive, or is compressed other than once with gzip; unpack it first",
    ),
    (rb'\{"format":\d+,"run":\{"id"', "is a stored run; print it with `allocbench show`"),
    (rb"lmgg|fmgg|tjgg", "is a GGML model from before GGUF; convert it with llama.cpp"),
)
_BY_START = (
    (
        r"(?i)(.*\n){0,100}?(?=.*\bCorr.?Id\b).*\b(Src.?Mem.?Kd|Grd.?X|Duration)\b",
        f"is an export, such as cuda_gpu_trace, of {_NSIGHT}",
    ),
    (
        r"\s*\[\s*\[\s*-?\d",
        f"is a memory timeline of PyTorch's profiler, which has totals {_NO_CALLS}",
    ),
)
"""Text that a reader would take for its own."""
_BY_TEXT = (
    (
        r"\A\s*<(?s:.*)\balloc_data\s*=",
        "is a memory_viz page of 2023, which has a drawing and no snapshot; give the snapshot "
        f"that it was made from, or {_RECORD}",
    ),
    (
        r"\A\s*<(?s:.*)GPU Memory Timeline",
        f"is a memory timeline of PyTorch's profiler, which has a picture {_NO_CALLS}",
    ),
    (
        r"\A\s*<(!doctype html|html)",
        "is a web page; download the raw file, or give the snapshot that the page was made from",
    ),
    (
        r"Event Type[,;\t] ?Device ID[,;\t] ?Address",
        f"is RMM's 12-column log of 2019, which isn't read; {_RMM_LOG}",
    ),
    (
        r"-- RMM LOG|^\[ *\d+\]\[\d\d:\d\d:\d\d[:.]\d+\]\[\w+ *\]",
        f"is RMM's debug log, not its log of allocations; {_RMM_LOG}",
    ),
    (
        r"PyTorch CUDA memory summary",
        f"is the text of PyTorch's memory_summary(), which has totals {_NO_CALLS}",
    ),
    (
        r"BFCAllocator dump for|bfc_allocator\.cc:\d+\]|\A\n.GPU_\d+_bfc",
        f"is a dump of TensorFlow's or XLA's BFC allocator, which has one moment {_NO_CALLS}",
    ),
    (
        r"(CUDA|HIP)( error:)? out of memory|OutOfMemoryError|RESOURCE_EXHAUSTED|out_of_memory: ",
        f"is an out-of-memory message, which has one request {_NO_CALLS}",
    ),
)


def refuse_lookalikes(source: Source) -> None:
    for magic, message in _BY_MAGIC:
        if re.match(magic, source.head, re.DOTALL) and not source.is_safetensors:
            raise TraceError(message)
    for sign, message in _BY_START:
        if re.match(sign, source.head_text[:_START_CHARS]):
            raise TraceError(message)


def refuse_model_settings(source: Source) -> None:
    """Refuses JSON that holds a model's settings, such as its config.json or tokenizer.json."""
    keys = r'"(model_type|architectures?|_class_name|(transformers|peft)_\w+|added_tokens)"\s*:'
    signs = source.path.name.endswith("config.json") or re.search(keys, source.head_text)
    if signs and '"traceEvents"' not in source.head_text:
        raise TraceError(
            "holds a model's settings, not its tensors; give the model's folder, or its "
            "safetensors, GGUF or ONNX file"
        )


def unrecognised(source: Source, titles: list[str]) -> TraceError:
    """Explains a file that no reader took. It comes last, since a good file may show its signs."""
    for sign, message in _BY_TEXT:
        if re.search(sign, source.head_text, re.IGNORECASE | re.MULTILINE):
            return TraceError(message)
    if source.path.name.endswith(CHECKPOINT_SUFFIXES):
        return TraceError(CHECKPOINT)
    others, last = ", ".join(titles[:-1]), titles[-1]
    return TraceError(f"is in no format that allocbench reads; give {others} or {last}")
