"""Counts how often `nightly` passes when nothing has changed, and judges each pair of real runs.

    python scripts/resample_nights.py RUN_ID [--hosts 20] [--seed 0] [--pairs] [--steady-rounds N]

Each made-up host has a first night and seven more, and then five with a slowdown that must not
pass. A night draws its processes from the one real run, so there is no drift, and that run must
have all of its rounds in every row. Baselines and confirming rounds are as `nightly` has them. A
night's time is the sum of what its processes took in the real run.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from statistics import median

from real_nights import (
    H100,
    H200,
    Underway,
    copy,
    edit,
    path_of,
    real,
    resampled,
    with_steady_rounds,
)

from allocbench.nightly import judging
from allocbench.runner.running import measure_doubts
from allocbench.store.run import Role, Run
from allocbench.verdict.comparison import Comparison, Verdict, compare
from allocbench.verdict.rule import Rule

JUDGED_NIGHTS, SLOW_NIGHTS = 7, 5


@dataclass
class Host:
    """A made-up host, whose nights are drawn from the source."""

    source: Run
    rng: random.Random
    baseline: list[Run] = field(default_factory=list)

    def night(self, day: int, source: Run | None = None) -> tuple[Comparison | None, Run]:
        """Returns a night with its verdict. The first has none, and starts the baseline."""
        night = resampled(source := source or self.source, day, self.rng)
        measure_doubts(Underway(source, night, self.rng), Rule(), self.baseline, is_night=True)
        made, joins = None, True
        if self.baseline:
            made = compare(self.baseline, [night], Rule())
            made, joins = judging.judged(made, self.baseline, night)
        self.baseline += [night] * (joins and source is self.source)
        return made, night

    def slow_night(self, usual: Comparison) -> Comparison | None:
        """One time is slower in every process, by 1 to 1.5 times its limit. It is a steady row's,
        if the source has any."""
        steady = {row.label for row in with_steady_rounds(self.source, 3).rows if row.rounds}
        times = [each for each in usual.changes if each.shift and each.role is Role.HEADLINE]
        change = self.rng.choice([each for each in times if each.row_name in steady] or times)
        slow, factor = copy(self.source, 0), 1 + change.limit * self.rng.uniform(1, 1.5)
        rows = [row for row in slow.rows if row.label == change.row_name]
        edit(rows, change.metric, lambda value: value * factor)
        return self.night(1 + JUDGED_NIGHTS, slow)[0]


def process_seconds(run_id: str) -> dict[int, float]:
    """What each process of the real run usually took, by its first row."""
    found = defaultdict(list)
    for record in map(json.loads, path_of(run_id).read_text().splitlines()):
        if "seconds" in record:
            found[record["samples"][0]["row"]].append(record["seconds"])
    return {row: median(each) for row, each in found.items()}


def tally(verdicts: list[Verdict]) -> str:
    return ", ".join(f"{each} {verdicts.count(each)}" for each in Verdict) + f" of {len(verdicts)}"


def main(run_id: str, hosts: int, seed: int, pairs: bool, steady_rounds: int | None) -> None:
    rng, source = random.Random(seed), with_steady_rounds(real(run_id), steady_rounds)
    each_takes, every, slow = process_seconds(run_id), [], []
    for host in (Host(source, rng) for _ in range(hosts)):
        every += map(host.night, range(1 + JUDGED_NIGHTS))
        slow += (host.slow_night(every[-1][0]).verdict for _ in range(SLOW_NIGHTS))

    def seconds(night: Run) -> float:
        return sum(len(night.rows[row].samples) * each for row, each in each_takes.items())

    found = [(made, night) for made, night in every if made]
    print(f"resampled from {run_id}: {tally([made.verdict for made, _ in found])}")
    print(f"  the planned rounds take {seconds(resampled(source, 0, rng)):.0f} s")
    print(f"  a first night: {median(seconds(night) for made, night in every if not made):.0f} s")
    for size in sorted({len(made.old) for made, _ in found}):
        own = [x for x in found if len(x[0].old) == size]
        usual = median(seconds(night) for _, night in own)
        print(
            f"  against a baseline of {size}: {tally([m.verdict for m, _ in own])}, {usual:.0f} s"
        )
    print(f"  all later nights: {median(seconds(night) for _, night in found):.0f} s")
    print(f"  with a slowdown: {tally(slow)}")
    causes = Counter(
        f"{change.subject}: {change.finding}"
        for made, _ in found
        for change in made.changes
        if change.finding.blocks_a_pass
    )
    for cause, count in causes.most_common(8):
        print(f"  {count} held up by {cause}")
    for group in (H100, H200) if pairs else ():
        made = {(a, b): compare([real(a)], [real(b)], Rule()) for a, b in permutations(group, 2)}
        print(f"pairs of real runs: {tally([each.verdict for each in made.values()])}")
        for (old, new), each in made.items():
            print(f"  {old} to {new}: {each.verdict}. {' '.join(each.open_points[:1])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run_id", metavar="RUN_ID")
    parser.add_argument("--hosts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pairs", action="store_true")
    parser.add_argument("--steady-rounds", type=int)
    main(**vars(parser.parse_args()))
