"""Counts how often `nightly` passes when nothing has changed, and judges each pair of real runs.

    python scripts/resample_nights.py RUN_ID [--hosts 20] [--seed 0] [--pairs]

Each made-up host has a first night and seven more. A night draws its processes from the one real
run, so there is no drift. Baselines and confirming rounds are as `nightly` has them.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from itertools import permutations

from real_nights import H100, H200, add_rounds, real, resampled

from allocbench.nightly import judging
from allocbench.store.run import Run
from allocbench.verdict.comparison import Comparison, Verdict, compare, imprecise_rows
from allocbench.verdict.rule import CONFIRMING_ROUNDS, Rule

JUDGED_NIGHTS = 7


def nights(source: Run, rng: random.Random) -> Iterator[tuple[Comparison, float]]:
    """Yields each verdict of one host, with the share of its rows that were measured again."""
    planned = source.facts.rounds
    confirming = range(planned, planned + CONFIRMING_ROUNDS)
    further = range(confirming.stop, confirming.stop + CONFIRMING_ROUNDS)
    baseline = [first := resampled(source, 0, rng)]
    add_rounds(first, source, confirming, rng, imprecise_rows(first, Rule()))
    for day in range(1, 1 + JUDGED_NIGHTS):
        night = resampled(source, day, rng)
        suspects = compare(baseline, [night], Rule()).suspect_rows(night)
        add_rounds(night, source, confirming, rng, suspects)
        made = compare(baseline, [night], Rule())
        if rows := made.open_rows(night):
            add_rounds(night, source, further, rng, rows)
            made = compare(baseline, [night], Rule())
        made, joins = judging.judged(made, baseline, night)
        baseline += [night] * joins
        yield made, sum(len(row.samples) > planned for row in night.rows) / len(night.rows)


def tally(verdicts: list[Verdict]) -> str:
    return ", ".join(f"{each} {verdicts.count(each)}" for each in Verdict) + f" of {len(verdicts)}"


def main(run_id: str, hosts: int, seed: int, pairs: bool) -> None:
    rng = random.Random(seed)
    found = [each for _ in range(hosts) for each in nights(real(run_id), rng)]
    print(f"resampled from {run_id}: {tally([made.verdict for made, _ in found])}")
    for size in sorted({len(made.old) for made, _ in found}):
        own = [made.verdict for made, _ in found if len(made.old) == size]
        print(f"  against a baseline of {size}: {tally(own)}")
    print(f"  rows measured again: {sum(share for _, share in found) / len(found):.0%}")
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
    main(**vars(parser.parse_args()))
