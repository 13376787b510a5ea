"""Checks the verdict's rule on samples in which there is nothing to find, or one known slowdown.

    python scripts/calibrate.py RUN.jsonl [--splits 1000] [--others RUN.jsonl ...]

The rounds of one run on one driver are dealt at random to two sides. Each side gets 8 as its
planned rounds, and the suspects get 12 more, as they would in `run --driver A --driver B`.
"""

import argparse
import random
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from allocbench.store.files import read_run
from allocbench.store.run import Role, Run, Sample
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import CONFIRMING_ROUNDS, Comparison, Verdict, compare
from allocbench.verdict.findings import Finding

PLANNED = 8
Target = tuple[int, str, float]
"""A row, one of its metrics, and the factor by which that is slowed."""


def side(run: Run, rounds: list[int], suspects: set[int], slowed: Target | None = None) -> Run:
    def renumbered(sample: Sample) -> Sample:
        metrics = dict(sample.metrics)
        if slowed and sample.row == slowed[0]:
            value = metrics[slowed[1]]
            metrics[slowed[1]] = value._replace(value=value.value * slowed[2])
        return replace(sample, round=rounds.index(sample.round), metrics=metrics)

    rows = []
    for index, row in enumerate(run.rows):
        taken = rounds if index in suspects else rounds[:PLANNED]
        rows.append(replace(row, samples=[renumbered(s) for s in row.samples if s.round in taken]))
    return replace(run, facts=replace(run.facts, rounds=PLANNED), rows=rows)


def trial(run: Run, rng: random.Random, slowed: Target | None) -> tuple[Comparison, set[int]]:
    each = PLANNED + CONFIRMING_ROUNDS
    dealt = rng.sample(range(run.facts.rounds), 2 * each)

    def verdict(suspects: set[int]) -> Comparison:
        old, new = side(run, dealt[:each], suspects), side(run, dealt[each:], suspects, slowed)
        return compare([old], [new], Rule())

    suspects = verdict(set()).suspect_rows(run)
    return verdict(suspects), suspects


def headline_times(run: Run) -> list[tuple[int, str, float]]:
    return [
        (index, name, values[0].cpu_exponent)
        for index, row in enumerate(run.rows)
        for name, values in row.values().items()
        if row.headline
        and run.suites[row.suite].metrics[name].role is Role.HEADLINE
        and values[0].reference != 1
    ]


def report_same_driver(run: Run, rng: random.Random, splits: int) -> None:
    verdicts: Counter[Verdict] = Counter()
    causes: Counter[str] = Counter()
    again = 0
    for _ in range(splits):
        comparison, suspects = trial(run, rng, None)
        verdicts[comparison.verdict] += 1
        causes.update(c.subject for c in comparison.changes if c.finding.blocks_a_pass)
        again += len(suspects)
    print(f"{len(comparison.changes)} metrics, {splits} splits")
    print("same driver:", ", ".join(f"{v} {verdicts[v] / splits:.1%}" for v in Verdict))
    print(f"  rows measured again: {again / splits:.1f} of {len(run.rows)}")
    for cause, count in causes.most_common(3):
        print(f"  {count / splits:.1%} held up by {cause}")


def report_caught(
    run: Run, rng: random.Random, splits: int, title: str, targets: list[Target]
) -> None:
    tried: Counter[Target] = Counter()
    caught: Counter[Target] = Counter()
    passed = 0
    for turn in range(splits if targets else 0):
        index, metric, _ = target = targets[turn % len(targets)]
        row = run.rows[index]
        tried[target] += 1
        comparison = trial(run, rng, target)[0]
        passed += comparison.verdict is Verdict.PASS
        caught[target] += any(
            (c.finding, c.allocator, c.params, c.metric)
            == (Finding.WORSE, row.allocator, row.params, metric)
            for c in comparison.changes
        )
    if targets:
        print(f"{title}: caught {caught.total() / tried.total():.1%} over {len(targets)} metrics")
        print(f"  {passed / tried.total():.1%} passed")
        for target in sorted(tried, key=lambda each: caught[each] / tried[each])[:3]:
            name = f"{run.rows[target[0]].label} {target[1]}"
            print(f"  {caught[target] / tried[target]:.0%} for {name}")


def main(path: Path, splits: int, others: list[Path]) -> None:
    run, rng = read_run(path), random.Random(0)
    if run.facts.rounds < 2 * (PLANNED + CONFIRMING_ROUNDS):
        raise SystemExit(f"{path} has {run.facts.rounds} rounds, and two sides need 40")
    print(f"{run.facts.gpu}, driver {run.facts.driver}")
    report_same_driver(run, rng, splits)
    times = headline_times(run)
    kinds = {
        "CPU-bound +20%": [(row, name, 1.2) for row, name, k in times if k == 1],
        "cold +50%": [(row, name, 1.5) for row, name, _ in times if name.startswith("cold")],
        "GPU-bound +20%": [(row, name, 1.2) for row, name, k in times if k == 0],
    }
    for title, targets in kinds.items():
        report_caught(run, rng, splits, title, targets)
    for old, new in permutations([run, *map(read_run, others)], 2):
        comparison = compare([old], [new], Rule())
        print(f"separate runs {old.facts.id[:8]} to {new.facts.id[:8]}: {comparison.verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("path", type=Path, metavar="RUN.jsonl")
    parser.add_argument("--splits", type=int, default=1000)
    parser.add_argument(
        "--others", type=Path, nargs="*", default=[], help="runs on the same driver"
    )
    main(**vars(parser.parse_args()))
