"""What a trace holds, as plain data."""

from dataclasses import asdict, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from allocbench.memory import driver_time, failures, remarks
from allocbench.memory.predictions import Predictions
from allocbench.traces.trace import Trace


class InspectedTrace(Trace):
    """A Trace that can also say what it holds."""

    @classmethod
    def of(cls, trace: Trace) -> Self:
        return cls(**{each.name: getattr(trace, each.name) for each in fields(trace)})

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions(self)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `inspect --json` prints."""
        return describe(self)


def describe(trace: Trace) -> dict[str, Any]:
    """The result of `allocbench inspect --json`."""
    predictions = trace.predictions if isinstance(trace, InspectedTrace) else Predictions(trace)
    recorded_on = trace.devices[trace.preexisting :]
    return {
        "format": trace.format,
        "allocations": trace.allocations,
        "peak_bytes": trace.peak_bytes,
        "warnings": list(trace.warnings),
        "frees": int(trace.events["frees"].sum()),
        "preexisting_blocks": trace.preexisting,
        "preexisting_bytes": int(trace.sizes[: trace.preexisting].sum()),
        "reserved_bytes": trace.reserved_bytes,
        "streams": len(np.unique(trace.events["stream"])),
        "threads": len(np.unique(trace.events["thread"])),
        "devices": [
            {
                "device": device,
                "allocations": int((recorded_on == device).sum()),
                "peak_bytes": peak,
            }
            for device, peak in trace.peaks.items()
        ],
        "histogram": _histogram(trace),
        "driver_time": driver_time.describe(trace),
        "allocator": trace.allocator,
        "predicted_bytes": {spec: each.peak_bytes for spec, each in predictions.all.items()},
        "model_error": predictions.error,
        "doubts": [
            *remarks.misfits(predictions),
            *remarks.large_error(predictions),
            *remarks.doubts(predictions.trace),
            *remarks.doubt_of_model(predictions.trace, "best-fit"),
        ],
        "remarks": remarks.gap(predictions) + remarks.climb(trace),
        "failures": [asdict(failure) for failure in failures.explain(trace)],
    }


def _histogram(trace: Trace) -> list[dict[str, int]]:
    """A bin for each power of two from the smallest allocation to the largest."""
    sizes = trace.sizes[trace.preexisting :]
    if not len(sizes):
        return []
    powers = np.searchsorted(1 << np.arange(63), sizes, side="right") - 1
    return [
        {
            "min_bytes": 1 << power,
            "max_bytes": (2 << power) - 1,
            "allocations": int((powers == power).sum()),
            "bytes": int(sizes[powers == power].sum()),
        }
        for power in range(powers.min(), powers.max() + 1)
    ]
