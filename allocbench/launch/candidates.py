"""The candidates for a program: itself as it is, allocators, and settings of the user's own."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from allocbench.errors import Refusal
from allocbench.frameworks.base import Framework
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.launch import front_library, programs
from allocbench.launch.deployment import PLAIN, Deployment, deployment
from allocbench.launch.program import Program, ending
from allocbench.launch.sampling import Outcome
from allocbench.store.run import Status

DEFAULT = Deployment("default", PLAIN, {})
NO_GPU = "it took no GPU memory, so it may have fallen back to the CPU"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)


def tried(text: str) -> Deployment:
    """Reads `--try 'NAME: VAR=VALUE ...'`, whose values are quoted as in a shell."""
    name, _, settings = (part.strip() for part in text.partition(":"))
    try:
        found = [_ASSIGNMENT.fullmatch(word) for word in shlex.split(settings)]
    except ValueError as error:
        raise Refusal(f"--try {name}: {str(error).lower()}") from None
    if not (found and all(found) and name.isprintable() and name and "=" not in name):
        raise Refusal(f"--try {text!r} must be 'NAME: VAR=VALUE ...', as in 'mine: MODE=async'")
    return Deployment(name, PLAIN, {each[1]: each[2] for each in found if each}, is_users=True)


def named(
    specs: Iterable[str], tries: Iterable[str], framework: Framework | None
) -> list[Deployment]:
    """A spec that the program's framework has sets that framework's option."""
    found = [
        deployment(spec, framework.name if framework and framework.recipe(spec) else None)
        for spec in dict.fromkeys(each.strip() for each in specs)
    ]
    found += map(tried, tries)
    names = [each.allocator for each in (DEFAULT, *found)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Refusal(f"two candidates are called {twice[0]!r}; rename the one in --try")
    return found


def changes_nothing(candidate: Deployment) -> bool:
    is_own = candidate.allocator == candidate.framework.default and not candidate.is_plain
    is_set = all(os.environ.get(name, "") == value for name, value in candidate.variables.items())
    return is_own or is_set


def frameworks_of(first: Outcome) -> list[Framework]:
    """Lists those that the program had loaded where it allocated, and then plain CUDA."""
    paths = "\n".join(first.inside.libraries if first.inside else ())
    return [each for each in FRAMEWORKS.values() if each.library in paths]


def check_default(program: Program, outcome: Outcome) -> None:
    """Refuses a program that can't be compared with anything."""
    if outcome.status is Status.WRONG_DATA:
        raise Refusal(str(outcome.reason))
    if outcome.status is not Status.OK:
        raise Refusal(f"the program fails as it is, with no allocator changed: {outcome.reason}")
    if outcome.used_no_gpu:
        programs.check_reachable(program.command[0])
        raise Refusal(
            "the program uses no GPU: none of its processes took any GPU memory before it ended"
        )


def other_unit(outcome: Outcome, first: Outcome) -> str | None:
    """Says if a metric's unit differs from the first run's, as that of `wrk` does with its size."""
    for name, unit in outcome.units.items():
        if unit != first.units[name]:
            return (
                f"--metric {name} has the unit {first.units[name]!r} in one run and {unit!r} in "
                r"another; print it in one, or let the group take a time's unit: ([0-9.]+ ?\w?s)"
            )
    return None


def other_output(outcome: Outcome, first: Outcome) -> str | None:
    """Quotes the first line that differs in what `--same` captures."""
    if outcome.captured == first.captured:
        return None
    lines = zip_longest(*(str(each.captured).split("\n") for each in (outcome, first)))
    ours, theirs = (ending(line or "") for line in next(x for x in lines if x[0] != x[1]))
    return f"--same captures {ours!r} in place of {theirs!r}"


def line_to_deploy(candidate: Deployment, command: Sequence[str]) -> str:
    """The shell's line for what was run. A list of paths keeps the user's own, by its name."""
    words = []
    for name, value in candidate.variables.items():
        rest = f':"${name}"' * bool(name in front_library.LISTS and os.environ.get(name))
        words.append(f"{name}={shlex.quote(value)}{rest}")
    return " ".join([*words, shlex.join(command)])
