"""The settings that a snapshot's program already used, as a spec."""

import re
from contextlib import suppress

from allocators import Spec, SpecError
from allocators.sizes import MiB
from allocbench.text.plain import printable
from allocbench.traces.formats.snapshot_loading import Snapshot

_IN_A_SPEC = ("expandable_segments", "max_split_size_mb", "roundup_power2_divisions", "backend")


def allocator_of(snapshot: Snapshot) -> tuple[str, tuple[str, ...]]:
    """Returns the spec, and a warning of the options that it can't express."""
    given = snapshot.settings
    text = str(given.get("PYTORCH_CUDA_ALLOC_CONF") or "").replace(" ", "")
    options = dict(re.findall(r"(\w+):(\[[^\]]*\]|[^,]*)", text))
    wanted = {}
    if _is_expandable(snapshot):
        wanted["expandable_segments"] = "expandable=true"
    if type(split := given.get("max_split_size")) is int and 0 < split < 1 << 62:
        wanted["max_split_size_mb"] = f"max_split={split // MiB}MiB"
    divisions = given.get("roundup_power2_divisions")
    counts = {*map(str, divisions.values())} if isinstance(divisions, dict) else set()
    if counts - {"0", "1"}:
        wanted["roundup_power2_divisions"] = f"roundup={'/'.join(counts)}"

    others = [f"{key}:{value}" for key, value in options.items() if key not in _IN_A_SPEC]
    settings = []
    for option, setting in wanted.items():
        others.append(f"{option}:{options.get(option, '')}")
        with suppress(SpecError):  # such as divisions that differ by size
            Spec.parse(f"torch:{setting}")
            settings.append(setting)
            others.pop()
    spec = f"torch:{','.join(settings)}".rstrip(":")
    warning = (
        f"options of the allocator that predictions leave out: {len(others)}; keep "
        f"{printable(','.join(others))[:300]} beside any that you add"
    )
    return spec, (warning,) if others else ()


def _is_expandable(snapshot: Snapshot) -> bool:
    """What the allocator did counts before its settings: some platforms ignore this one."""
    if any(
        each.where("segment_map", "segment_unmap").any() for each in snapshot.histories.values()
    ):
        return True
    stated = [each["is_expandable"] for each in snapshot.segments if "is_expandable" in each]
    return any(stated) if stated else bool(snapshot.settings.get("expandable_segments"))
