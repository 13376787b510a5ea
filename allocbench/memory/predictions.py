"""What each modelled allocator would have held over the calls that a trace records."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from allocbench.frameworks import table
from allocbench.frameworks.base import Framework
from allocbench.memory import models
from allocbench.memory.models import Calls, Cap, Prediction
from allocbench.traces.splicing import alone
from allocbench.traces.tables import UNKNOWN, met_own_cap, most_taken_for
from allocbench.traces.trace import Trace

ALWAYS = ("torch", "torch:expandable=true", "best-fit")


def ran_on(trace: Trace) -> str | None:
    """The allocator that the program ran on. A profiler's trace doesn't tell its settings."""
    return trace.allocator or ("torch" if trace.format == "torch-profiler" else None)


def framework_of(trace: Trace) -> Framework | None:
    """The framework that the program used, where the file tells."""
    if trace.format == "rmm-log":
        return table.named("rmm")
    name = (ran_on(trace) or "").partition(":")[0]
    owner = {"torch": "torch", "cupy-pool": "cupy", "cuda-malloc": "cuda"}.get(name)
    return table.named(owner) if owner else None


def has_history(trace: Trace) -> bool:
    """False for a snapshot that shows only its last moment."""
    return trace.segments is None or bool(trace.segments["first"].min() < len(trace.events))


def settings_of(trace: Trace) -> list[str]:
    """The modelled settings of the allocator that the program ran on."""
    name = (ran_on(trace) or "").partition(":")[0]
    offers = table.candidates(framework_of(trace))
    return [each for each in offers if each.partition(":")[0] == name and models.modelled(each)]


def loosest_cap(failure: np.void) -> Cap:
    """The most that a process can have been allowed, given that this request failed."""
    if failure["reserved"] == UNKNOWN:
        return models.NO_CAP
    room = most_taken_for(int(failure["size"])) - 1
    if failure["device_free"] != UNKNOWN:
        room = min(room, int(failure["device_free"]))
    return Cap(int(failure["reserved"]) + room, met_own_cap(failure))


class Predictions:
    """For the busiest device, and for the calls that succeeded.

    If a request failed, the program had a limit. The allocator that it ran on then empties its
    cache where it did, and the others when they reach the most that the limit can have been.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = alone(trace, trace.busiest_device)
        self.ran_on = ran_on(trace) if models.modelled(ran_on(trace)) else None

    @cached_property
    def own(self) -> Prediction | None:
        """Of the allocator that the program ran on."""
        return models.predict(Calls(self.trace, retries=True), self.ran_on) if self.ran_on else None

    @cached_property
    def all(self) -> dict[str, Prediction]:
        specs = dict.fromkeys([*ALWAYS, *settings_of(self.trace), *filter(None, [self.ran_on])])
        calls, cap = Calls(self.trace), self._cap()

        def predict(spec: str) -> Prediction:
            return (
                self.own if self.own and spec == self.ran_on else models.predict(calls, spec, cap)
            )

        with ThreadPoolExecutor(len(ALWAYS)) as pool:
            return dict(zip(specs, pool.map(predict, specs), strict=True))

    @property
    def error(self) -> float | None:
        """By what share the model's peak is over the one that the file recorded."""
        recorded = self.trace.reserved_bytes
        if not (recorded and self.own and has_history(self.trace)):
            return None
        return self.own.peak_bytes / recorded - 1

    def _cap(self) -> Cap:
        failures = () if self.trace.failures is None else self.trace.failures
        cap = min(map(loosest_cap, failures), default=models.NO_CAP)
        return cap._replace(nbytes=max(cap.nbytes, self.trace.reserved_bytes or 0))
