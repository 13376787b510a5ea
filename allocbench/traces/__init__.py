"""Traces, and the files that they come from."""

from allocbench.traces.formats.trace_file import write
from allocbench.traces.reading import read
from allocbench.traces.trace import Trace, TraceError

__all__ = ["Trace", "TraceError", "read", "write"]
