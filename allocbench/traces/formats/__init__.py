"""One reader for each format of file, and the parsers that they use.

A reader is a module with `TITLE`, `recognises(source) -> bool` and `read(source) -> Trace`. If a
model's folder may hold the format, the module also has the `SUFFIXES` of such files.
"""

FORMATS = (
    "trace_file",
    "safetensors_file",
    "gguf_file",
    "onnx_file",
    "torch_snapshot",
    "rmm_log",
    "torch_profiler",
    "table",
)
"""The first reader to recognise a file reads it, so those with the surest signs come first."""
