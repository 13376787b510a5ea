"""Finds the blocks that belong to CUDA graphs, by the segments that they lie in."""

from dataclasses import replace

import numpy as np

from allocbench.traces import limits
from allocbench.traces.layout import Layout
from allocbench.traces.tables import NEVER, TRIM
from allocbench.traces.trace import Trace

_MOST_CAPTURES = 200
"""Each that is looked at takes a pass over all blocks."""


def with_pools(trace: Trace, may_guess: bool) -> Trace:
    """Gives each block the pool of its segment, and notes where a graph's pool was given back.

    Before PyTorch 2.14, only the segments that last to the end name their pool. With `may_guess`,
    one that stayed although it was empty when the cache was emptied is taken for a graph's too.
    """
    if trace.segments is None or trace.addresses is None:
        return trace
    segments, pools = trace.segments.copy(), np.zeros(len(trace.sizes), np.uint16)
    trims = np.empty(0, TRIM) if trace.trims is None else trace.trims
    in_doubt = (segments["last"] != NEVER) & ~np.isin(segments["stream"], trace.default_streams)
    order = np.argsort(trace.addresses, kind="stable")
    addresses, (born, freed) = trace.addresses[order], trace.lifetimes
    guessed: dict[tuple[int, ...], int] = {}
    named = int(segments["pool"].max(initial=0))
    for index in np.flatnonzero((segments["pool"] > 0) | (in_doubt & may_guess)):
        first, last, device, stream, pool, start, size = segments[index].item()
        low, high = np.searchsorted(addresses, np.array([start, start + size], np.uint64))
        inside = order[low:high]
        inside = inside[
            (trace.devices[inside] == device) & (born[inside] >= first) & (born[inside] < last)
        ]
        if not pool:
            places = trims["place"][trims["device"] == device]
            places = places[(places > first) & (places < last)]
            begun, ended = (np.searchsorted(np.sort(x[inside]), places) for x in (born, freed))
            if (begun == ended).any():
                pool = guessed.setdefault((device, stream, last), named + 1 + len(guessed))
                limits.check(pool, limits.IDS - 1, "pools")
        pools[inside] = segments["pool"][index] = pool
    gone = segments[(segments["pool"] > 0) & (segments["last"] != NEVER)]
    given_back = np.array(
        sorted({(*each, 0) for each in gone[["last", "device", "pool"]].tolist()}), TRIM
    )
    trims = np.sort(np.concatenate([trims, given_back]), order=["place", "pool"])
    return replace(
        trace,
        pools=pools if pools.any() else None,
        segments=segments,
        trims=trims if len(trims) else None,
    )


def with_unseen_trims(trace: Trace) -> Trace:
    """Adds the trims before captures that left no entry, because they found no empty segment.

    `torch.cuda.graph` always empties the cache first, and expandable segments would then have given
    back pages. Only the captures that take new segments matter to the peak.
    """
    if trace.pools is None or trace.segments is None or trace.reserved_bytes is None:
        return trace
    born, found = trace.lifetimes[0], []
    begins = np.flatnonzero(np.diff(trace.pools, prepend=0))
    grown = np.searchsorted(born, trace.segments["first"][trace.segments["pool"] > 0])
    firsts = np.unique(begins[np.searchsorted(begins, grown, "right") - 1])
    for block in firsts[(firsts >= trace.preexisting) & (trace.pools[firsts] > 0)][:_MOST_CAPTURES]:
        place, device = int(born[block]), int(trace.devices[block])
        layout = Layout.at(trace, place, device)
        if layout and layout.used_bytes[layout.segments["pool"] == 0].all():
            found.append((place, device, 0, 0))
    trims = np.array(found if trace.trims is None else [*found, *trace.trims.tolist()], TRIM)
    return replace(trace, trims=np.unique(trims) if len(trims) else None)
