"""Tells the formats apart by content, and hands a file to its reader."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from allocators.sizes import format_size
from allocbench.text.plain import printable
from allocbench.traces import folders, refusals
from allocbench.traces.building import from_tensors
from allocbench.traces.formats import FORMATS, safetensors_file
from allocbench.traces.source import Source, opened, part_of_model
from allocbench.traces.trace import Trace, TraceError

READERS = tuple(import_module(f"allocbench.traces.formats.{name}") for name in FORMATS)


def read(path: Path | str) -> Trace:
    """Reads a file of any supported format, or a model's folder.

    Raises TraceError, with one line that names the file, the cause and the remedy.
    """
    path = Path(path)
    try:
        if path.is_dir():
            trace = _read_folder(path)
        else:
            with opened(path) as source:
                trace = _read_source(source)
        if not len(trace.sizes) and trace.failures is not None:
            size = format_size(int(trace.failures["size"].max()))
            raise TraceError(
                f"holds no allocations, only a failed request for {size}; if nothing came before "
                "it, no allocator will help, and otherwise record from the program's start"
            )
        if not trace.allocations:
            details = "".join(f" ({warning})" for warning in trace.warnings)
            raise TraceError(f"holds no allocations{details}; give a file that records some")
    except TraceError as error:
        raise TraceError(printable(f"{path}: {error}")) from error
    except OSError as error:
        cause = error.strerror or error
        raise TraceError(printable(f"{path}: {cause}; check the path and its access")) from error
    return trace


def _read_folder(folder: Path) -> Trace:
    suffixes = [suffix for reader in READERS for suffix in getattr(reader, "SUFFIXES", ())]
    has_own = any(any(folder.glob(f"[!.]*{suffix}*")) for suffix in suffixes)
    models, others = ([], ()) if has_own else folders.triton_models(folder)
    if models:
        return _read_together(folder, models, others)
    files = folders.model_files(folder, suffixes)
    if len(files) > 1:
        trace = safetensors_file.read_shards(files)
    else:
        with part_of_model(files[0]) as source:
            if safetensors_file.is_index(source):
                trace, files = safetensors_file.read_with_paths(source)
            else:
                trace = _read_source(source)
    return replace(trace, warnings=trace.warnings + folders.left_out(folder, files, suffixes))


def _read_together(folder: Path, models: list[Path], warnings: tuple[str, ...]) -> Trace:
    """The tensors of models that are all loaded at once."""
    sizes: list[int] = []
    for path in models:
        name = printable(path.relative_to(folder))
        try:
            with opened(path) as source:
                trace = _read_source(source)
        except TraceError as error:
            raise TraceError(f"{name}: {error}") from error
        sizes += trace.sizes.tolist()
        warnings += tuple(f"in {name}, {warning}" for warning in trace.warnings)
    return from_tensors(trace.format, sizes, warnings)


def _read_source(source: Source) -> Trace:
    refusals.refuse_lookalikes(source)
    for reader in READERS:
        if reader.recognises(source):
            trace: Trace = reader.read(source)
            return trace
    raise refusals.unrecognised(source, [reader.TITLE for reader in READERS])
