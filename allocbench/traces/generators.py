"""Seeded workloads. They draw from RandomState, whose sequence NumPy never changes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import KiB, MiB
from allocbench.traces.trace import EVENT, Trace

ALLOCATION_CHANCE = 0.73
"""As in RMM's `random_allocations` benchmark."""


def log_uniform_sizes(seed: int, count: int, low: int, high: int) -> NDArray[np.int64]:
    """Multiples of 4 bytes, as many in each doubling from `low` to `high`."""
    exponents = np.random.RandomState(seed).uniform(np.log(low), np.log(high), count)
    return np.exp(exponents).astype(np.int64) // 4 * 4


def default_model() -> Trace:
    """3,000 tensors of about 2 GiB in all."""
    return Trace.of_model("generated", log_uniform_sizes(1, 3000, KiB, 6 * MiB))


def small_models() -> list[Trace]:
    """Two models of different shapes: 100 tensors of very mixed sizes, and 120 of similar ones."""
    shapes = [log_uniform_sizes(2, 100, KiB, 4 * MiB), log_uniform_sizes(3, 120, 64 * KiB, MiB)]
    return [Trace.of_model("generated", sizes) for sizes in shapes]


def uniform_sizes(seed: int, count: int, low: int, high: int) -> NDArray[np.int64]:
    """Any number of bytes from `low` to `high`, both included."""
    return np.random.RandomState(seed).randint(low, high + 1, count, np.int64)


def random_allocations(seed: int, sizes: NDArray[np.int64], live_bytes: int) -> Trace:
    """Allocates the sizes in turn, and frees them all.

    A call allocates with `ALLOCATION_CHANCE` if that keeps the live bytes under `live_bytes`, and
    always if nothing is live. Otherwise it frees a live block, chosen at random.
    """
    waiting: list[int] = sizes.tolist()
    draws = np.random.RandomState(seed).random_sample((2 * len(sizes), 2))
    calls: list[tuple[int, bool]] = []
    live: list[int] = []
    made = held = 0
    for chance, choice in draws.tolist():
        fits = made < len(waiting) and held + waiting[made] < live_bytes
        if not live or (fits and chance < ALLOCATION_CHANCE):
            live.append(made)
            calls.append((made, False))
            held, made = held + waiting[made], made + 1
        else:
            place = int(choice * len(live))
            live[place], live[-1] = live[-1], live[place]
            calls.append((live[-1], True))
            held -= waiting[live.pop()]
    events = np.zeros(len(calls), EVENT)
    events["block"], events["frees"] = np.transpose(calls)
    return _generated(sizes, events)


def bursts(sizes: NDArray[np.int64], length: int) -> Trace:
    """Allocates `length` blocks and frees them, over and over."""
    return _in_groups(sizes, np.arange(len(sizes)) // length)


def taking_turns(models: Sequence[Trace]) -> Trace:
    """Loads and unloads each model in turn, twice over."""
    turns = [model.sizes_at_peak() for model in models] * 2
    return _in_groups(np.concatenate(turns), np.repeat(np.arange(len(turns)), [*map(len, turns)]))


def _in_groups(sizes: NDArray[np.int64], groups: NDArray[np.int64]) -> Trace:
    """Allocates the blocks of each group, and frees them before the next."""
    events = np.zeros(2 * len(sizes), EVENT)
    events["block"] = np.tile(np.arange(len(sizes)), 2)
    events["frees"][len(sizes) :] = True
    return _generated(sizes, events[np.argsort(groups[events["block"]], kind="stable")])


def across_streams(seed: int, trace: Trace, streams: int) -> Trace:
    """Allocates each block on a random stream, and frees about half of them on another."""
    random, count = np.random.RandomState(seed), len(trace.sizes)
    homes = random.randint(0, streams, count)
    hops = random.randint(1, streams, count) * random.randint(0, 2, count)
    events = trace.events.copy()
    events["stream"] = (homes[events["block"]] + hops[events["block"]] * events["frees"]) % streams
    return replace(trace, events=events)


def on_threads(traces: Sequence[Trace]) -> Trace:
    """Gives each trace a thread and a stream of its own. The threads take turns, call by call."""
    events = np.concatenate([trace.events for trace in traces])
    threads = np.repeat(np.arange(len(traces)), [len(trace.events) for trace in traces])
    firsts = np.cumsum([0, *(len(trace.sizes) for trace in traces)])
    events["thread"] = events["stream"] = threads
    events["block"] = events["block"] + firsts[threads]
    turns = np.concatenate([np.arange(len(trace.events)) for trace in traces])
    events = events[np.argsort(turns, kind="stable")]
    allocated = events["block"][~events["frees"]]
    events["block"] = np.argsort(allocated)[events["block"]]
    return _generated(np.concatenate([trace.sizes for trace in traces])[allocated], events)


def _generated(sizes: NDArray[np.int64], events: NDArray[np.void]) -> Trace:
    return Trace("generated", sizes, np.zeros(len(sizes), np.uint16), events)
