"""The Python API. Nothing here prints: messages go to the `allocbench` logger.

Bad arguments, bad input and an unusable GPU raise `Refusal`, where a command would exit 2.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from allocators.errors import SpecError
from allocators.settings import one_of, positive_size, whole
from allocbench.errors import Exit, Refusal, parsed
from allocbench.results import export, labels
from allocbench.saving import check_writable
from allocbench.store import opening
from allocbench.store.ceilings import against_the_best
from allocbench.store.files import RUN_SUFFIX, SUMMARY_SUFFIX, Unreadable
from allocbench.store.history import StoredRun
from allocbench.store.run import Run
from allocbench.text.messages import LOG

if TYPE_CHECKING:
    from allocbench.advice.recommendation import Recommendation
    from allocbench.memory.summary import InspectedTrace
    from allocbench.verdict.changes import Rule
    from allocbench.verdict.comparing import Judgement

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Results:
    """One or more stored runs, oldest first. Iterating gives each as `Results` of its own."""

    stored: Sequence[StoredRun] = field(repr=False)
    latest: Run = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The latest run, as `allocbench show --json` prints it."""
        return dict(json.loads(json.dumps(export.as_json(self.latest))))

    def records(self) -> list[dict[str, Any]]:
        """One flat record for each metric of each row of each run, for `pandas.DataFrame`."""
        return export.records(each.latest for each in self)

    def __iter__(self) -> Iterator[Results]:
        for entry in self.stored[:-1]:
            try:
                yield Results([entry], opening.load(entry))
            except Unreadable as error:
                LOG.warning(f"Skipped: {error}")
        yield Results(self.stored[-1:], self.latest)

    def __repr__(self) -> str:
        runs = len(self.stored)
        earlier = f", and {runs - 1} earlier" if runs > 1 else ""
        return f"<{type(self).__name__}: {labels.describe(self.latest.facts)}{earlier}>"


@dataclass(frozen=True, repr=False)
class Measured(Results):
    """What `run` measured: one run for each driver, environment, or of `old` and `new`."""

    verdicts: Sequence[Judgement]
    """On each further side, against the first."""
    exit_code: Exit
    """What `allocbench run` would exit with."""


@contextmanager
def _refusing() -> Iterator[None]:
    """Gives callers one error to catch."""
    try:
        yield
    except SpecError as error:
        raise Refusal(str(error)) from error


def _each(given: StrPath | Sequence[StrPath]) -> list[str]:
    return [
        os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _rule(**shares: float | None) -> tuple[Rule, list[str]]:
    """The rule with those of the shares that were given, and their names."""
    from allocbench.verdict.changes import Rule

    given = {name: share for name, share in shares.items() if share is not None}
    return Rule(**given, without=()), list(given)


def run(
    suites: StrPath | Sequence[StrPath] = (),
    allocators: str | Sequence[str] = (),
    *,
    profile: str | None = None,
    extra_allocators: str | Sequence[str] = (),
    without: str | Sequence[str] = (),
    workload: StrPath | None = None,
    devices: Sequence[int] | None = None,
    drivers: StrPath | Sequence[StrPath] = (),
    pythons: StrPath | Sequence[StrPath] = (),
    old: str | None = None,
    new: str | None = None,
    program: str | None = None,
    tries: str | Sequence[str] = (),
    metrics: str | Sequence[str] = (),
    higher: str | Sequence[str] = (),
    same: str | None = None,
    ready: str | None = None,
    load: str | None = None,
    rounds: int | None = None,
    timeout: float | None = None,
    resume: bool = False,
    host: str | None = None,
    allow_busy: bool = False,
    margin: float | None = None,
    limit: float | None = None,
    system_limit: float | None = None,
    results: StrPath = "results",
    steady_rounds: int | None = None,
) -> Measured:
    """Measures in fresh processes and stores the runs, as `allocbench run` does.

    The arguments are that command's options; `margin` and the limits are shares, such as 0.05.
    An allocator that crashes or gives wrong data raises nothing: see its status, or `exit_code`.
    """
    from allocbench.nightly import night
    from allocbench.runner.measuring import RunOptions
    from allocbench.runner.program_suite import stored_options
    from allocbench.runner.request import Request
    from allocbench.verdict.comparing import Judgement

    request = Request(
        profile=profile or ("quick" if program is None else "standard"),
        suites=_each(suites),
        allocators=_each(allocators),
        extra_allocators=_each(extra_allocators),
        workload_path=None if workload is None else os.fspath(workload),
        devices=None if devices is None else list(devices),
        drivers=_each(drivers),
        rounds=rounds,
        steady_rounds=steady_rounds,
        timeout=timeout,
        left_out=_each(without),
        pythons=_each(pythons),
        old=old,
        new=new,
        program=stored_options(
            program, _each(tries), _each(metrics), _each(higher), same, ready, load
        ),
    )
    options = RunOptions(Path(results), host or "", allow_busy, resume=resume)
    with _refusing():
        rule, named = _rule(margin=margin, limit=limit, system_limit=system_limit)
        finished, exit_code = night.run_on_demand(request, options, rule, named)
    stored = [StoredRun.of(file.path) for file in finished.files]
    verdicts = [Judgement([each], {}, is_fleet=False) for each in finished.comparisons]
    return Measured(stored, against_the_best(finished.runs[-1]), verdicts, exit_code)


def load(path: StrPath = "results", run: str | None = None) -> Results:
    """Opens a run's file, or every run in a results folder.

    `run` picks one run of the folder, as `allocbench show` does: by id, HOST or HOST@DRIVER.
    """
    if (path := Path(path)).suffix in (RUN_SUFFIX, SUMMARY_SUFFIX) and not path.is_dir():
        if run is not None:
            raise Refusal(f"{path} is one run; `run` picks a run from a results folder")
        entry = StoredRun.of(path.with_suffix(RUN_SUFFIX))
        return Results([entry], opening.load(entry))
    if path.is_file():
        raise Refusal(f"{path} is not a run's {RUN_SUFFIX} file; `read_trace` reads traces")
    history = opening.open_history(path)
    latest = opening.named_run(history, run)
    return Results(history.entries if run is None else [history.find(run)], latest)


def compare(
    old: StrPath | Results,
    new: StrPath | Results,
    *,
    hosts: str | None = None,
    require_hosts: float | None = None,
    without: str | Sequence[str] = (),
    html: StrPath | None = None,
    margin: float | None = None,
    limit: float | None = None,
    system_limit: float | None = None,
    results: StrPath = "results",
) -> Judgement:
    """Gives the verdict, as `allocbench compare` does. A FAIL raises nothing: see `verdict`.

    A side is a run's id or file, HOST, HOST@DRIVER, a driver's version for the whole fleet, or
    `Results` that hold one run. `require_hosts` is a share, such as 0.9. `html` names a file for
    the verdict as one page, and the result's `to_junit()` gives what `--junit` prints.
    """
    from allocbench.verdict.comparing import compare_stored

    rule, _ = _rule(margin=margin, limit=limit, system_limit=system_limit)
    rule = replace(rule, without=tuple(_each(without)))
    if html is not None:
        check_writable(Path(html), file=True)
    found = compare_stored(_side(old), _side(new), Path(results), hosts, rule, require_hosts)
    if html is not None:
        from allocbench.report import sign_off

        sign_off.write(Path(html), found)
    return found


def _side(side: StrPath | Results) -> str:
    if not isinstance(side, Results):
        return os.fspath(side)
    if len(side.stored) > 1:
        raise Refusal(f"a side has {len(side.stored)} runs; give one, or name them as HOST@DRIVER")
    return side.stored[0].file


def recommend(
    files: StrPath | Sequence[StrPath] = (),
    *,
    goal: str = "balanced",
    framework: str | None = None,
    memory_limit: int | str | None = None,
    rate: int = 1000,
    kernel_us: int = 200,
    scale: float | str = 1,
    rounds: int = 8,
    devices: Sequence[int] | None = None,
    driver: StrPath | None = None,
    timeout: float | None = None,
    allow_busy: bool = False,
    results: StrPath = "results",
) -> Recommendation:
    """Searches allocators for a trace or for models, as `allocbench recommend` does."""
    from allocbench.advice import recommending
    from allocbench.advice.choosing import Goal
    from allocbench.advice.question import Question
    from allocbench.advice.workload import Workload
    from allocbench.frameworks.table import candidates, named
    from allocbench.traces.reshaping import scale_factor

    with _refusing():
        limit = (
            None if memory_limit is None else parsed("memory-limit", memory_limit, positive_size)
        )
        rounds = parsed("rounds", rounds, whole(2, 1000))
        if framework is not None and not candidates(named(framework)):
            raise Refusal(f"{framework}'s allocators can't be replayed; use `allocbench trial`")
        question = Question(
            goal=Goal(parsed("goal", goal, one_of(*(each.value for each in Goal)))),
            framework=None if framework is None else named(framework),
            memory_limit_bytes=limit,
            rate=parsed("rate", rate, whole(0, 100_000)),
            kernel_us=parsed("kernel-us", kernel_us, whole(1, 10**6)),
            scale=parsed("scale", scale, scale_factor),
            workload=Workload.read(_each(files)),
        )
        where = (devices, _each(driver or ()), timeout, allow_busy, Path(results))
        return recommending.recommend(question, rounds, *where)


def read_trace(path: StrPath) -> InspectedTrace:
    """Reads a model, a trace, a snapshot, a log or a table, as `allocbench inspect` does."""
    from allocbench.memory.summary import InspectedTrace
    from allocbench.traces import read

    return InspectedTrace.of(read(Path(path)))
