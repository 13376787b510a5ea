"""A recommendation from models of the allocators, for a machine that can't run them.

A model tells bytes and no time. Of time it knows only that an allocator is slow if every call waits
for the driver, or if it must flush its cache to stay within a limit.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from allocators import FreeOrder, Spec
from allocators.sizes import MiB, format_size, round_up
from allocbench.advice import trace_notes
from allocbench.advice.answering import confirmation, snippets_to_paste, why_none
from allocbench.advice.choosing import BYTES_MARGIN, Goal
from allocbench.advice.question import Question
from allocbench.advice.recommendation import (
    Basis,
    Gain,
    Option,
    Provenance,
    Ratio,
    Recommendation,
    RuledOut,
)
from allocbench.errors import Refusal
from allocbench.memory import models, remarks
from allocbench.memory.models import Calls, Cap, Prediction
from allocbench.memory.predictions import Predictions, framework_of
from allocbench.results.ranking import BASELINE
from allocbench.store.run import Status
from allocbench.text import units
from allocbench.traces.generators import taking_turns
from allocbench.traces.reshaping import scaled
from allocbench.traces.splicing import alone, served

_RUNGS = 32
_PAGE_BYTES = 2 * MiB
_NO_MODEL = "there is no model of it, so it takes a GPU to judge"
_SLOW = "every call waits for the driver"
_REPLACES = "it takes the place of PyTorch's allocator, and so of its statistics, IPC and graphs"
_FLUSHES = "it stays within the limit only by emptying its cache, which is slow"


@dataclass(frozen=True)
class _Modelled:
    allocator: str
    peak_bytes: int
    fits: bool
    drawback: str | None
    """Why it comes after those that have none, whatever its peak."""


class _Devices:
    """The workload's calls on each device, with its failed requests served."""

    def __init__(self, question: Question) -> None:
        traces = question.workload.traces
        if question.workload.is_trace:
            whole = served(scaled(traces[0], question.scale))
        else:
            whole = taking_turns(traces)
        self._calls = [Calls(alone(whole, device)) for device in whole.peaks]
        self._question = question

    def play(self, allocator: str, cap: Cap) -> list[Prediction]:
        return [models.predict(calls, allocator, cap) for calls in self._calls]

    def judge(self, allocator: str, cap: Cap) -> _Modelled:
        found, traits = self.play(allocator, cap), Spec.parse(allocator).traits
        waits = traits.calls_wait and traits.free_order is not FreeOrder.TOGETHER  # one call in all
        framework = self._question.framework
        unbounded = self.play(allocator, models.NO_CAP) if any(p.flushes for p in found) else []
        drawbacks = {
            _SLOW: self._question.goal is not Goal.MEMORY and waits,
            _REPLACES: framework and framework.name == "torch" and not traits.graph_pools,
            _FLUSHES: any(each.peak_bytes > cap.nbytes for each in unbounded),
        }
        drawback = next((text for text, applies in drawbacks.items() if applies), None)
        peak, fits = max(each.peak_bytes for each in found), all(each.fits for each in found)
        return _Modelled(allocator, peak, fits, drawback)


def from_models(question: Question, why: str = "There is no GPU here") -> Recommendation:
    """`why` says what keeps the allocators themselves from being run."""
    trace, goal, notes = question.workload.traces[0], question.goal, []
    if not question.framework and (framework := framework_of(trace)):
        question = replace(question, framework=framework)
        notes.append(f"The file is from {framework.title}; --framework asks about another.")
    default_name = question.ran_on or (
        question.framework.default if question.framework else BASELINE
    )
    limit, devices = question.memory_limit_bytes, _Devices(question)
    cap = Cap(limit, question.limit_is_own) if limit else models.NO_CAP
    specs = sorted(question.deployable(), key=lambda spec: spec != default_name)
    found = [devices.judge(spec, cap) for spec in specs if models.modelled(spec)]
    excluded = [
        *(
            RuledOut(each.allocator, Status.OUT_OF_MEMORY.value, _too_large(each))
            for each in found
            if not each.fits
        ),
        *question.ruled_out(),
        *(RuledOut(spec, "not-tried", _NO_MODEL) for spec in specs if not models.modelled(spec)),
    ]
    if not (ordered := _in_order([each for each in found if each.fits], goal, default_name)):
        raise Refusal(why_none(question, excluded))
    choice, default = ordered[0], next((e for e in ordered if e.allocator == default_name), None)
    gain = None
    if default and (others := [each for each in ordered if each is not default]):
        ratio = default.peak_bytes / others[0].peak_bytes
        gain = Gain(others[0].allocator, None, Ratio(ratio, None, None))
    elif not default:
        notes.append(f"There is no gain to state: the default, {default_name}, is ruled out.")
    least = min(each.peak_bytes for each in ordered)
    options = [
        Option(each.allocator, None, each.peak_bytes, None, None, 0, each.peak_bytes == least)
        for each in ordered
    ]
    worse = [
        RuledOut(each.allocator, "outranked", reason)
        for each in ordered[1:]
        if (reason := _shortcoming(each, choice))
    ]
    return Recommendation(
        workload=question.workload.name,
        suite=None,
        metric=None,
        goal=goal.value,
        framework=question.framework.name if question.framework else None,
        memory_limit_bytes=limit,
        source=Provenance(None, None, None, None, None),
        choice=options[0],
        default=default_name,
        default_was_measured=True,
        default_is_as_good=choice is default and goal is not Goal.LATENCY,
        gain=gain,
        smallest_limit_bytes=_smallest_limit(question, devices, choice),
        options=options,
        ruled_out=worse + excluded,
        snippets=snippets_to_paste(question, choice.allocator),
        notes=[
            *_about_models(question, choice, why),
            *notes,
            *trace_notes.of(question, choice.allocator),
        ],
        basis=Basis.MODEL,
        confirm=confirmation(question, choice.allocator),
    )


def _in_order(found: list[_Modelled], goal: Goal, default: str) -> list[_Modelled]:
    """Orders by peak, with those that have a drawback last. Ties go to the earlier. For
    latency, nothing speaks against a default that isn't known to be slow."""
    ordered = []
    for drawback in (None, _FLUSHES, _REPLACES, _SLOW):
        left = [each for each in found if each.drawback == drawback]
        while left:
            most = (1 + BYTES_MARGIN) * min(each.peak_bytes for each in left)
            keeps = default if goal is Goal.LATENCY and not drawback else None
            ordered.append(next(e for e in left if e.allocator == keeps or e.peak_bytes <= most))
            left.remove(ordered[-1])
    return ordered


def _too_large(one: _Modelled) -> str:
    return f"its model runs out of memory, and goes on to {format_size(one.peak_bytes)}"


def _shortcoming(one: _Modelled, choice: _Modelled) -> str | None:
    if one.drawback != choice.drawback:
        return one.drawback
    if (ratio := one.peak_bytes / choice.peak_bytes) <= 1 + BYTES_MARGIN:
        return None
    return f"{units.digits(ratio)}× the memory of the choice"


def _smallest_limit(question: Question, devices: _Devices, choice: _Modelled) -> int:
    """Bisects a ladder of limits up to the choice's peak. The one returned fits in the model."""
    steps = np.linspace(question.requested_bytes, choice.peak_bytes, _RUNGS)
    rungs = sorted({round_up(int(step), _PAGE_BYTES) for step in steps})[:-1]

    def fits(nbytes: int) -> bool:
        return all(each.fits for each in devices.play(choice.allocator, Cap(nbytes)))

    return [*rungs, choice.peak_bytes][bisect_left(rungs, True, key=fits)]


def _about_models(question: Question, choice: _Modelled, why: str) -> list[str]:
    trace, devices = question.workload.traces[0], question.workload.device_count
    notes = [f"{why}, so the bytes come from models of the allocators, and no time is known."]
    if question.goal is not Goal.MEMORY:
        notes.append(
            "An allocator whose every call waits for the driver comes last. It takes a GPU to "
            "tell which of the others is fastest."
        )
    if question.workload.is_trace:
        predictions = Predictions(trace)
        if (error := predictions.error) is not None:
            notes.append(
                f"The program reserved {format_size(trace.reserved_bytes or 0)} on "
                f"{predictions.ran_on}, and that model's error is {error:+.2%}."
            )
        notes += remarks.large_error(predictions) + remarks.doubt_of_model(trace, choice.allocator)
    else:
        notes.append("The bytes are for the models' tensors alone, with no requests beside them.")
    if devices > 1:
        notes.append(f"The trace has {devices} devices. Each peak is that of the fullest.")
    if question.scale != 1:
        notes.append(
            f"Every block was scaled by {question.scale:g}, so no figure is the program's."
        )
    return notes
