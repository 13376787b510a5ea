"""The answer of `trial`, for the terminal and as a page."""

from allocators.sizes import format_size
from allocbench.advice import recommendation
from allocbench.advice.trial.answer import Option, TrialAnswer
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.text import units
from allocbench.text.document import Code, Document, Heading, Table


def document(answer: TrialAnswer) -> Document:
    choice, source, limit = answer.choice, answer.source, answer.memory_limit_bytes
    is_kept = choice.allocator == answer.default
    headline = "Keep the program as it is" if is_kept else f"Use {choice.allocator}"
    stack = "plain CUDA" if answer.framework == "cuda" else FRAMEWORKS[answer.framework].title
    parts: Document = [
        Heading(headline if answer.complete else f"Stopped early. So far: {headline}"),
        f"For `{answer.command}`, with the goal {answer.goal}"
        + (f", within {format_size(limit)}." if limit else "."),
        f"Measured on {source.host} ({source.gpu}, driver {source.driver}). The program uses "
        f"{stack}, and spent {answer.allocation_share:.1%} of its time in the driver's allocator.",
        _promise(answer),
    ]
    if answer.default_is_as_good:
        parts.append("The default is as good as any for this goal.")
    if (gain := answer.gain) and gain.time:
        time, memory = map(recommendation.ratio_text, (gain.time, gain.memory))
        what = "time" if answer.metric == "seconds" else answer.metric
        parts.append(
            f"{gain.challenger} gives {time} the {what} of the default, which takes {memory} "
            "its memory."
            if answer.higher_is_better
            else f"The default has {time} the {what} and {memory} the memory of {gain.challenger}."
        )
    parts += answer.notes
    for snippet in answer.snippets if not is_kept else ():
        parts += [Heading("To deploy"), Code(snippet.code, snippet.language), *snippet.caveats]
    parts += [Heading("Time against memory"), _trade_off(answer)]
    return [
        *parts,
        f"Each sample is in {answer.samples_file}.",
        *recommendation.ruled_out(answer.ruled_out),
    ]


def page(answer: TrialAnswer) -> str:
    from allocbench.advice import answer_page

    points = [
        answer_page.Point(each.allocator, answer.deciding(each), each.peak_bytes, each.efficient)
        for each in answer.options
    ]
    title, unit = (
        ("wall time", "seconds") if answer.metric == "seconds" else (answer.metric, "count")
    )
    chart = answer_page.trade_off(points, title, unit, answer.higher_is_better)
    return answer_page.with_chart(document(answer), chart)


def _promise(answer: TrialAnswer) -> str:
    choice, unit = answer.choice, "seconds" if answer.metric == "seconds" else "count"
    value, name = answer.deciding(choice), "a wall time" if unit == "seconds" else answer.metric
    span = choice.expected.get(answer.metric)
    usual = f" (19 runs in 20: {units.interval(value, *span, unit)})" if span else ""
    peak = format_size(choice.peak_bytes)
    return f"Expect {name} of {units.figure(value, unit)}{usual}, and a peak of {peak}."


def _trade_off(answer: TrialAnswer) -> Table:
    excluded = {each.allocator for each in answer.ruled_out}

    def line(option: Option) -> list[str]:
        marks = {
            "choice": option is answer.choice,
            "best for its memory": option.efficient,
            "over the limit": option.allocator in excluded,
        }
        return [
            option.allocator,
            *map(units.digits, option.metrics.values()),
            units.figure(option.seconds, "seconds"),
            format_size(option.peak_bytes),
            str(option.processes),
            ", ".join(mark for mark, applies in marks.items() if applies),
        ]

    headings = ["candidate", *answer.choice.metrics, "wall time", "peak", "runs", "notes"]
    return Table(headings, [*map(line, answer.options)], tuple(range(1, len(headings) - 1)))
