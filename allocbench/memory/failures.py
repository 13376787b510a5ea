"""Why a request failed, and which settings would have got past it."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, partial
from typing import Any, Self

import numpy as np

from allocbench.memory import models
from allocbench.memory.models import Calls, Cap
from allocbench.memory.predictions import loosest_cap, ran_on, settings_of
from allocbench.traces.layout import Layout
from allocbench.traces.splicing import alone, served, until
from allocbench.traces.tables import NEVER, UNKNOWN, met_own_cap
from allocbench.traces.trace import Trace

MOST_LAID_OUT = 100
"""Of so many failures, the latest, the largest free block is looked for."""
HOLDERS = 5


class Cause(StrEnum):
    FRAGMENTATION = "fragmentation"
    TOO_LARGE = "too-large"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Holder:
    """A line of the program, and the live blocks that it allocated."""

    code: str
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Failure:
    """One item of `failures` in `inspect --json`; docs/results.md explains the keys."""

    device: int
    requested_bytes: int
    live_bytes: int
    reserved_bytes: int | None
    largest_free_bytes: int | None
    cause: Cause
    event: int
    device_free_bytes: int | None
    limit: str | None
    could_hold_bytes: int
    went_on: bool
    asked_by: str | None
    graph_bytes: int = 0
    holders: list[Holder] = field(default_factory=list)
    gets_past: list[str] | None = None

    @classmethod
    def from_dict(cls, item: dict[str, Any]) -> Self:
        return replace(cls(**item), holders=[Holder(**each) for each in item["holders"]])

    @property
    def needed_bytes(self) -> int:
        return self.live_bytes + self.requested_bytes

    @property
    def cap(self) -> Cap | None:
        """What the process could surely hold, if the file tells what its allocator held."""
        is_known = self.reserved_bytes is not None
        return Cap(self.could_hold_bytes, self.limit == "process") if is_known else None


def outline(trace: Trace) -> list[Failure]:
    """Every failure, with only what is quick to find."""
    if trace.failures is None:
        return []
    most_held, last_allocation = cache(partial(_most_held, trace)), cache(partial(_last, trace))
    found = []
    for row, live in zip(trace.failures, trace.live_at_failures.tolist(), strict=True):
        place, device, _, site, size, reserved, free = row.item()
        limit = None if free == UNKNOWN else "process" if met_own_cap(row) else "device"
        is_exact = limit == "device" and reserved != UNKNOWN
        could_hold = reserved + free if is_exact else max(most_held(device), reserved)
        beyond = Cause.TOO_LARGE if is_exact else Cause.UNKNOWN
        failure = Failure(
            device=device,
            requested_bytes=size,
            live_bytes=live,
            reserved_bytes=None if reserved == UNKNOWN else reserved,
            largest_free_bytes=None,
            cause=Cause.FRAGMENTATION if live + size <= could_hold else beyond,
            event=place,
            device_free_bytes=None if free == UNKNOWN else free,
            limit=limit,
            could_hold_bytes=could_hold,
            went_on=last_allocation(device) >= place,
            asked_by=trace.site_names[site] if site else None,
        )
        found.append(failure)
    return found


def decisive(failures: list[Failure]) -> Failure:
    """Picks the one that needed most, of those that the program didn't get over if there is any."""
    return max(failures, key=lambda each: (not each.went_on, each.needed_bytes))


def telling(failures: list[Failure]) -> list[int]:
    """Picks those to explain in full: the first, the neediest, the decisive one, and the last."""
    if not failures:
        return []
    neediest = max(failures, key=lambda each: each.needed_bytes)
    return sorted({0, *map(failures.index, (neediest, decisive(failures))), len(failures) - 1})


def explain(trace: Trace) -> list[Failure]:
    found = outline(trace)
    in_full = telling(found)
    for at in {*in_full, *range(len(found))[-MOST_LAID_OUT:]}:
        failure = found[at]
        layout = Layout.at(trace, failure.event, failure.device)
        if layout and failure.reserved_bytes is not None:
            found[at] = replace(
                failure,
                largest_free_bytes=int(layout.largest_free_bytes.max(initial=0)),
                graph_bytes=int(layout.segments["size"][layout.segments["pool"] > 0].sum()),
            )
    for at in in_full:
        failure = found[at]
        held = holders(trace, failure.event, failure.device)
        found[at] = replace(failure, holders=held, gets_past=_gets_past(trace, at, failure))
    return found


def holders(trace: Trace, place: int, device: int) -> list[Holder]:
    """The code that holds the most live bytes at a place, if the file has frames."""
    if trace.sites is None:
        return []
    live = trace.live_blocks(place, device)
    sites = trace.sites[live]
    nbytes, blocks = np.bincount(sites, trace.sizes[live]).astype(np.int64), np.bincount(sites)
    most = [site for site in np.argsort(-nbytes, kind="stable")[:HOLDERS] if blocks[site]]
    names = ("(no frames recorded)", *trace.site_names[1:])
    return [Holder(names[s], int(nbytes[s]), int(blocks[s])) for s in most] if any(most) else []


def _gets_past(trace: Trace, index: int, failure: Failure) -> list[str] | None:
    """Plays the calls up to the request on each other setting, within what the process could hold.
    A setting must get past wherever an unstated cap lies, since that decides when it flushes."""
    cap, specs = failure.cap, [each for each in settings_of(trace) if each != ran_on(trace)]
    if cap is None or not specs or trace.failures is None or failure.cause is Cause.UNKNOWN:
        return None
    if failure.cause is Cause.TOO_LARGE:
        return []
    so_far = until(replace(trace, failures=trace.failures[index : index + 1]), failure.event)
    calls = Calls(alone(served(so_far), failure.device))
    most = max(cap.nbytes, loosest_cap(trace.failures[index]).nbytes)
    sizes = {most, cap.nbytes, (most + cap.nbytes) // 2}
    held = _most_held(trace, failure.device)

    def passes(spec: str, nbytes: int) -> bool:
        found = models.predict(calls, spec, Cap(nbytes, cap.is_own))
        return found.fits or (held > nbytes and found.last_fits and found.peak_bytes <= held)

    return [spec for spec in specs if all(passes(spec, nbytes) for nbytes in sizes)]


def _most_held(trace: Trace, device: int) -> int:
    """The most that the process is known ever to have held on a device."""
    known = [trace.peaks.get(device, 0)]
    if trace.peaks and device == trace.busiest_device:
        known.append(trace.reserved_bytes or 0)
    elif trace.segments is not None:
        own = trace.segments[trace.segments["device"] == device]
        gone = own[own["last"] != NEVER]
        order = np.argsort(np.append(gone["last"], own["first"]), kind="stable")
        known.append(int(np.append(-gone["size"], own["size"])[order].cumsum().max(initial=0)))
    return max(known)


def _last(trace: Trace, device: int) -> int:
    """The index of the device's last allocation."""
    return int(trace.lifetimes[0][trace.devices == device].max(initial=-1))
