"""What `recommend` is asked, and the allocators and settings that could be the answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from allocators import Spec
from allocators.settings import UNLIMITED, unknown
from allocators.sizes import MiB, exact_size, format_size, round_up
from allocbench.advice.choosing import Candidate, Goal, trials
from allocbench.errors import Refusal
from allocbench.frameworks.snippets import Snippet, snippet, wrapper_seconds
from allocbench.results.ranking import BASELINE
from allocbench.store.run import Row
from allocbench.traces import Trace, read
from allocbench.traces.generators import default_model
from allocbench.traces.reshaping import busiest_alone, in_turn, scaled

DEFAULTS = {"torch": "torch", "cupy": "cupy-pool", "rmm": BASELINE, "cuda": BASELINE}
"""What each framework uses when it is left alone."""

NEVER_TRIED = {
    "managed": "oversubscribing managed memory can hang a GPU",
    "zero-copy": "its blocks stay on the host, where every read crosses the bus",
    "host-caching": "it is allocbench's own, with no configuration to paste",
    "vmm": "it is allocbench's own, with no configuration to paste",
}

_TORCH_SETTINGS = (
    "expandable=true",
    "max_split=128MiB",
    "max_split=512MiB",
    "roundup=4",
    "roundup=16",
    "backend=cudaMallocAsync",
)


def is_sized(allocator: str) -> bool:
    """One of its settings is a number of bytes that must suit the workload."""
    settings = Spec.parse(allocator).settings
    names = ("initial", "max", "size", "prime", "release")
    return any(0 < settings.get(name, 0) < UNLIMITED for name in names)


@dataclass(frozen=True)
class Question:
    files: tuple[Path, ...] = ()
    goal: Goal = Goal.BALANCED
    framework: str | None = None
    memory_limit_bytes: int | None = None
    rate: int = 1000
    """Requests a second beside a model's swaps, or 0 for back to back."""
    kernel_us: int = 200
    scale: float = 1

    def check(self) -> None:
        if self.framework is not None and self.framework not in DEFAULTS:
            raise unknown("framework", self.framework, DEFAULTS)
        if self.rate * self.kernel_us >= 1e6:
            raise Refusal(
                f"{self.rate:,} kernels of {self.kernel_us:,} µs fill a second; "
                "lower --rate, or give --rate 0 for requests back to back"
            )
        if self.scale != 1 and not self.is_trace:
            raise Refusal("--scale shrinks a recorded trace, and models are judged as they are")
        if self.is_trace and len(self._traces) > 1:
            raise Refusal("give one recorded trace, or any number of models")
        if self.memory_limit_bytes and self.memory_limit_bytes < self.requested_bytes:
            raise Refusal(
                f"no allocator fits in {format_size(self.memory_limit_bytes)}: {self.name} has "
                f"{format_size(self.requested_bytes)} ({self.requested_bytes:,} bytes) live at once"
            )

    def within(self, gpus: int) -> Question:
        """Devices that shared a GPU would share its limit and its pool, so with too few GPUs the
        question is about the busiest device alone."""
        whole = self.workload
        if len(whole.peaks) <= gpus:
            return self
        warning = (
            f"{len(whole.peaks)} devices are more than there are GPUs here, so the answer is for "
            f"the busiest alone, device {whole.busiest_device}"
        )
        part = replace(busiest_alone(whole), warnings=(*whole.warnings, warning))
        narrowed = replace(self)
        vars(narrowed).update(_traces=[part], is_trace=self.is_trace)  # and no second reading
        return narrowed

    @cached_property
    def _traces(self) -> list[Trace]:
        return [read(file) for file in self.files] or [default_model()]

    @cached_property
    def is_trace(self) -> bool:
        return any(trace.events["frees"].any() for trace in self._traces)

    @cached_property
    def workload(self) -> Trace:
        return in_turn(self._traces)

    @cached_property
    def requested_bytes(self) -> int:
        return scaled(self.workload, self.scale).peak_bytes

    @property
    def name(self) -> str:
        return " + ".join(file.absolute().name for file in self.files) or "the default model"

    @property
    def warnings(self) -> list[str]:
        return [warning for trace in self._traces for warning in trace.warnings]

    @property
    def is_from_torch(self) -> bool:
        return self._traces[0].format.startswith("torch")

    def may_hold_more(self, allocator: str) -> bool:
        """Its reuse of a block depends on how far the GPU has got, which a replay follows only
        for one stream, and only where the trace tells."""
        is_async = allocator.startswith("async-pool") or "backend=cudaMallocAsync" in allocator
        is_paced = self.workload.idle is not None and not self.workload.events["stream"].any()
        return is_async and self.is_trace and not is_paced

    def suite(self, limit_bytes: int | None) -> str:
        """The suite that judges the workload, with its settings."""
        if self.is_trace:  # on one thread, which every backend can do, and in the recorded order
            spec = f"replay:threads=one,scale={self.scale}"
        else:
            service = f"light,rate={self.rate}" if self.rate else "saturated"
            spec = f"hot_swap:service={service},kernel_us={self.kernel_us}"
        return f"{spec},limit_bytes={limit_bytes}" if limit_bytes else spec

    def snippets(self, allocator: str) -> list[Snippet]:
        """For the framework that was named, or for each that can deploy it."""
        frameworks = [self.framework] if self.framework else DEFAULTS
        return [found for each in frameworks if (found := snippet(each, allocator))]

    def trials(
        self, rows: Sequence[Row], metric: str, rounds: range | None = None
    ) -> list[Candidate]:
        """The rows' figures, as they would be in the user's program."""
        return [self._deployed(trial) for trial in trials(rows, metric, rounds)]

    def _deployed(self, trial: Candidate) -> Candidate:
        spec = Spec.parse(trial.allocator)
        extra = trial.calls * wrapper_seconds(self.framework, trial.allocator)
        releases = spec.name == "async-pool" and spec.settings.get("release", 0) < (
            trial.peak_bytes / len(self.workload.peaks)
        )
        return replace(
            trial,
            times=[seconds + extra for seconds in trial.times],
            flattered=self.is_trace and releases,  # a trace has no synchronisations
        )

    def candidates(self) -> list[str]:
        """Plain ones come first, and so win ties. Sizes are multiples of the requested peak."""

        def sized(pattern: str, *factors: float) -> list[str]:
            if self.scale != 1:  # they would be too small for the real program
                return []
            sizes = (round_up(int(self.requested_bytes * f), 2 * MiB) for f in factors)
            return [pattern.format(exact_size(nbytes)) for nbytes in dict.fromkeys(sizes)]

        return [
            BASELINE,
            "torch",
            *(f"torch:{setting}" for setting in _TORCH_SETTINGS),
            "cupy-pool",
            "async-pool",
            "async-pool:release=max",
            *sized("async-pool:release={}", 1.1),
            *sized("async-pool:release=max,prime={}", 1),
            "rmm-pool",
            *sized("rmm-pool:initial={}", 1.03, 1.1, 1.25, 1.5),
            "rmm-binning",
            *sized("rmm-arena:size={}", 1.1, 1.5),
            *([] if self.is_trace else ["slab"]),
        ]
