"""The frameworks, and the allocators and settings that are tried for them."""

import re
from importlib import import_module

from allocators.settings import unknown
from allocators.sizes import MiB, exact_size, round_up
from allocbench.frameworks.base import Framework

FRAMEWORKS: dict[str, Framework] = {
    name: import_module(f"{__package__}.{name}").FRAMEWORK
    for name in ("torch", "jax", "cupy", "rmm", "cuda")
}


def named(name: str) -> Framework:
    if name not in FRAMEWORKS:
        raise unknown("framework", name, FRAMEWORKS)
    return FRAMEWORKS[name]


def candidates(framework: Framework | None = None, peak_bytes: int | None = None) -> list[str]:
    """Lists the specs that a framework, or any, can deploy. Plain ones come first, and so win ties.
    Pools are given sizes only if the requested peak is known."""

    def size(factor: re.Match[str]) -> str:
        return exact_size(round_up(int((peak_bytes or 0) * float(factor[1])), 2 * MiB))

    offers = [FRAMEWORKS["cuda"].default]
    offers += [offer for each in FRAMEWORKS.values() for offer in each.offers]
    specs = (re.sub(r"\{(.+?)\}", size, each) for each in offers if peak_bytes or "{" not in each)
    return [spec for spec in dict.fromkeys(specs) if not framework or framework.recipe(spec)]
