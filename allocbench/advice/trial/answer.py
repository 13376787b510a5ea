"""What a contest has shown, as data and as JSON."""

import math
from dataclasses import asdict, dataclass, replace
from statistics import geometric_mean, median
from typing import Any

from allocators.sizes import format_size
from allocbench.advice import choosing
from allocbench.advice.choosing import Candidate, Goal
from allocbench.advice.recommendation import Gain, Provenance, RuledOut
from allocbench.advice.trial.contest import FEWEST_PAIRS, Contest
from allocbench.errors import Refusal
from allocbench.frameworks.base import Framework, Snippet
from allocbench.launch.candidates import DEFAULT, line_to_deploy
from allocbench.launch.deployment import DEFERRED, PLAIN, Deployment
from allocbench.memory.driver_time import FELT_SHARE
from allocbench.results.statistics import next_value_interval
from allocbench.store.run import Status
from allocbench.text.units import count

_SERVED_CAVEAT = (
    "The line loads allocbench's library into the program and its children, so deploy that file "
    "with it. If the library serves no call, it says so when the program ends."
)
_DEFERRED_CAVEAT = (
    f"With {DEFERRED}, cudaFree no longer waits for the GPU. Code that relies on that wait can get "
    "wrong data, also in a run that this one did not cover."
)


@dataclass(frozen=True)
class Option:
    allocator: str
    seconds: float
    peak_bytes: int
    metrics: dict[str, float]
    expected: dict[str, tuple[float, float]]
    """For `seconds` and each metric, where 95% of further runs should lie, given two or more."""
    processes: int
    efficient: bool
    """No other is both better by the deciding figure and no larger."""


@dataclass(frozen=True)
class TrialAnswer:
    command: str
    framework: str
    goal: str
    metric: str
    """The figure that decides: the user's first metric, or else `seconds`."""
    higher_is_better: bool
    memory_limit_bytes: int | None
    source: Provenance
    allocation_share: float
    """Of the first run's time, what its threads spent in the driver's allocator."""
    choice: Option
    default: str
    default_is_as_good: bool
    gain: Gain | None
    options: list[Option]
    ruled_out: list[RuledOut]
    snippets: list[Snippet]
    notes: list[str]
    complete: bool
    samples_file: str

    def to_dict(self) -> dict[str, Any]:
        """Returns what `trial --json` prints."""
        return asdict(self)

    def deciding(self, option: Option) -> float:
        return option.metrics.get(self.metric, option.seconds)


def answer_from(
    contest: Contest, framework: Framework, source: Provenance, complete: bool, samples_file: str
) -> TrialAnswer:
    everyone = {each.allocator: each for each in (DEFAULT, *contest.candidates)}
    excluded = {name: why for name in everyone if (why := contest.why_ruled_out(name))}
    shown = [name for name in everyone if excluded.get(name, ("over-limit",))[0] == "over-limit"]
    figures = {name: contest.figures(name, contest.counted(name)) for name in shown}
    if not (allowed := [each for name, each in figures.items() if name not in excluded]):
        least = min(figures.values(), key=lambda each: each.peak_bytes)
        raise Refusal(
            f"no candidate fits in {format_size(contest.memory_limit_bytes or 0)}; the smallest is "
            f"{least.allocator}, with {format_size(least.peak_bytes)}"
        )
    choice, gain, as_good, notes = _choose(contest, figures[DEFAULT.allocator], allowed)
    ordered = choosing.in_order([*figures.values()], contest.goal)
    ordered.sort(key=lambda each: (each is not choice, each.allocator in excluded))
    options = [_option(contest, each, allowed) for each in ordered]
    first, metrics = contest.outcomes[DEFAULT.allocator][0], contest.program.metrics
    inside = first.inside.allocating_seconds + first.inside.freeing_seconds if first.inside else 0
    untried = any(status == "not-tried" for status, _ in excluded.values())
    return TrialAnswer(
        command=contest.program.text,
        framework=framework.name,
        goal=contest.goal.value,
        metric=metrics[0].name if metrics else "seconds",
        higher_is_better=bool(metrics) and metrics[0].higher_is_better,
        memory_limit_bytes=contest.memory_limit_bytes,
        source=source,
        allocation_share=min(
            1, inside / (first.elapsed if contest.program.load else first.seconds)
        ),
        choice=options[0],
        default=DEFAULT.allocator,
        default_is_as_good=as_good and not untried,
        gain=gain,
        options=options,
        ruled_out=[RuledOut(name, *why) for name, why in excluded.items()],
        snippets=[_snippet(contest, everyone[choice.allocator])],
        notes=notes + _remarks(contest, framework, everyone[choice.allocator]),
        complete=complete,
        samples_file=samples_file,
    )


def _choose(
    contest: Contest, default: Candidate, allowed: list[Candidate]
) -> tuple[Candidate, Gain | None, bool, list[str]]:
    """Returns the choice, the gain, whether the default is as good as any, and notes."""
    others = choosing.in_order([each for each in allowed if each is not default], contest.goal)
    if not others:
        return default, None, False, ["No other candidate has figures to compare."]
    challenger = next((each for each in others if each.allocator == contest.challenger), others[0])
    pairs = contest.pairs
    is_confirmed = challenger.allocator == contest.challenger and pairs >= FEWEST_PAIRS
    gain, name = Gain.of(challenger, default) if is_confirmed else None, challenger.allocator
    unsure = [f"{name} led the others, but too few fresh runs could set it against the default."]
    if default not in allowed:
        return (
            challenger,
            gain,
            False,
            ["The default is over the memory limit.", *unsure * (not gain)],
        )
    if not is_confirmed:
        return default, None, False, unsure
    judged = challenger
    if contest.polls_miss_a_peak and contest.goal is Goal.LATENCY:  # one run's peak settles no tie
        judged = replace(challenger, peaks=[default.peak_bytes] * len(challenger.times))
    if choosing.surely_beats(judged, default, contest.goal):
        return challenger, gain, False, []
    if choosing.is_unresolved(challenger, default, contest.goal):
        return default, gain, False, [f"{name} may be better, but {pairs} runs of each can't tell."]
    return default, gain, True, []


def _option(contest: Contest, figures: Candidate, among: list[Candidate]) -> Option:
    outcomes = contest.counted(figures.allocator)
    series = {
        each.name: [o.metrics[each.name] for o in outcomes] for each in contest.program.metrics
    }
    series["seconds"] = [each.seconds for each in outcomes]
    typical = {k: geometric_mean(v) if min(v) > 0 else median(v) for k, v in series.items()}
    intervals = {name: next_value_interval(v) for name, v in series.items() if min(v) > 0}
    return Option(
        figures.allocator,
        typical.pop("seconds"),
        figures.peak_bytes,
        typical,
        {name: (each.low, each.high) for name, each in intervals.items() if each.high < math.inf},
        len(outcomes),
        figures in among and not choosing.is_dominated(figures, among),
    )


def _snippet(contest: Contest, choice: Deployment) -> Snippet:
    own = (
        None if choice.is_served or choice.is_users else choice.framework.snippet(choice.allocator)
    )
    caveats = [_SERVED_CAVEAT] * choice.is_served + (own.caveats if own else [])
    caveats += [_DEFERRED_CAVEAT] * (DEFERRED in choice.variables.get("ALLOCBENCH_ALLOCATOR", ""))
    line = line_to_deploy(choice, contest.program.command)
    return Snippet(choice.framework.name, "shell", f"{line}\n", caveats)


def _remarks(contest: Contest, framework: Framework, choice: Deployment) -> list[str]:
    default, inside = (
        contest.outcomes[DEFAULT.allocator],
        contest.outcomes[choice.allocator][0].inside,
    )
    failed = [each for each in default if each.status is not Status.OK]
    waits = any(
        (first := contest.outcomes[each.allocator][0]).inside
        and first.inside.freeing_seconds > FELT_SHARE * first.elapsed
        for each in contest.candidates
        if each.is_served and each.allocator in contest.outcomes
    )
    is_deferring = any(DEFERRED in each.allocator for each in contest.candidates)
    remarks = {
        "The output was not checked. Name the part that must not change with --same.": (
            not contest.program.same
        ),
        "The default disagrees with itself on what --same captures, so the output was not "
        "checked.": not contest.agrees_with_itself,
        f"The default itself failed in {count(len(failed), 'run')} of {len(default)}, so a "
        f"candidate's failure may not be its fault: {failed and failed[0].reason}": failed,
        f"Frees spend time waiting for the GPU, so `-a best-fit:{DEFERRED}` might help. It is "
        "tried only when you ask, as it is wrong for a program that relies on that wait.": (
            framework is PLAIN and waits and not is_deferring
        ),
        f"Whether {choice.allocator} took effect can't be seen from outside.": choice.is_users,
        f"With {choice.allocator}, {inside and inside.caveat}.": inside and inside.caveat,
        "The peak is the rise in the fullest GPU's used memory, with the CUDA context.": any(
            each.peak_bytes for each in default
        ),
        "NVML shows no memory here, so each peak is as the driver reported it to the "
        "program.": not any(each.peak_bytes for each in default),
    }
    return [text for text, applies in remarks.items() if applies]
