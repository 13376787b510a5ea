"""Traces, and the files that they come from."""

from allocbench.traces.formats import read
from allocbench.traces.trace import Trace, TraceError
from allocbench.traces.trace_file import write

__all__ = ["Trace", "TraceError", "read", "write"]
