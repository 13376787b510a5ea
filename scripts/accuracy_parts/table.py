"""Boils the rounds down to a row for each measure and yardstick."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from accuracy_parts.readings import BARE, Failed, Measure, Pair
from allocbench.results.statistics import median_interval
from allocbench.text.document import Table, markdown
from allocbench.text.units import count, figure

Row = dict[str, Any]


def rows(measure: Measure, found: Sequence[Pair | Failed]) -> Iterator[Row]:
    """A measure that failed in any round keeps its pairs, and gets no verdict."""
    pairs = [each for each in found if isinstance(each, Pair)]
    failure = next((str(each) for each in found if isinstance(each, Failed)), None)
    head = {"name": measure.name, "measure": measure.title, "unit": measure.unit}
    for yardstick in dict.fromkeys(pair.yardstick for pair in pairs):
        row = head | _summary(measure, [pair for pair in pairs if pair.yardstick == yardstick])
        yield row | {"result": "failed", "reason": failure} if failure else row
    if not pairs:
        yield head | {
            "target": measure.target and measure.target.text,
            "result": "failed" if failure else "not measured",
            "reason": failure,
        }


def _summary(measure: Measure, everything: Sequence[Pair]) -> Row:
    variants: dict[str, list[Pair]] = {}
    for pair in everything:
        variants.setdefault(pair.variant, []).append(pair)
    # The best of each round would be the luckiest. One that dropped out has fewer rounds.
    pairs = max(variants.values(), key=lambda each: (len(each), median(p.ours for p in each)))
    target = (pairs[0].yardstick == BARE and measure.bare_target) or measure.target
    return {
        "variant": pairs[0].variant,
        "ours": median(pair.ours for pair in pairs),
        "yardstick": pairs[0].yardstick,
        "theirs": median(pair.theirs for pair in pairs),
        "ratio": median_interval([pair.ratio for pair in pairs])._asdict(),
        "target": target and target.text,
        "result": target and ("met" if target.is_met(pairs) else "missed"),
        "rounds": len(pairs),
        "rounds_met": target and sum(target.is_met([pair]) for pair in pairs),
        "pairs": [pair._asdict() for pair in everything],
    }


def _cells(row: Row) -> list[str]:
    def amount(value: float) -> str:
        return figure(value, "seconds") if row["unit"] == "seconds" else f"{value:.1f} GB/s"

    title = row["measure"] + (f" ({row['variant']})" if row.get("variant") else "")
    result = row["result"] or ""
    if "ours" not in row:
        return [title, "", "", "", row["target"] or "", result]
    value, low, high = (row["ratio"][key] - 1 for key in ("value", "low", "high"))
    spread = f" ({low:+.1%} to {high:+.1%})" if row["rounds"] > 1 else ""
    unanimous = {"met": row["rounds"], "missed": 0}
    if result in unanimous and row["rounds_met"] != unanimous[result]:
        result += f" ({row['rounds_met']} of {row['rounds']} rounds met it)"
    theirs = f"{amount(row['theirs'])} ({row['yardstick']})"
    return [
        title,
        amount(row["ours"]),
        theirs,
        f"{value:+.1%}{spread}",
        row["target"] or "",
        result,
    ]


def as_markdown(report: dict[str, Any]) -> str:
    headings = ["Measure", "Ours", "Yardstick", "Difference", "Target", "Result"]
    rounds = count(report["rounds"], "round")
    failures = (f"{r['name']} failed: {r['reason']}" for r in report["rows"] if r.get("reason"))
    return markdown(
        [
            f"{report['gpu']}, driver {report['driver']}, {rounds} in {report['seconds']:.0f} s. "
            "A difference is the median of the rounds' ratios, with its 95% interval, or under "
            "6 rounds with their range.",
            Table(headings, [_cells(row) for row in report["rows"]], right=(1,)),
            *dict.fromkeys(failures),
            *report["notes"],
        ]
    )
