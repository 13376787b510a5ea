"""What an answer says of the user's file, wherever its figures came from."""

from allocators import Spec
from allocators.sizes import format_size
from allocbench.advice.question import Question
from allocbench.memory import failures, remarks


def of(question: Question, choice: str) -> list[str]:
    traces, notes = question.workload.traces, []
    if choice == question.ran_on:
        notes.append(f"The program already runs on {choice}.")
    if question.workload.is_trace:
        (trace,) = traces
        notes += _failure(question) + remarks.climb(trace) + remarks.doubts(trace)
        empties = trace.trims is not None and not trace.trims["retry"].all()
        if (
            empties
            and question.ran_on
            and Spec.parse(choice).name != Spec.parse(question.ran_on).name
        ):
            notes.append(
                f"The program's calls that empty its cache must be made to reach {choice}."
            )
    else:
        notes.append(
            "The way in which weights are copied from a mapped file can matter more than the "
            "allocator: `allocbench run -s hot_load:weights=all` weighs the two."
        )
    notes += [f"In the file: {warning}." for trace in traces for warning in trace.warnings]
    if not question.framework:
        notes.append("Pass --framework to rank only what your service can deploy.")
    return notes


def _failure(question: Question) -> list[str]:
    workload = question.workload
    notes = []
    if need := workload.unserved_bytes:
        notes.append(
            f"With a request that failed, the program needs {format_size(need)}, which no "
            "allocator can give it on this GPU. The figures leave that request out."
        )
    if not (found := failures.outline(workload.traces[0])):
        return notes
    worst = max(found, key=lambda each: each.needed_bytes)
    text = (
        f"A request for {format_size(worst.requested_bytes)} failed with "
        f"{format_size(worst.live_bytes)} live. The figures count it, so the program needs at "
        f"least {format_size(workload.traces[0].needed_bytes)}"
    )
    if worst.went_on:
        notes.append(f"{text}, unless it can do without that request: it went on afterwards.")
    else:
        notes.append(f"{text}. The file ends there, and what would have come next may need more.")
    if question.doomed and (limit := question.memory_limit_bytes):
        room = format_size(limit)
        notes.append(
            f"The limit is the {room} that the process is known to have been able to hold."
        )
    elif worst.cause is failures.Cause.TOO_LARGE:
        room = format_size(worst.could_hold_bytes)
        notes.append(f"It could hold only {room}, in which no allocator will help.")
    return notes
