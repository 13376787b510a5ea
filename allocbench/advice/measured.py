"""Turns the rows of a run into candidates' figures, as they would be in the user's program."""

from dataclasses import replace

from allocators import Spec
from allocbench.advice.choosing import Candidate
from allocbench.advice.question import Question
from allocbench.results import call_paths
from allocbench.results.ranking import usual_reference
from allocbench.store.run import Run, Status


def time_metric(run: Run) -> str:
    return run.suites[run.rows[0].suite].ranked_by[0]


def candidates_in(
    run: Run, question: Question, rounds: range | None = None, speed: float | None = None
) -> list[Candidate]:
    """Returns the figures of the rows that never failed, from those rounds or from all. The times
    include the framework's wrapper, and the allowance for calls through Python."""
    reference, metric, found = speed or usual_reference(run.rows), time_metric(run), []
    for row in run.rows:
        samples = [each for each in row.samples if rounds is None or each.round in rounds]
        values = replace(row, samples=samples).values() if row.status is Status.OK else {}
        if not values.keys() >= {metric, "peak_bytes"}:
            continue
        figures = {name: [each.at(reference) for each in values[name]] for name in values}
        recipe = question.framework and question.framework.recipe(row.allocator)
        wrapper = row.notes.get("calls", 0) * recipe.wrapper_seconds if recipe else 0
        times = [each + call_paths.allowance(row, run.rows) + wrapper for each in figures[metric]]
        peaks = [max(1, nbytes) for nbytes in figures["peak_bytes"]]
        others = figures.get("first_pass", []), figures.get("request_p99", [])
        releases = _releases(row.allocator, int(max(peaks)) / question.workload.device_count)
        flattered = question.workload.is_trace and releases  # a trace has no synchronisations
        found.append(Candidate(row.allocator, times, peaks, *others, flattered))
    return found


def _releases(allocator: str, peak_bytes: float) -> bool:
    """Whether it would give memory back at each synchronisation."""
    spec = Spec.parse(allocator)
    has_threshold = spec.traits.driver_pool and "release" in spec.backend.parsers
    return has_threshold and spec.settings.get("release", 0) < peak_bytes
