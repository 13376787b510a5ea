"""The CSV log of RMM's logging resource adaptor, alone or among a program's other output."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import MiB
from allocbench.traces import limits
from allocbench.traces.building import counted
from allocbench.traces.pairing import from_calls
from allocbench.traces.source import Source
from allocbench.traces.trace import Trace

FORMAT = "rmm-log"
TITLE = "an RMM log"

_COLUMNS = ["thread", "time", "action", "pointer", "size", "stream"]
_REQUIRED = {"action", "pointer", "size"}
_PER_THREAD_STREAM = 2
_CHUNK_CHARS = 4 * MiB


def recognises(source: Source) -> bool:
    head = _plain(source.head_text, _delimiter(source))
    row = r"\d *, *(allocate|free|allocate failure) *, *(0x|\(nil\))"
    return bool(_header(head) or re.search(row, head))


def read(source: Source) -> Trace:
    calls, warnings = read_calls(source)
    return from_calls(FORMAT, calls, warnings=warnings)


def read_calls(source: Source) -> tuple[NDArray[np.void], tuple[str, ...]]:
    from allocbench.traces.formats.rmm_rows import RowParser

    delimiter = _delimiter(source)
    parser = RowParser(_header(_plain(source.head_text, delimiter)) or _COLUMNS)
    calls = np.concatenate([parser.calls(_plain(text, delimiter)) for text in _chunks(source)])
    # The per-thread default stream has one handle, but is a different stream in each thread.
    per_thread = calls["stream"] == _PER_THREAD_STREAM
    calls["stream"][per_thread] = ~calls["thread"][per_thread]
    calls["device"], others = _device_files(source.path)
    parser.dropped["logs of other devices beside this one, not read"] = others
    return calls, counted(parser.dropped)


def _delimiter(source: Source) -> str:
    """Finds the commonest mark round an action. Only lines with a pointer count as rows."""
    action = re.compile(r'([,;\t|])[ "]{0,20}(?:allocate|free)[ "]{0,20}\1')
    lines = (line for line in source.head_text.lower().split("\n") if "0x" in line)
    counts = Counter(found[1] for line in lines if (found := action.search(line)))
    return max(counts, key=counts.__getitem__, default=",")


def _plain(text: str, delimiter: str) -> str:
    """Returns the text in lower case, with no quotes, and with commas only between cells."""
    text = text.lower().replace("\ufeff", "")
    if delimiter != ",":
        text = text.replace(",", "'").replace(delimiter, ",")
    if '"' in text:
        text = re.sub(r'"\d{1,3}(,\d{3}){1,6}"', lambda number: number[0].replace(",", ""), text)
        text = re.sub(r'(:\d\d),(\d+")', r"\1.\2", text).replace('"', "")
    return text


def _header(text: str) -> list[str] | None:
    for line in text.split("\n"):
        if "pointer" not in line:
            continue
        names = [name.strip() for name in line.rstrip(", ").split(",")]
        if _REQUIRED.issubset(names):
            limits.check(len(names), limits.COLUMNS, "columns")
            # Other output may precede the header on its line.
            return ["thread" if name.endswith("thread") else name for name in names]
    return None


def _chunks(source: Source) -> Iterator[str]:
    with source.text() as file:
        while text := file.read(_CHUNK_CHARS):
            rest = file.readline(limits.LINE_CHARS + 1)
            limits.check(len(rest), limits.LINE_CHARS, "characters in a line")
            yield text + rest


def _device_files(path: Path) -> tuple[int, int]:
    """The device in a name like `log.dev1.csv`, and how many logs of other devices lie by it."""
    named = re.fullmatch(r"(.*\.dev)(\d{1,4})(\..*|)", path.name)
    if not named:
        return 0, 0
    stem, device, suffix = named.groups()
    sibling = re.compile(rf"{re.escape(stem)}\d+{re.escape(suffix)}")
    return int(device), sum(bool(sibling.fullmatch(p.name)) for p in path.parent.iterdir()) - 1
