"""The one import that a suite needs: `import allocbench.suite as ab`. See docs/extending.md."""

from allocators import Allocator, FreeOrder, Memory, OutOfMemory, Traits, Unsupported, cuda
from allocators.registry import BUILT_IN
from allocators.settings import flag, one_of, positive_size, whole
from allocators.sizes import GiB, KiB, MiB, format_size, round_up
from allocbench.host.links import host_link
from allocbench.measure.bench import Bench, Setup
from allocbench.measure.lane import PAGE_BYTES
from allocbench.measure.meter import Meter
from allocbench.measure.sequence import OpSequence, run_together
from allocbench.measure.suite import (
    BYTES,
    CONTEXT_SECONDS,
    CPP_POOLS,
    HEADLINE_SECONDS,
    MAIN_STRATEGIES,
    MEMORY_METRICS,
    SECONDS,
    Case,
    Chart,
    Footprint,
    Suite,
)
from allocbench.measure.timing import GPU_BOUND, SYSTEM, USER_SPACE, Figures, repeats, warm_exponent
from allocbench.measure.verify import WORD, Spans, WrongData, check_disjoint, new_seed
from allocbench.runner.tracking import tracked
from allocbench.store.run import NO_PEER_ACCESS, SAME_DEVICE, Metric, Role
from allocbench.traces import Trace, generators, reshaping
from allocbench.workloads import backlog, halo, loaders, pipeline, routes, serving, transfers
from allocbench.workloads.ballast import limit_memory
from allocbench.workloads.cheap_calls import CheapCalls
from allocbench.workloads.growth.steps import GrowthSteps
from allocbench.workloads.growth.strategies import STRATEGIES as GROWTH_STRATEGIES
from allocbench.workloads.playback import Playback
from allocbench.workloads.routes import PeerCopy, Route
from allocbench.workloads.serving import Served, Service, Swaps
from allocbench.workloads.weights import ModelLoader, Staging, copy_exponent, slab_bytes

__all__ = [  # noqa: RUF022
    # Declaring a suite
    "Suite", "Case", "Setup", "Footprint", "Chart", "tracked", "BUILT_IN", "MAIN_STRATEGIES",
    "CPP_POOLS",
    "Metric", "Role", "HEADLINE_SECONDS", "SECONDS", "CONTEXT_SECONDS", "BYTES", "MEMORY_METRICS",
    "flag", "one_of", "positive_size", "whole", "KiB", "MiB", "GiB", "format_size", "round_up",
    # The allocator and the host
    "Allocator", "Traits", "Memory", "FreeOrder", "Unsupported", "OutOfMemory", "cuda",
    "PAGE_BYTES", "NO_PEER_ACCESS", "SAME_DEVICE", "host_link",
    # Measuring, and checking the data
    "Bench", "OpSequence", "run_together", "Figures", "Meter", "limit_memory", "repeats",
    "USER_SPACE", "SYSTEM", "GPU_BOUND", "warm_exponent",
    "Spans", "WORD", "WrongData", "check_disjoint", "new_seed",
    # Workloads
    "Trace", "generators", "reshaping", "Playback", "backlog", "GrowthSteps", "GROWTH_STRATEGIES",
    "halo", "pipeline", "routes", "serving", "transfers", "PeerCopy", "Route", "loaders",
    "ModelLoader", "Staging", "copy_exponent", "slab_bytes", "Service", "Served", "Swaps",
    "CheapCalls",
]  # fmt: skip
