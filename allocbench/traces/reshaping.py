"""The trace that ships with allocbench, and traces that are made from others."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from allocbench.traces import limits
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


def side_by_side(parts: Sequence[Trace]) -> tuple[Trace, list[dict[int, int]]]:
    """Joins the traces of allocators that know nothing of each other, such as those of ranks.

    Each keeps its own streams, threads and devices, and a device whose number is taken gets a free
    one. Also returns, for each part, the new numbers of its devices.
    """
    if len(parts) == 1:
        return parts[0], [{device: device for device in parts[0].peaks}]
    wanted = {device for part in parts for device in part.peaks}
    spare = (device for device in itertools.count() if device not in wanted)
    numbers: list[dict[int, int]] = []
    taken: set[int] = set()
    events, devices, defaults = [], [], list[int]()
    offsets = dict.fromkeys(("block", "stream", "thread"), 0)
    for part in parts:
        numbers.append({old: next(spare) if old in taken else old for old in part.peaks})
        taken |= part.peaks.keys()
        olds, news = np.array([*numbers[-1].items()]).T
        devices.append(news[np.searchsorted(olds, part.devices)].astype(np.uint16))
        defaults += [stream + offsets["stream"] for stream in part.default_streams]
        events.append(moved := part.events.copy())
        for name, offset in offsets.items():
            offsets[name] += int(moved[name].max()) + 1
            limits.check(offsets[name], limits.CALLS if name == "block" else limits.IDS, f"{name}s")
            moved[name] += offset
    earlier = np.concatenate([np.arange(len(p.events)) < p.preexisting for p in parts])
    joined = np.concatenate(events)[np.argsort(~earlier, kind="stable")]
    order = joined["block"][~joined["frees"]]
    joined["block"] = np.argsort(order)[joined["block"]]
    idle = [np.zeros(len(p.sizes), bool) if p.idle is None else p.idle for p in parts]
    whole = Trace(
        parts[0].format,
        np.concatenate([part.sizes for part in parts])[order],
        np.concatenate(devices)[order],
        joined,
        int(earlier.sum()),
        tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        max(parts, key=lambda part: part.peak_bytes).reserved_bytes,
        tuple(defaults),
        np.concatenate(idle)[order] if any(part.idle is not None for part in parts) else None,
    )
    return whole, numbers
