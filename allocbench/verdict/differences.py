"""What two runs differ in, other than their figures."""

import re
from dataclasses import dataclass

from allocbench.store.run import Run

REFERENCE, KERNEL_DRIVER, CARD = "allocbench's CPU reference", "kernel driver", "GPU UUID"
_LIBRARY = re.compile("cuda|rmm|cupy|torch|^plugin")
_HARDWARE = ("GPU", "CPU", "GPU count")


@dataclass(frozen=True)
class Difference:
    what: str
    old: str | None
    new: str | None

    @property
    def is_hardware(self) -> bool:
        return self.what in _HARDWARE

    @property
    def is_library(self) -> bool:
        """Whether it is a CUDA library's version, or a plugin's hash."""
        return bool(_LIBRARY.search(self.what))

    @property
    def decisive(self) -> bool:
        """Whether it could move the figures as much as a driver."""
        return self.is_hardware or self.is_library

    def __str__(self) -> str:
        return f"{self.what} {self.old or 'none'} → {self.new or 'none'}"


def cards(run: Run) -> str | None:
    """Names a run's GPUs by their UUIDs, which older runs lack."""
    return (
        ", ".join(
            sorted(filter(None, (gpu.get("uuid") for gpu in run.environment.get("gpus", ()))))
        )
        or None
    )


def _circumstances(run: Run) -> dict[str, object]:
    facts, environment = run.facts, run.environment
    return {
        "host": facts.host,
        "GPU": facts.gpu,
        "GPU count": len(set(environment.get("devices", ()))),
        "CPU": environment.get("cpu"),
        KERNEL_DRIVER: facts.kernel_driver,
        "Linux": environment.get("kernel"),
        "C library": environment.get("libc"),
        "Python": environment.get("python"),
        REFERENCE: environment.get("reference"),
        "allocbench's code": environment.get("code"),
        **environment.get("libraries", {}),
    }


def _where_known(run: Run) -> dict[str, str | None]:
    """What only some runs store, so that its absence is no difference."""
    return {CARD: cards(run), **run.environment.get("plugins", {})}


def differences(old: Run, new: Run) -> list[Difference]:
    before, after = (
        {what: str(each) for what, each in _circumstances(run).items() if each is not None}
        for run in (old, new)
    )
    found = [Difference(x, before.get(x), after.get(x)) for x in _circumstances(old) | after]
    now = _where_known(new)
    found += [
        Difference(x, was, now[x]) for x, was in _where_known(old).items() if was and now.get(x)
    ]
    return [each for each in found if each.old != each.new and not _may_be_one_cpu(each)]


def _may_be_one_cpu(difference: Difference) -> bool:
    """Older runs call every Arm CPU "aarch64", where newer ones go on to name its cores."""
    shorter, longer = sorted(map(str, (difference.old, difference.new)), key=len)
    return shorter == "aarch64" and longer.startswith("aarch64 ")


def alike(old: Run, new: Run) -> bool:
    return not any(difference.decisive for difference in differences(old, new))
