"""The answer of `recommend`, as data, as JSON and as a document."""

import math
import re
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Self

from allocators.sizes import MiB, format_size
from allocbench.advice.choosing import Candidate
from allocbench.errors import Exit
from allocbench.frameworks.base import Snippet
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.results import labels
from allocbench.results.statistics import ratio_interval
from allocbench.store.run import Status
from allocbench.text import units
from allocbench.text.document import Code, Document, Heading, Table

_RATIOS = re.compile(r"[\d.,]+× the ")
"""Starts a reason that says no more than the table does."""


class Basis(StrEnum):
    """What an answer rests on."""

    REPLAY = "replay"
    MODEL = "model"
    SUITE = "suite"


@dataclass(frozen=True)
class Option:
    """An allocator that ran the workload, or whose model did."""

    allocator: str
    seconds: float | None
    """None from a model."""
    peak_bytes: int
    first_pass_seconds: float | None
    request_p99_seconds: float | None
    processes: int
    efficient: bool
    """No other is both faster and no larger."""


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float | None
    high: float | None
    """The 95% interval, which one process can't give."""

    @classmethod
    def of(cls, above: list[float], below: list[float]) -> Self:
        value, low, high = map(float, ratio_interval(above, below))
        return cls(value, low, high) if math.isfinite(high) else cls(value, None, None)


@dataclass(frozen=True)
class Gain:
    """The default's figure over the challenger's, so that more than 1 favours the challenger."""

    challenger: str
    """The choice, unless that is the default; then the best of the others."""
    time: Ratio | None
    memory: Ratio

    @classmethod
    def of(cls, challenger: Candidate, default: Candidate) -> Self:
        time = Ratio.of(default.times, challenger.times)
        return cls(challenger.allocator, time, Ratio.of(default.peaks, challenger.peaks))


@dataclass(frozen=True)
class RuledOut:
    allocator: str
    status: str
    reason: str


@dataclass(frozen=True)
class Provenance:
    """The machine that the figures came from. A model has none."""

    host: str | None
    gpu: str | None
    driver: str | None
    run: str | None
    """The id of the stored run; None if they were measured for this answer."""
    started: str | None


@dataclass(frozen=True)
class Recommendation:
    workload: str
    suite: str | None
    metric: str | None
    """What the options' `seconds` are."""
    goal: str
    framework: str | None
    memory_limit_bytes: int | None
    source: Provenance
    choice: Option
    default: str
    default_was_measured: bool
    """If not, the choice is only the best of the others."""
    default_is_as_good: bool
    gain: Gain | None
    smallest_limit_bytes: int | None
    options: list[Option]
    """Best first."""
    ruled_out: list[RuledOut]
    snippets: list[Snippet]
    notes: list[str]
    basis: Basis
    confirm: str
    """How to confirm the choice on the program itself."""

    def to_dict(self) -> dict[str, Any]:
        """Returns what `recommend --json` prints."""
        return asdict(self)

    @property
    def exit_code(self) -> Exit:
        faults = {Status.CRASHED, Status.WRONG_DATA} & {each.status for each in self.ruled_out}
        return Exit.FAILED if faults and not self.source.run else Exit.DONE


def document(answer: Recommendation) -> Document:
    choice, source, limit = answer.choice, answer.source, answer.memory_limit_bytes
    under = f" under {answer.suite}" if answer.suite else ""
    parts: Document = [
        Heading(_headline(answer)),
        f"For {answer.workload}{under}, with the goal {answer.goal}"
        + (f", within {format_size(limit)}." if limit else "."),
        *_figures(answer),
    ]
    if not answer.default_was_measured:
        parts.append(
            f"The default, {answer.default}, may well be better than {choice.allocator}. Before "
            "you leave it, ask on a GPU host where allocbench can run it."
        )
    if answer.default_is_as_good:
        among = "any in that run" if source.run else "any" if answer.metric else "any modelled"
        parts.append(f"The default, {answer.default}, is as good as {among} for this goal.")
    if (gain := answer.gain) and not gain.time:
        times = units.digits(gain.memory.value)
        parts.append(
            f"The default, {answer.default}, holds {times}× the memory of {gain.challenger}."
        )
    elif gain and gain.time:
        parts.append(
            f"The default, {answer.default}, takes {ratio_text(gain.time)} the time and "
            f"{ratio_text(gain.memory)} the memory of {gain.challenger}."
        )
    usual = next((each for each in answer.options[1:] if each.allocator == answer.default), None)
    if usual and usual.request_p99_seconds and choice.request_p99_seconds:
        parts.append(
            f"Requests have a p99 of {_seconds(choice.request_p99_seconds)}, against "
            f"{_seconds(usual.request_p99_seconds)} with the default."
        )
    if smallest := answer.smallest_limit_bytes:
        parts.append(f"The smallest memory limit that still works is {-(-smallest // MiB)} MiB.")
    parts += answer.notes
    is_unchanged = answer.basis is Basis.MODEL and choice.allocator == answer.default
    for snippet in answer.snippets if not is_unchanged else ():
        heading = Heading(f"For {FRAMEWORKS[snippet.framework].title}")
        parts += [heading, Code(snippet.code, snippet.language), *snippet.caveats]
    heading = Heading("Time against memory" if answer.metric else "Predicted peaks")
    unlisted = [each for each in answer.ruled_out if not _RATIOS.match(each.reason)]
    parts += [heading, _trade_off(answer), *ruled_out(unlisted)]
    return [*parts, Heading("Confirm it"), answer.confirm]


def _figures(answer: Recommendation) -> list[str]:
    choice, source = answer.choice, answer.source
    peak = f"peak {format_size(choice.peak_bytes)} ({choice.peak_bytes:,} bytes)"
    if not answer.metric:
        return [f"Predicted {peak}."]
    machine = f"{source.host} ({source.gpu}, driver {source.driver})"
    return [
        f"Not measured here: from run {source.run[:8]} of {source.started!s:.10} on {machine}."
        if source.run
        else f"Measured on {machine}.",
        f"{labels.title(answer.metric).capitalize()} {_seconds(choice.seconds)}; {peak}.",
    ]


def _headline(answer: Recommendation) -> str:
    choice = answer.choice.allocator
    if not answer.default_was_measured:
        return f"No verdict: {answer.default} was not measured, and {choice} is best of the rest"
    return f"Keep {choice}" if choice == answer.default else f"Use {choice}"


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else units.figure(seconds, "seconds")


def ratio_text(ratio: Ratio) -> str:
    text = f"{units.digits(ratio.value)}×"
    if ratio.low is None or ratio.high is None:
        return f"{text} (no interval from one process)"
    span = units.interval(ratio.value, ratio.low, ratio.high, "ratio")
    return text if ratio.low == ratio.high else f"{text} (95% interval {span})"


def _trade_off(answer: Recommendation) -> Table:
    def line(option: Option) -> list[str]:
        marks = {
            "choice": option.allocator == answer.choice.allocator,
            "default": option.allocator == answer.default,
            "best time for its memory": option.efficient and option.seconds is not None,
        }
        return [
            option.allocator,
            _seconds(option.seconds),
            format_size(option.peak_bytes),
            _seconds(option.first_pass_seconds),
            _seconds(option.request_p99_seconds),
            str(option.processes or ""),
            ", ".join(mark for mark, applies in marks.items() if applies),
        ]

    headings = ["allocator", labels.title(answer.metric or ""), "peak", "first pass", "request p99"]
    columns = zip([*headings, "processes", "notes"], *map(line, answer.options), strict=True)
    used, *lines = map(list, zip(*(column for column in columns if any(column[1:])), strict=True))
    return Table(used, lines, tuple(range(1, len(used) - 1)))


def ruled_out(excluded: list[RuledOut]) -> Document:
    groups: dict[str, list[str]] = {}
    for each in excluded:
        groups.setdefault(each.reason, []).append(each.allocator)
    lines = [f"{', '.join(allocators)}: {reason}" for reason, allocators in groups.items()]
    return [Heading("Ruled out"), *lines] if lines else []
