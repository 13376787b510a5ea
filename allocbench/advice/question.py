"""What `recommend` is asked, and the allocators that could be the answer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from allocators import FreeOrder, Spec
from allocators.sizes import format_size
from allocbench.advice.choosing import Goal
from allocbench.advice.recommendation import RuledOut
from allocbench.advice.workload import Workload
from allocbench.errors import Refusal
from allocbench.frameworks import table
from allocbench.frameworks.base import Framework, Snippet
from allocbench.memory import failures, models, predictions, remarks
from allocbench.traces.reshaping import scaled
from allocbench.traces.splicing import alone, served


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
    limit_is_own: bool = False
    """The limit is a cap that the process sets for itself."""
    doomed: tuple[str, ...] = ()
    """The settings that would not have got past the trace's failure."""
    has_builds: bool = False
    """The framework's own builds of allocators can be measured, and take the usual ones' place."""

    def __post_init__(self) -> None:
        if self.rate * self.kernel_us >= 1e6:
            raise Refusal(
                f"{self.rate:,} kernels of {self.kernel_us:,} µs fill a second; "
                "lower --rate, or give --rate 0 for requests back to back"
            )
        if self.scale != 1 and not self.workload.is_trace:
            raise Refusal("--scale shrinks a recorded trace, and models are judged as they are")
        if (limit := self.memory_limit_bytes) and limit < (need := self.requested_bytes):
            failed = any(trace.needed_bytes > trace.peak_bytes for trace in self.workload.traces)
            raise Refusal(
                f"no allocator fits in {format_size(limit)}: {self.workload.name} has "
                f"{format_size(need)} ({need:,} bytes) live at once"
                + ", with a request that failed"
                * failed
            )

    @cached_property
    def requested_bytes(self) -> int:
        """The most that is live at once, with a request that failed as if it had been served."""
        return max(scaled(trace, self.scale).needed_bytes for trace in self.workload.traces)

    @cached_property
    def ran_on(self) -> str | None:
        """The allocator that the program already uses, if it is one of those asked about."""
        allocator = self.workload.traces[0].allocator
        return allocator if allocator and self.snippets(allocator) else None

    @cached_property
    def _knows_peak(self) -> bool:
        is_cut_short = not all(each.went_on for each in failures.outline(self.workload.traces[0]))
        return self.scale == 1 and not is_cut_short

    def within_the_programs_limit(self) -> Self:
        """With no limit given, rules out the settings that would have failed as the program did, if
        another would not. The program's limit is taken too, if the whole trace can fit in it."""
        trace = self.workload.traces[0]
        if self.memory_limit_bytes or self.scale != 1 or trace.failures is None or not self.ran_on:
            return self
        worst = failures.decisive(failures.explain(trace))
        if not (worst.gets_past and (cap := worst.cap)):
            return self
        settings = dict.fromkeys([self.ran_on, *predictions.settings_of(trace)])
        asked = replace(self, doomed=tuple(s for s in settings if s not in worst.gets_past))
        whole = served(trace)
        calls = [models.Calls(alone(whole, device)) for device in whole.peaks]
        if any(all(models.predict(c, spec, cap).fits for c in calls) for spec in worst.gets_past):
            return replace(asked, memory_limit_bytes=cap.nbytes, limit_is_own=cap.is_own)
        return asked

    def objection(self, allocator: str) -> RuledOut | None:
        """Rules an allocator out by what the trace shows, before anything is measured."""
        if allocator in self.doomed:
            how = (
                "in the recording"
                if allocator == self.ran_on
                else "at the same request, by its model"
            )
            return RuledOut(allocator, "out-of-memory", f"runs out of memory {how}")
        if allocator not in (built := self.as_built(allocator), self.ran_on):
            return RuledOut(allocator, "not-deployable", f"the program would get {built} instead")
        is_for_torch = not self.framework or self.framework.name == "torch"
        hazard = is_for_torch and remarks.hazard(self.workload.traces[0], allocator)
        return RuledOut(allocator, "unsafe", hazard) if hazard else None

    def as_built(self, allocator: str) -> str:
        framework = self.framework
        return framework.as_built(allocator) if framework and self.has_builds else allocator

    def own_builds(self) -> list[str]:
        """The specs that `has_builds` is about."""
        return [*map(self.framework.as_built, self.framework.builds)] if self.framework else []

    def deployable(self) -> list[str]:
        """The candidates that have a snippet, and meet no objection."""
        return [s for s in self.candidates() if self.snippets(s) and not self.objection(s)]

    def ruled_out(self) -> list[RuledOut]:
        """The other candidates that have a snippet."""
        return [*filter(None, (self.objection(s) for s in self.candidates() if self.snippets(s)))]

    def snippets(self, allocator: str) -> list[Snippet]:
        """Returns the named framework's snippet, or one for each that can deploy the allocator."""
        frameworks = [self.framework] if self.framework else table.FRAMEWORKS.values()
        return [found for each in frameworks if (found := each.snippet(allocator))]

    def candidates(self) -> list[str]:
        """Lists every framework's candidates that can run the workload. A scaled trace gets no
        pool sizes, which would be too small for the real program; nor does one cut short by a
        failure."""
        specs = table.candidates(peak_bytes=self.requested_bytes if self._knows_peak else None)
        specs = [*map(self.as_built, specs)]
        unfit = FreeOrder.TOGETHER if self.workload.is_trace else None
        specs += [self.ran_on] if self.ran_on and self.ran_on not in specs else []
        return [spec for spec in specs if Spec.parse(spec).traits.free_order is not unfit]
