"""Plays what a program did to its allocator's cache: emptying it, and capturing CUDA graphs."""

import ctypes
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from allocators import Allocator
from allocbench.measure.batch import BatchBuilder, Places
from allocbench.traces import Trace
from allocbench.traces.tables import TRIM

_Function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)


class _Action(IntEnum):
    TRIM = 0
    USE_POOL = 1


class CacheCalls:
    """Writes these as calls from the native loop back into Python.

    `lanes` has each event's lane, and `allocator_on` gives a lane's allocator. The recorded
    allocator's retries are left out, since each allocator makes its own when memory is short.
    """

    def __init__(
        self, trace: Trace, lanes: Places, allocator_on: Callable[[int], Allocator]
    ) -> None:
        self._allocator_on, self._lanes = allocator_on, lanes
        self._function = _Function(self._call)
        self._address = ctypes.cast(self._function, ctypes.c_void_p).value or 0
        self.error: BaseException | None = None
        """What the latest call raised, which can't pass through the loop."""
        self.before_trim: Callable[[], object] | None = None

        born = trace.lifetimes[0]
        lane_of = dict(zip(*np.unique(trace.devices, return_index=True), strict=True))
        trims = np.empty(0, TRIM) if trace.trims is None else trace.trims
        plays = (trims["retry"] == 0) & (trims["place"] < len(lanes))
        plays &= (trims["pool"] == 0) | (trace.pools is not None)
        self._trims = trims[plays & np.isin(trims["device"], [*lane_of])]
        self._trim_lanes = lanes[born[[lane_of[device] for device in self._trims["device"]]]]

        # A capture is a run of allocations from one pool, with no trim among them.
        self._firsts = self._lasts = self._pools = np.empty(0, np.intp)
        if (pools := trace.pools) is not None:
            stretches = np.searchsorted(self._trims["place"], born, "right")
            changes = (np.diff(pools) != 0) | (np.diff(stretches) != 0)
            begins, ends = (
                np.append(True, changes) & (pools > 0),
                np.append(changes, True) & (pools > 0),
            )
            self._firsts, self._lasts, self._pools = (
                born[begins],
                born[ends],
                pools[begins].astype(np.intp),
            )

    @property
    def is_empty(self) -> bool:
        return not (len(self._trims) or len(self._firsts))

    def add_before(self, calls: BatchBuilder, places: Places) -> None:
        """Adds what comes before the events at these places."""
        own = np.isin(self._trims["place"], places)
        trims = self._trims[own]
        calls.function_at(
            trims["place"], self._address, _Action.TRIM, self._trim_lanes[own], trims["pool"]
        )
        self._use_pools(calls, places, self._firsts, self._pools)

    def add_after(self, calls: BatchBuilder, places: Places) -> None:
        self._use_pools(calls, places, self._lasts, np.zeros_like(self._pools))

    def _use_pools(self, calls: BatchBuilder, places: Places, at: Places, pools: Places) -> None:
        own = np.isin(at, places)
        calls.function_at(
            at[own], self._address, _Action.USE_POOL, self._lanes[at[own]], pools[own]
        )

    def _call(self, action: int, lane: int, pool: int) -> int:
        try:
            allocator = self._allocator_on(lane)
            if action == _Action.USE_POOL:
                allocator.use_pool(pool)
                return 0
            if self.before_trim:
                self.before_trim()
            if pool:
                allocator.drop_pool(pool)
            allocator.trim()
        except BaseException as error:
            self.error = error
            return 1
        return 0
