"""Tells the formats apart by content, and hands a file to its reader."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from allocbench.traces import folders, refusals
from allocbench.traces.formats import (
    gguf_file,
    onnx_file,
    rmm_log,
    safetensors_file,
    safetensors_index,
    table,
    torch_profiler,
    torch_snapshot,
    trace_file,
)
from allocbench.traces.source import Source, opened, part_of_model
from allocbench.traces.trace import Trace, TraceError


class Reader(Protocol):
    def recognises(self, source: Source) -> bool: ...
    def read(self, source: Source) -> Trace: ...


# The first to recognise a file reads it, so the surest signs come first.
READERS: tuple[Reader, ...] = (
    trace_file,
    safetensors_file,
    gguf_file,
    onnx_file,
    torch_snapshot,
    safetensors_index,
    rmm_log,
    torch_profiler,
    table,
)


def read(path: Path | str) -> Trace:
    """Reads a file of any supported format, or a model's folder.

    Raises TraceError, with one line that names the file, the cause and the remedy.
    """
    path = Path(path)
    try:
        trace = _read_folder(path) if path.is_dir() else _read_file(path)
        if not trace.allocations:
            details = "".join(f" ({warning})" for warning in trace.warnings)
            raise TraceError(f"holds no allocations{details}; give a file that records some")
    except TraceError as error:
        raise TraceError(_one_line(f"{path}: {error}")) from error
    except OSError as error:
        cause = error.strerror or error
        raise TraceError(_one_line(f"{path}: {cause}; check the path and its access")) from error
    return trace


def _read_file(path: Path) -> Trace:
    with opened(path) as source:
        return _read_source(source)


def _read_folder(folder: Path) -> Trace:
    files = folders.model_files(folder)
    if len(files) > 1:
        trace = safetensors_index.read_shards(files)
    else:
        with part_of_model(files[0]) as source:
            if safetensors_index.recognises(source):
                trace, files = safetensors_index.read_with_paths(source)
            else:
                trace = _read_source(source)
    return replace(trace, warnings=trace.warnings + folders.left_out(folder, files))


def _read_source(source: Source) -> Trace:
    refusals.refuse_lookalikes(source)
    for reader in READERS:
        if reader.recognises(source):
            return reader.read(source)
    raise refusals.unrecognised(source)


def _one_line(message: str) -> str:
    """Messages quote the file, which may hold line breaks or a terminal's escape codes."""
    return "".join(char if char.isprintable() else " " for char in message)
