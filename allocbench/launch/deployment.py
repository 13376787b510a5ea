"""The variables that put an unmodified program on an allocator, and the proof that they did."""

import base64
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from allocators import Spec, Unsupported
from allocators.settings import UNLIMITED, name_of
from allocators.sizes import exact_size
from allocbench.errors import Refusal
from allocbench.frameworks.base import Framework
from allocbench.frameworks.table import FRAMEWORKS, named
from allocbench.launch import front_library
from allocbench.launch.pools import pool_in
from allocbench.traces.driver_calls import Kind
from allocbench.traces.driver_log import DriverLog

DEFERRED = "free=deferred"
SERVED = {
    "best-fit": ("chunk", "backing"),
    "async-pool": ("release", "prime", "follow_events", "opportunistic", "internal_dependencies"),
    "host-caching": ("limit",),
    "plugin": ("path", "alloc", "free"),
}
"""The allocators in `front/backends.h`, and the settings that they take there."""
PLAIN = FRAMEWORKS["cuda"]
_SWITCHES = ("ALLOCBENCH_ALLOCATOR", "ALLOCBENCH_SETUP")
"""An image may have these from `--print-env`, for another allocator than the one asked for."""
_LOAD = "import ctypes, sys; plugin = ctypes.CDLL(sys.argv[1]); [plugin[n] for n in sys.argv[2:]]"


@dataclass(frozen=True)
class Deployment:
    allocator: str
    framework: Framework
    variables: Mapping[str, str]
    is_users: bool = False
    """Its variables are the user's own, and `allocator` is only their name."""
    plugin: str | None = None
    """The path of the library that it loads."""

    @property
    def is_served(self) -> bool:
        """Our library answers the program's calls itself."""
        return bool(self.variables.get("ALLOCBENCH_ALLOCATOR"))

    @property
    def is_plain(self) -> bool:
        """It needs nothing of allocbench in the program."""
        return not any(
            v for name, v in self.variables.items() if name.startswith(front_library.OURS)
        )

    def why_not_on(self, folder: Path) -> str | None:
        """Says what a command's logs show if the allocator was not in use."""
        logs, title = DriverLog.all_in(folder), self.framework.title
        if self.is_served:
            return None if any(log.served for log in logs) else _why_unserved(logs)
        if self.variables.get("ALLOCBENCH_SETUP"):
            if any(folder.glob("*.replaced")):
                return "the program replaced it with an allocator of its own"
            if not any(folder.glob("*.set-up")):
                return f"no Python process imported {title}, or it ran with -E, -I or -S"
        mark = self.framework.library
        using = [log for log in logs if log.allocations and mark in "\n".join(log.libraries)]
        if mark and not using:
            return f"no process with {title} took any GPU memory"
        shown = Kind[name] if (name := self.framework.shown_by(self.allocator)) else None
        if shown is not None and not any(log.allocations[shown] for log in using):
            return f"{title} took no {shown.label} memory, so the setting was ignored or changed"
        return None

    def caveat(self, folder: Path) -> str | None:
        """Says if an allocator that seems to be in use may not have got the program's requests."""
        logs = DriverLog.all_in(folder)
        users = (log for log in logs if self.framework.library in "\n".join(log.libraries))
        changed = {name for log in users for name in log.changed} & self.variables.keys()
        if names := " and ".join(sorted(changed)):
            return (
                f"the program changed or dropped {names}, so {self.allocator} may not have been on"
            )
        served = sum(log.served for log in logs)
        asked = sum(log.allocations.total() - log.allocations[Kind.PINNED] for log in logs)
        if 0 < served < asked / 2:
            return (
                f"{self.allocator} served only {served:,} of the program's {asked:,} allocations; "
                "stream-ordered, mapped and managed ones, and those in a capture, are the driver's"
            )
        if pool := pool_in(path for log in logs if log.served for path in log.libraries):
            return (
                f"the program has loaded {pool}; where that pools memory, {self.allocator} served "
                "only the pool's growth, and --framework sets the pool's own options"
            )
        return None


def _why_unserved(logs: list[DriverLog]) -> str:
    if any(log.refused for log in logs):
        return "it could not start"
    kinds = sorted({kind for log in logs for kind in log.allocations})
    taken = " and ".join(kind.label for kind in kinds)
    others = f", and took only {taken} memory, which was left to the driver" if kinds else ""
    return f"the program made no call that we serve (cudaMalloc or cudaMallocPitch){others}"


def deployment(allocator: str, framework: str | None = None) -> Deployment:
    """Raises Refusal or SpecError for an allocator that a program can't be put on."""
    chosen = _deployment(allocator.strip(), framework)
    already_on = {name: "" for name in _SWITCHES if os.environ.get(name)}
    return replace(chosen, variables={**already_on, **chosen.variables})


def _deployment(allocator: str, framework: str | None) -> Deployment:
    owner = named(framework) if framework else _owner_of(name_of(allocator))
    text, defers = _without_deferring(allocator)
    if owner is PLAIN and (defers or text != PLAIN.default):
        served = {"ALLOCBENCH_ALLOCATOR": _for_the_library(text, defers)}
        plugin = Spec.parse(text).traits.plugin
        return Deployment(allocator, owner, front_library.preload() | served, plugin=plugin)
    if defers:
        raise Refusal(f"{DEFERRED} is for {', '.join(SERVED)}, and not for {owner.title}'s options")
    if owner is PLAIN:
        return Deployment(allocator, owner, {})
    _parsed(text, owner)
    if (variables := owner.environment(text)) is not None:
        return Deployment(allocator, owner, variables)
    if not (snippet := owner.snippet(text)):
        raise Refusal(f"{owner.title} can't use {text}; it has {', '.join(owner.recipes)}")
    code = base64.urlsafe_b64encode(f"{owner.in_use or None}\n{snippet.code}".encode()).decode()
    set_up = {"PYTHONPATH": str(front_library.SITE), "ALLOCBENCH_SETUP": f"{owner.name}:{code}"}
    return Deployment(allocator, owner, set_up)


def _owner_of(name: str) -> Framework:
    owners = (
        each for each in FRAMEWORKS.values() if name in map(name_of, (each.name, *each.offers))
    )
    return PLAIN if name in SERVED else next(owners, PLAIN)


def _without_deferring(allocator: str) -> tuple[str, bool]:
    name, _, settings = allocator.partition(":")
    items = [item for item in settings.split(",") if item.strip()]
    kept = [item for item in items if item.replace(" ", "") != DEFERRED]
    if name.strip() != "plugin" and any(item.split("=")[0].strip() == "free" for item in kept):
        raise Refusal(f"`free` can only be given as {DEFERRED}; a free waits otherwise")
    return f"{name}:{','.join(kept)}".removesuffix(":"), kept != items


def _parsed(text: str, owner: Framework) -> Spec:
    try:
        return owner.parse(text)
    except Unsupported as error:
        raise Refusal(str(error)) from error


def _for_the_library(text: str, defers: bool) -> str:
    """Writes a spec with the plain values that `front/spec.h` reads."""
    spec = _parsed(text, PLAIN)
    if spec.name not in SERVED:
        raise Refusal(f"{spec.name} can't serve a program's cudaMalloc; use {', '.join(SERVED)}")
    if others := spec.settings.keys() - set(SERVED[spec.name]):
        known = ", ".join((*SERVED[spec.name], DEFERRED))
        raise Refusal(f"a program can't be given {spec.name}'s {min(others)}, only {known}")
    if spec.name == "plugin":
        _check_plugin(**spec.settings)
    settings = {"free_function" if k == "free" else k: _plain(v) for k, v in spec.settings.items()}
    if any("," in value for value in settings.values()):
        raise Refusal(f"a setting of {text} leads to a comma; move the file, or link to its folder")
    items = [f"{key}={value}" for key, value in settings.items()] + [DEFERRED] * defers
    return f"{spec.name}:{','.join(items)}".removesuffix(":")


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if value == UNLIMITED:
        return "max"
    in_units = exact_size(value) if isinstance(value, int) else ""
    return in_units if in_units.endswith(("KiB", "MiB", "GiB")) else str(value)


def _check_plugin(path: str, alloc: str = "allocate", free: str = "deallocate") -> None:
    """A plugin that needs the driver may find it only in the program, where it is loaded first."""
    command = [sys.executable, "-I", "-S", "-c", _LOAD, path, alloc, free]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    cause = done.stderr.strip().rpartition("\n")[2].partition(": ")[2] or "it crashed"
    if done.returncode and not cause.startswith("libcuda.so"):
        raise Refusal(f"the plugin can't be loaded: {cause}")
