"""The trace that ships with allocbench, and traces that are made from others."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from allocbench.traces.reading import read
from allocbench.traces.trace import Trace


@cache
def shipped_trace() -> Trace:
    """Six training steps of GPT-2 with varying batches, recorded under PyTorch 2.11."""
    return read(Path(__file__).with_name("gpt2_train.trace"))


def scale_factor(text: str) -> float:
    with suppress(ValueError):
        if 0 < (factor := float(text)) <= 1:
            return factor
    raise ValueError(f"{text!r} is not a number above 0 and at most 1, such as 0.25")


def scaled(trace: Trace, factor: float) -> Trace:
    """The same calls for smaller blocks, each of at least a byte."""
    if factor == 1:
        return trace
    return replace(trace, sizes=np.ceil(trace.sizes * factor).astype(np.int64), reserved_bytes=None)


def peak_on(trace: Trace, lanes: int) -> int:
    """The most requested bytes on one lane, when the trace's devices are dealt to them in turn."""
    dealt = np.unique(trace.devices, return_inverse=True)[1] % lanes
    return replace(trace, devices=dealt.astype(np.uint16)).peak_bytes


def busiest_alone(trace: Trace) -> Trace:
    kept = trace.devices == trace.busiest_device
    events = trace.events[kept[trace.events["block"]]]
    events["block"] = (np.cumsum(kept) - 1)[events["block"]]
    return replace(
        trace,
        sizes=trace.sizes[kept],
        devices=trace.devices[kept],
        events=events,
        preexisting=int(kept[: trace.preexisting].sum()),
        idle=None if trace.idle is None else trace.idle[kept],
    )
