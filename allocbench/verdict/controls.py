"""What changed between two sides, and which times make no call to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

from allocators import Spec, Traits, Unsupported
from allocators.registry import BUILT_IN
from allocators.settings import name_of
from allocbench.errors import EXPECTED
from allocbench.store.run import Run
from allocbench.verdict.differences import CARD, KERNEL_DRIVER, Difference, differences
from allocbench.verdict.findings import Change

_CACHE_HITS = {
    "hot_load": ("warm_load", "unload"),
    "churn": ("per_call", "per_call_after_kernel", "call_p99"),
}
"""The metrics that time only a cache's hits, but for the patterns below."""
_WAITING_PATTERNS = ("streams", "bursts")
_KNOWN_SUITES = (
    *_CACHE_HITS,
    "growth",
    "halo",
    "hot_swap",
    "links",
    "overheads",
    "peer",
    "pipeline",
    "replay",
    "transfers",
)
"""The suites that call no library but their allocator's. Of any other, nothing is known."""
_ALLOCATORS_LIBRARIES = ("rmm", "cupy", "torch")


@cache
def _traits(allocator: str) -> Traits | None:
    """None for an allocator of which nothing is known: another package's, or a plugin."""
    if name_of(allocator) not in BUILT_IN:
        return None
    try:
        traits = Spec.parse(allocator).traits
    except (*EXPECTED, Unsupported):
        return None
    return None if traits.plugin else traits


def may_run(suite: str, allocator: str, library: str) -> bool:
    """Says whether a row may call a package, or the plugin of that spec."""
    if suite not in _KNOWN_SUITES or (traits := _traits(allocator)) is None:
        return True
    module = library.partition("-")[0]
    if module in _ALLOCATORS_LIBRARIES:
        return module in traits.libraries
    return name_of(library) != "plugin"


@dataclass(frozen=True)
class Changed:
    driver: bool
    libraries: tuple[Difference, ...]
    """The CUDA libraries and the plugins that differ between the sides' latest runs."""
    has_controls: bool
    """Whether those are all that differ, in any run. Where nothing that is measured calls them,
    no metric is a control: whatever moved it is what the user wants to hear of."""

    @classmethod
    def between(cls, old: Sequence[Run], new: Sequence[Run]) -> Self:
        before, after = old[-1].facts, new[-1].facts
        latest = differences(old[-1], new[-1])
        driver = before.driver != after.driver or any(d.what == KERNEL_DRIVER for d in latest)
        libraries = tuple(each for each in latest if each.is_library)
        named = {KERNEL_DRIVER, CARD, *(each.what for each in libraries)}
        every = (each for run in (*old, *new) for each in differences(run, new[-1]))
        called = any(may_run(*row.key[:2], d.what) for d in libraries for row in new[-1].rows)
        known = after.stands_for_driver and all(each.what in named for each in every)
        return cls(driver, libraries, known and (driver or called))

    def runs_a_library(self, change: Change) -> bool:
        return any(may_run(change.suite, change.allocator, each.what) for each in self.libraries)

    def is_control(self, change: Change) -> bool:
        """Says whether a time is known to make no call to what changed."""
        if not self.has_controls or self.runs_a_library(change):
            return False
        if not self.driver:
            return True
        return (
            change.metric in _CACHE_HITS.get(change.suite, ())
            and change.params.get("pattern") not in _WAITING_PATTERNS
            and (traits := _traits(change.allocator)) is not None
            and not traits.hits_call_driver
        )
