"""GGUF models, whole or split, with their quantised types."""

import re

from allocbench.traces import folders
from allocbench.traces.building import from_tensors
from allocbench.traces.source import FETCH_AGAIN, Source, part_of_model
from allocbench.traces.trace import Trace, TraceError

FORMAT = "gguf"
TITLE = "a GGUF model"
SUFFIXES = (".gguf",)


def recognises(source: Source) -> bool:
    """Looks for the magic, and then a small version number in either byte order."""
    return bool(re.match(rb"GGUF.?\0", source.head, re.DOTALL))


def read(source: Source) -> Trace:
    sizes, parts = _tensors(source)
    if parts > 1:
        paths = folders.shards(source.path)
        if len(paths) != parts:
            raise TraceError(
                f"is one of {parts} parts; put them in one folder under their original names, "
                f"such as model-00001-of-{parts:05}.gguf"
            )
        sizes = []
        for path in paths:
            with part_of_model(path) as part:
                sizes += _tensors(part)[0]
    return from_tensors(FORMAT, sizes)


def _tensors(source: Source) -> tuple[list[int], int]:
    """The bytes of each tensor, and the number of files in the model."""
    from allocbench.traces.formats.gguf_header import HeaderReader

    try:
        reader = HeaderReader(source.content)
        split = reader.get_field("split.count")
        return [int(t.n_bytes) for t in reader.tensors], int(split.contents()) if split else 1
    except TraceError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise TraceError(
            f"is a damaged GGUF file, or one that the gguf package can't read ({error!s:.100}); "
            f"{FETCH_AGAIN}, or upgrade the package"
        ) from error
