"""The files that `recommend` is asked about: one recorded trace, or any number of models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from allocbench.errors import Refusal
from allocbench.traces import Trace, read
from allocbench.traces.generators import default_model
from allocbench.traces.reshaping import busiest_alone


@dataclass(frozen=True)
class Workload:
    files: tuple[Path, ...]
    traces: tuple[Trace, ...]
    is_trace: bool
    """It records a program's calls. Otherwise it is models, which take turns."""
    unserved_bytes: int = 0
    """What it needs with the failed requests that were taken out of it, if any were."""

    @classmethod
    def read(cls, files: Sequence[Path | str] = ()) -> Self:
        traces = tuple(map(read, files)) or (default_model(),)
        is_trace = any(t.events["frees"].any() or t.failures is not None for t in traces)
        if is_trace and len(traces) > 1:
            raise Refusal("give one recorded trace, or any number of models")
        return cls(tuple(map(Path, files)), traces, is_trace)

    @property
    def name(self) -> str:
        return " + ".join(file.absolute().name for file in self.files) or "the default model"

    @property
    def device_count(self) -> int:
        return len(self.traces[0].peaks) if len(self.traces) == 1 else 1

    def within(self, gpus: int) -> Self:
        """Keeps only the busiest device if there are too few GPUs. Devices that shared a GPU would
        share its limit and its pool."""
        if self.device_count <= gpus:
            return self
        (whole,) = self.traces
        warning = (
            f"{self.device_count} devices are more than there are GPUs here, so the answer is for "
            f"the busiest alone, device {whole.busiest_device}"
        )
        part = replace(busiest_alone(whole), warnings=(*whole.warnings, warning))
        return replace(self, traces=(part,))

    def on_a_gpu_of(self, free_bytes: int) -> Self:
        """Takes out the failed requests that would fail there under any allocator."""
        whole = self.traces[0]
        if whole.failures is None or whole.needed_bytes <= free_bytes:
            return self
        kept = whole.failures[whole.live_at_failures + whole.failures["size"] <= free_bytes]
        part = replace(whole, failures=kept if len(kept) else None)
        return replace(self, traces=(part,), unserved_bytes=whole.needed_bytes)
