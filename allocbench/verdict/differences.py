"""What two runs differ in, other than their figures."""

import re
from dataclasses import dataclass

from allocbench.store.run import Run

REFERENCE = "allocbench's CPU reference"
_CUDA_LIBRARY = re.compile("cuda|rmm|cupy|torch")
_DECISIVE = ("GPU", "CPU", "GPU count")


@dataclass(frozen=True)
class Difference:
    what: str
    old: str | None
    new: str | None

    @property
    def decisive(self) -> bool:
        """Whether it could move the figures as much as a driver, and so voids the verdict."""
        return self.what in _DECISIVE or bool(_CUDA_LIBRARY.search(self.what))


def _circumstances(run: Run) -> dict[str, object]:
    facts, environment = run.facts, run.environment
    return {
        "host": facts.host,
        "GPU": facts.gpu,
        "GPU count": len(set(environment.get("devices", ()))),
        "CPU": environment.get("cpu"),
        "kernel driver": facts.kernel_driver,
        "Linux": environment.get("kernel"),
        "C library": environment.get("libc"),
        "Python": environment.get("python"),
        REFERENCE: environment.get("reference"),
        "allocbench's code": environment.get("code"),
        **environment.get("libraries", {}),
    }


def differences(old: Run, new: Run) -> list[Difference]:
    before, after = (
        {what: str(each) for what, each in _circumstances(run).items() if each is not None}
        for run in (old, new)
    )
    found = (Difference(x, before.get(x), after.get(x)) for x in _circumstances(old) | after)
    return [each for each in found if each.old != each.new and not _may_be_one_cpu(each)]


def _may_be_one_cpu(difference: Difference) -> bool:
    """Older runs call every Arm CPU "aarch64", where newer ones go on to name its cores."""
    shorter, longer = sorted(map(str, (difference.old, difference.new)), key=len)
    return shorter == "aarch64" and longer.startswith("aarch64 ")


def alike(old: Run, new: Run) -> bool:
    return not any(difference.decisive for difference in differences(old, new))
