"""Puts regressions into real runs, and counts what `compare` makes of them.

    python scripts/campaign.py [--runs held-out|fitted] [--each 40] [--seed 0]

Each regression is past the limit that docs/verdict.md states for it, by a factor from 1 to 3. It
goes into sides that pass without it, which are stored as files on two drivers. The exit code is 1
if any passes.
"""

import argparse
import math
import random
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from real_nights import H100, NEW, OLD, copy, edit, real, resampled, write

from allocbench.store.history import History
from allocbench.store.run import Row, Run, Sample, Status
from allocbench.verdict.comparing import compare_named
from allocbench.verdict.comparison import Comparison, Verdict
from allocbench.verdict.findings import Change
from allocbench.verdict.rule import Rule

SOURCES = {"fitted": (H100[:2], "d55433ab"), "held-out": (H100[2:], "a688a4a4")}
"""Two nights of an H100, and a standard night of an H200."""
MiB = 1 << 20


def judge(old: list[Run], new: list[Run], spoil: Callable[[bytes], bytes] = bytes) -> Comparison:
    """`spoil` edits the file of the latest run."""
    with tempfile.TemporaryDirectory() as folder:
        *_, path = [write(Path(folder), run) for run in old + new]
        path.write_bytes(spoil(path.read_bytes()))
        return compare_named(History(Path(folder)), f"gpu@{OLD}", f"gpu@{NEW}", Rule())


def sides(source: str, rng: random.Random) -> Iterator[tuple[list[Run], list[Run]]]:
    """Real nights in both orders, and sides of several nights that are resampled from them."""
    pair, standard = [*map(real, SOURCES[source][0])], real(SOURCES[source][1])
    plans = [(pair * 2, pair * 2), (pair * 2, pair[:1]), (pair[:1] * 3, pair[1:] * 3)]
    for old, new in (pair, pair[::-1]):
        yield [copy(old, 0)], [copy(new, 10, driver=NEW)]
    for old, new in (*plans, ([standard] * 3, [standard] * 2)):
        yield (
            [resampled(run, day, rng) for day, run in enumerate(old)],
            [resampled(run, day, rng, driver=NEW) for day, run in enumerate(new, 10)],
        )


def slowest_reference(run: Run) -> float:
    values = (v for row in run.rows for sample in row.samples for v in sample.metrics.values())
    return np.percentile([value.reference for value in values if value.reference != 1], 95)


@dataclass
class Plant:
    """One regression, which a method of its kind's name puts into `new`, and describes."""

    rng: random.Random
    old: list[Run]
    new: list[Run]
    unedited: Comparison
    spoil: Callable[[bytes], bytes] = field(default=bytes)

    def _pick(self, wanted: Callable[[Change], object]) -> tuple[Change, float]:
        """Draws a role and then a metric, so that the many details don't crowd out the rest."""
        fitting = [each for each in self.unedited.changes if each.limit and wanted(each)]
        role = self.rng.choice(sorted({each.role for each in fitting}))
        change = self.rng.choice([each for each in fitting if each.role is role])
        return change, (1 + change.limit) * math.exp(self.rng.uniform(0, math.log(3)))

    def _rows(self, change: Change, nights: int | None = None) -> list[Row]:
        """Its row in the latest nights: by default in all of them, or as often in fewer."""
        nights = nights or self.rng.choice([len(self.new), self.rng.randint(1, len(self.new))])
        return [r for run in self.new[-nights:] for r in run.rows if r.label == change.row_name]

    def time(self) -> str:
        change, factor = self._pick(lambda each: each.shift)
        edit(rows := self._rows(change), change.metric, lambda value: value * factor)
        if zero := self.rng.random() < 0.2:
            edit(rows, change.metric, lambda value: 0, [0])
        return f"{change.subject} ×{factor:.2f} in {len(rows)} runs{', with a zero' * zero}"

    def reference(self) -> str:
        change, factor = self._pick(lambda c: c.shift and c.metric in ("warm_load", "per_call"))
        slowest = max(map(slowest_reference, self.old))
        for sample in (each for row in self._rows(change) for each in row.samples):
            value = sample.metrics[change.metric]
            slower = max(slowest, value.reference) * factor ** (1 / value.cpu_exponent)
            sample.metrics[change.metric] = value._replace(value=value.at(slower), reference=slower)
        return f"{change.subject} ×{factor:.2f}, and its reference with it"

    def tail(self) -> str:
        change, factor = self._pick(lambda each: each.shift)
        factor *= 4 * max(2, 1 + change.limit) / (1 + change.limit)
        rounds = self.rng.sample(range(8), self.rng.randint(1, 2))
        edit(rows := self._rows(change), change.metric, lambda value: value * factor, rounds)
        return f"{change.subject} ×{factor:.0f} in rounds {rounds} of {len(rows)} runs"

    def memory(self) -> str:
        change, factor = self._pick(lambda c: c.unit == "bytes" and c.low is not None)
        rounds = self.rng.sample(range(8), self.rng.randint(1, 8))
        most = change.old * (1 + change.high)
        peaks = (
            c for c in self.unedited.changes if (c.row, c.metric) == (change.row, "peak_bytes")
        )
        least = 33 * MiB if any(peak.old >= 640 * MiB for peak in peaks) else 5 * MiB
        grown = int(max(most * factor, most + least) + (32 * MiB if change.high else 0))
        edit(rows := self._rows(change), change.metric, lambda value: grown, rounds)
        return f"{change.subject} is {grown:,} in {len(rounds)} rounds of {len(rows)} runs"

    def loss(self) -> str:
        change, _ = self._pick(lambda each: each.shift)
        rows = self._rows(change)
        what = self.rng.choice(["row", "rows", "workload", "metric", "samples", "probes", "memory"])
        for run, row in zip(self.new[-len(rows) :], rows, strict=True):
            if what in ("row", "rows"):
                run.rows[:] = [each for each in run.rows if (each is row) == (what == "rows")]
            elif what == "workload":
                row.workload_hash = "another"
            elif what == "samples":
                del row.samples[self.rng.randrange(8) :]
            elif what == "probes":
                run.probes.clear()
            elif what == "memory":
                row.samples[:] = [Sample(0, Status.OUT_OF_MEMORY, "no memory is left")]
            for sample in row.samples if what == "metric" else ():
                del sample.metrics[change.metric]
        return f"{what} lost at {change.subject} in {len(rows)} runs"

    def damage(self) -> str:
        """Adds a bad night, with a flaw that is a reason to leave it out."""
        self.new.append(run := copy(self.new[-1], 20))
        change, factor = self._pick(lambda each: each.shift and not each.control)
        (row,) = self._rows(change, 1)
        fault = self.rng.choice([Status.CRASHED, Status.WRONG_DATA, "slow"])
        if fault == "slow":
            edit([row], change.metric, lambda value: value * factor)
        else:
            row.samples[1:] = [Sample(0, fault, "it went wrong", round=1)]
        flaw = self.rng.choice(["cut short", "disturbed", "byte", "line", "head", "upgrade"])
        marker = b"" if fault == "slow" else fault.encode()
        if flaw == "cut short":
            run.facts.complete = False
            for each in run.rows:
                del each.samples[5:]
        elif flaw == "disturbed":
            run.facts.disturbed = "another process was computing"
        elif flaw == "upgrade":
            self.new.append(copy(self.new[-2], 21))
            for each in (*self.old, self.new[-1]):
                each.environment["libraries"]["torch"] = "2.12.0"
        else:
            self.spoil = lambda content: self._spoilt(content, flaw, marker)
        return f"{change.subject}: {fault}, and {flaw}"

    def _spoilt(self, content: bytes, flaw: str, marker: bytes) -> bytes:
        lines = content.splitlines(keepends=True)
        place = next((i for i, line in enumerate(lines[2:], 2) if marker in line), 2)
        place = 0 if flaw == "head" else place
        lines[place] = b"" if flaw == "line" else lines[place][1:]
        return b"".join(lines)


KINDS = (Plant.time, Plant.reference, Plant.tail, Plant.memory, Plant.loss, Plant.damage)


def campaign(source: str, each: int, seed: int) -> Iterator[tuple[str, str, Verdict]]:
    """Yields each regression's kind, its description and its verdict."""
    rng = random.Random(seed)
    controls = [(old, new, judge(old, new)) for old, new in sides(source, rng)]
    for old, new, made in controls:
        yield "unedited", f"{len(old)} against {len(new)} runs", made.verdict
    passing = [control for control in controls if control[2].verdict is Verdict.PASS]
    for kind in KINDS:
        for turn in range(each):
            old, new, made = passing[turn % len(passing)]
            copies = (
                [copy(r, day) for day, r in enumerate(x, n)] for x, n in ((old, 0), (new, 10))
            )
            plant = Plant(rng, *copies, made)
            what = f"{kind(plant)}; {len(old)} against {len(new)} runs"
            yield kind.__name__, what, judge(plant.old, plant.new, plant.spoil).verdict


def main(runs: str, each: int, seed: int) -> int:
    counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for kind, what, verdict in campaign(runs, each, seed):
        counts[kind][verdict] += 1
        if kind != "unedited":
            counts["all regressions"][verdict] += 1
        if (verdict is Verdict.PASS) != (kind == "unedited"):
            print(f"{verdict}: {kind}: {what}")
    for kind in ("unedited", *(each.__name__ for each in KINDS), "all regressions"):
        print(f"{kind}: " + ", ".join(f"{each} {counts[kind][each]}" for each in Verdict))
    return int(counts["all regressions"][Verdict.PASS] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--runs", choices=SOURCES, default="held-out")
    parser.add_argument("--each", type=int, default=40, help="regressions of each kind")
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(main(**vars(parser.parse_args())))
