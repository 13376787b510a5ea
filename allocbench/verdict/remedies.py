"""The one command that would settle an inconclusive verdict."""

import shlex
from pathlib import Path

from allocators.settings import name_of
from allocbench.store.run import PROGRAM
from allocbench.verdict.comparison import Comparison, Verdict
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.rule import Design, Rule

_LEAST_ROUNDS, _MOST_ROUNDS = 32, 1000  # four times the standard profile's, which halves an error
_PROGRAM_FLAGS = {"command": "--program", "tries": "--try", "metrics": "--metric"}
_SHARES = {"margin": "--margin", "limit": "--limit", "system_limit": "--system-limit"}


def command(comparison: Comparison) -> str | None:
    """A word in capitals is for the user to fill in. None if no one command would do."""
    if comparison.verdict is not Verdict.INCONCLUSIVE:
        return None
    latest = comparison.new[-1]
    results = _each(
        "--results", comparison.results if comparison.results != Path("results") else None
    )
    where = ["--host", latest.host, *results]
    opened = [change for change in comparison.changes if change.finding.blocks_a_pass]
    if not all(facts.complete for facts in comparison.old + comparison.new):
        words = ["run", "--resume", *where]
    elif comparison.is_night and _needs_a_new_baseline(comparison, opened):
        words = ["accept", latest.id[:8], *results]
    elif comparison.is_night:
        words = ["nightly", *_work(comparison, []), *_rounds(comparison), *where]
        words += _each("--driver", comparison.request.get("drivers"))
    elif comparison.doubts or not _sides(comparison):
        return None
    else:
        narrow = [] if comparison.void else opened
        words = [
            "run",
            *_work(comparison, narrow),
            *_rounds(comparison),
            *_sides(comparison),
            *where,
        ]
    return shlex.join(["allocbench", *words])


def _needs_a_new_baseline(comparison: Comparison, opened: list[Change]) -> bool:
    return not comparison.new[-1].disturbed and bool(
        comparison.void
        or comparison.doubts
        or any(change.finding is Finding.UNMATCHED for change in opened)
        or not comparison.ruled_out()
    )


def _each(flag: str, values: object) -> list[str]:
    given = values if isinstance(values, list) else [values] if values else []
    return [word for value in given for word in (flag, str(value))]


def _work(comparison: Comparison, opened: list[Change]) -> list[str]:
    """The options for the rows that are open or, with none, for all that the new side measured."""
    request, latest = comparison.request, comparison.new[-1]
    suites, allocators = request.get("suites", []), request.get("allocators", [])
    rows = [change for change in opened if change.suite != "probe"]
    if rows := [] if any(change.suite == PROGRAM for change in rows) else rows:
        named = {spec: Path(name_of(spec)).stem for spec in suites}
        suites = [
            spec
            for suite in dict.fromkeys(change.suite for change in rows)
            for spec in [each for each in named if named[each] == suite] or [suite]
        ]
        if "hot_load" in suites and any("weights" in change.params for change in rows):
            suites.append("hot_load:weights=all")  # which named allocators don't get unasked
        allocators, words = list(dict.fromkeys(change.allocator for change in rows)), []
    else:
        words = ["--profile", latest.profile, *_each("--without", request.get("left_out"))]
        words += _each("--with", request.get("extra_allocators"))
        for name, given in (request.get("program") or {}).items():
            words += _each(_PROGRAM_FLAGS.get(name, f"--{name}"), given)
    words += _each("-s", suites)
    words += (
        _each("-a", allocators) if comparison.is_night or "--old" not in _sides(comparison) else []
    )
    if not rows or any("workload" in change.params for change in rows):
        words += _each("--workload", request.get("workload"))
    words += _each("--devices", ",".join(map(str, request.get("devices") or ())))
    for name, flag in _SHARES.items():
        if (share := getattr(comparison.rule, name)) != getattr(Rule(), name):
            words += [flag, f"{100 * share:g}%"]
    return words


def _rounds(comparison: Comparison) -> list[str]:
    rounds = comparison.new[-1].rounds
    if any(c.finding is Finding.UNBOUNDED for c in comparison.changes) and not comparison.void:
        rounds = min(max(_LEAST_ROUNDS, 2 * rounds), _MOST_ROUNDS)
    return ["--rounds", str(max(rounds, 8))]


def _sides(comparison: Comparison) -> list[str]:
    """The options that interleave the two sides."""
    request, changed = comparison.request, comparison.changed
    if comparison.design is Design.INTERLEAVED:
        options = {"--driver": "drivers", "--python": "pythons", "--old": "old", "--new": "new"}
        return [word for flag, name in options.items() for word in _each(flag, request.get(name))]
    if changed.driver:
        old, new = comparison.old[-1], comparison.new[-1]
        names = [f"DIR_OF_{old.driver}", "system"]
        return _each(
            "--driver", ["system", f"DIR_OF_{new.driver}"] if new.user_mode_only else names
        )
    if len(changed.libraries) == 1 and name_of(spec := changed.libraries[0].what) == "plugin":
        return ["--old", "plugin:path=OLD_BUILD", "--new", spec]
    return _each("--python", ["OLD_PYTHON", "NEW_PYTHON"]) if changed.libraries else []
