"""What stands out in a trace, and what may put a prediction from it off."""

import numpy as np

from allocators import Spec
from allocators.settings import name_of
from allocators.sizes import MiB, format_size
from allocbench.memory.failures import holders
from allocbench.memory.predictions import Predictions, has_history, ran_on
from allocbench.text.units import count
from allocbench.traces.tables import BEFORE, NEVER
from allocbench.traces.trace import Trace

GAP_SHARE, GAP_BYTES = 0.2, 32 * MiB
"""Reserved memory is remarked on if this much of it, by both measures, is beyond the live peak."""
TRUSTED_ERROR = 0.03
_STRETCHES = 6
_CLIMB_SHARE = 0.02


def gap(predictions: Predictions) -> list[str]:
    """Remarks on an allocator that holds far more than was ever live."""
    trace, own = predictions.trace, predictions.own
    reserved, live = trace.reserved_bytes or (own.peak_bytes if own else 0), trace.peak_bytes
    if reserved - live < max(GAP_SHARE * reserved, GAP_BYTES):
        return []
    verb = "reserved" if trace.reserved_bytes else "is predicted to reserve"
    if not has_history(trace):
        return [
            f"The allocator has {format_size(reserved)} reserved, and only {format_size(live)} is "
            "live. With no history, the file can't tell fragmentation from the cache of an "
            "earlier peak."
        ]
    text = (
        f"The allocator {verb} {format_size(reserved)}, {reserved / live:.1f} times the "
        f"{format_size(live)} that was ever live. The rest is cached or fragmented"
    )
    if kept := _graph_bytes(trace, "last", NEVER):
        text += f", or kept for CUDA graphs, whose pools hold {format_size(kept)}"
    name = (predictions.ran_on or "").partition(":")[0]
    peaks = {s: p.peak_bytes for s, p in predictions.all.items() if s.partition(":")[0] == name}
    best = min(peaks, key=peaks.__getitem__, default=None)
    if best and own and peaks[best] < (1 - TRUSTED_ERROR) * own.peak_bytes:
        text += f". {best} is predicted to hold {format_size(peaks[best])}"
    return [f"{text}."]


def _graph_bytes(trace: Trace, column: str, place: int) -> int:
    """The size of the graphs' segments that were held before the recording, or after it."""
    if (segments := trace.segments) is None:
        return 0
    return int(segments["size"][(segments["pool"] > 0) & (segments[column] == place)].sum())


def misfits(predictions: Predictions) -> list[str]:
    """Names the allocators that need more than the program's limit for what did succeed."""
    over = [spec for spec, each in predictions.all.items() if not each.fits]
    return [f"Under the program's limit, {', '.join(over)} would have failed sooner."] * bool(over)


def climb(trace: Trace) -> list[str]:
    """Remarks on live bytes that rise steadily, by the least that is live in each stretch of calls.

    The first stretch is left out as a warm-up, and so are the frees at the end.
    """
    if not trace.allocations:
        return []
    device = trace.busiest_device
    is_own = (trace.devices == device)[trace.events["block"]]
    is_own[: trace.preexisting] = False
    frees, live = trace.events["frees"][is_own], trace.live_bytes(device)[is_own]
    if frees.all():
        return []
    end = len(frees) - int(frees[::-1].argmin())
    if not all(each.any() for each in np.array_split(frees[:end], _STRETCHES)):
        return []
    floors = [int(each.min()) for each in np.array_split(live[:end], _STRETCHES)[1:]]
    rises, rise = np.diff(floors), floors[-1] - floors[0]
    if rise < _CLIMB_SHARE * trace.peak_bytes or rises.min() < rises.mean() / 4:
        return []
    text = (
        f"Live bytes climb from step to step, with lows that rise from {format_size(floors[0])} to "
        f"{format_size(floors[-1])}. If that goes on, no allocator will help: a setting only puts "
        "off the failure. Look for what the program keeps, such as a list of outputs or a cache. "
        "This is a false alarm if the recording has only one forward pass."
    )
    if trace.awaited_frees:
        text += " Frees that wait for a lagging stream count too: let the CPU wait for that stream."
    most = holders(trace, int(np.flatnonzero(is_own)[end - 1]) + 1, device)
    return [text + "".join(f" Most is held by {each.code}." for each in most[:1])]


def large_error(predictions: Predictions) -> list[str]:
    if (error := predictions.error) is None or abs(error) <= TRUSTED_ERROR:
        return []
    return [
        f"The model of {predictions.ran_on} is {error:+.0%} off what the program reserved, so the "
        "other predictions may be as far off."
    ]


def doubts(trace: Trace) -> list[str]:
    """Says what the program does that neither a model nor a replay can follow."""
    found = []
    if not has_history(trace):
        found.append("With no history, the predictions are only for loading the live blocks.")
    elif trace.preexisting:
        found.append(
            "The recording began mid-run. An allocator that the program didn't run on is spared "
            "the calls before it, and may hold more than predicted."
        )
    if trace.format == "torch-snapshot" and not trace.reserved_bytes:
        found.append(
            "The file's segments are missing or don't add up. The predictions can't be checked, "
            "and may miss graphs' pools and the places where the cache was emptied."
        )
    if earlier := _graph_bytes(trace, "first", BEFORE):
        found.append(
            f"CUDA graphs that were captured before the recording hold {format_size(earlier)}. "
            "With another kind of segment, a prediction counts only their live blocks, and so is "
            "too low by up to that."
        )
    if trace.awaited_frees:
        found.append(
            f"{count(trace.awaited_frees, 'free')} waited for another stream. The peak depends on "
            "how far the CPU runs ahead of the GPU, which varies from run to run."
        )
    if trace.trims is not None and not trace.trims["retry"].all():
        found.append(
            "The program empties its cache, and the predictions do so in the same places. If it "
            "also sizes its work by the free memory, as cudnn.benchmark does, its calls may differ "
            "on another allocator or GPU."
        )
    users = np.unique(trace.events["thread"][~trace.events["frees"]])
    if len(users) > 1 and len(np.unique(trace.events["stream"])) > 1:
        found.append("Several threads allocate on several streams, in an order that may vary.")
    if trace.format == "torch-profiler":
        found.append(
            "A profiler's trace has no streams, graphs' pools or earlier cache, and its sizes are "
            "already rounded. A snapshot or `allocbench record` predicts better."
        )
    return found


def doubt_of_model(trace: Trace, allocator: str) -> list[str]:
    """Says where one allocator's model is less sure than the others."""
    texts = {"cupy-pool": "can't know which of several equal blocks the pool picks"}
    if len(np.unique(trace.events["stream"])) > len(trace.peaks):
        texts["best-fit"] = "takes all streams as one. Beside streams that lag, it holds more"
        texts["rmm-pool"] = "can't know which stream's blocks it tries first, so it may double"
    text = texts.get(name := Spec.parse(allocator).name)
    return [f"The model of {name} {text}."] if text else []


def hazard(trace: Trace, allocator: str) -> str | None:
    """Says why a PyTorch program, as it was recorded, may break on an allocator."""
    spec = Spec.parse(allocator)
    has_graphs = trace.pools is not None or _graph_bytes(trace, "last", NEVER)
    if has_graphs and not spec.traits.graph_pools:
        seen = ", and such a program has aborted under it" if spec.name == "torch" else ""
        return f"the program uses CUDA graphs, for which this has no private pools{seen}"
    if spec.name == "torch" or name_of(ran_on(trace) or "") != "torch":
        return None
    if trace.awaited_frees:
        return (
            "the program relies on Tensor.record_stream, which does nothing under a pluggable "
            "allocator, so it could get wrong data"
        )
    if trace.trims is not None and not trace.trims["retry"].all():
        return (
            "the program empties its cache, as cudnn.benchmark does; under a pluggable allocator "
            "that frees nothing, and cudnn.benchmark raises an error"
        )
    return None
