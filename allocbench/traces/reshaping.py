"""The trace that ships with allocbench, and traces that are made from others."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from allocbench.traces.reading import read
from allocbench.traces.trace import EVENT, Trace

_MODELS = "models in turn"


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


def in_turn(models: Sequence[Trace]) -> Trace:
    """Loads and unloads each model, so that several are one workload. `models_of` undoes it."""
    if len(models) == 1:
        return models[0]
    shapes = [model.sizes_at_peak() for model in models]
    owners = np.repeat(np.arange(len(shapes)), [len(sizes) for sizes in shapes])
    events = np.zeros(2 * len(owners), EVENT)
    events["block"] = np.tile(np.arange(len(owners)), 2)
    events["frees"][len(owners) :] = True
    events = events[np.argsort(owners[events["block"]], kind="stable")]
    return Trace(_MODELS, np.concatenate(shapes), np.zeros(len(owners), np.uint16), events)


def models_of(trace: Trace) -> list[NDArray[np.int64]]:
    """The tensors of each model. Any other trace is one model: the blocks live at its peak."""
    if trace.format != _MODELS:
        return [trace.sizes_at_peak()]
    unloaded = np.flatnonzero(trace.live_bytes(0) == 0)
    return np.split(trace.sizes, (unloaded[:-1] + 1) // 2)
