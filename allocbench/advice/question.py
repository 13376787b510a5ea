"""What `recommend` is asked, and the allocators that could be the answer."""

from dataclasses import dataclass
from functools import cached_property

from allocators import FreeOrder, Spec
from allocators.sizes import format_size
from allocbench.advice.choosing import Goal
from allocbench.advice.workload import Workload
from allocbench.errors import Refusal
from allocbench.frameworks import table
from allocbench.frameworks.base import Framework, Snippet
from allocbench.traces.reshaping import scaled


@dataclass(frozen=True)
class Question:
    workload: Workload
    goal: Goal = Goal.BALANCED
    framework: Framework | None = None
    memory_limit_bytes: int | None = None
    rate: int = 1000
    """Requests a second beside a model's swaps, or 0 for back to back."""
    kernel_us: int = 200
    scale: float = 1

    def __post_init__(self) -> None:
        if self.rate * self.kernel_us >= 1e6:
            raise Refusal(
                f"{self.rate:,} kernels of {self.kernel_us:,} µs fill a second; "
                "lower --rate, or give --rate 0 for requests back to back"
            )
        if self.scale != 1 and not self.workload.is_trace:
            raise Refusal("--scale shrinks a recorded trace, and models are judged as they are")
        if (limit := self.memory_limit_bytes) and limit < (need := self.requested_bytes):
            raise Refusal(
                f"no allocator fits in {format_size(limit)}: {self.workload.name} has "
                f"{format_size(need)} ({need:,} bytes) live at once"
            )

    @cached_property
    def requested_bytes(self) -> int:
        return max(scaled(trace, self.scale).peak_bytes for trace in self.workload.traces)

    def snippets(self, allocator: str) -> list[Snippet]:
        """Returns the named framework's snippet, or one for each that can deploy the allocator."""
        frameworks = [self.framework] if self.framework else table.FRAMEWORKS.values()
        return [found for each in frameworks if (found := each.snippet(allocator))]

    def candidates(self) -> list[str]:
        """Lists every framework's candidates that can run the workload. A scaled trace gets no
        pool sizes, which would be too small for the real program."""
        specs = table.candidates(peak_bytes=self.requested_bytes if self.scale == 1 else None)
        unfit = FreeOrder.TOGETHER if self.workload.is_trace else None
        return [spec for spec in specs if Spec.parse(spec).traits.free_order is not unfit]
