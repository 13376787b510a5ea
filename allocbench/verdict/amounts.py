"""Judges figures that are compared directly: bytes, counts that may be zero, and context."""

from collections.abc import Sequence
from math import comb
from statistics import fmean, median_low

from allocators.sizes import MiB
from allocbench.store.levels import ENOUGH_TO_TRIM, Series, trimmed
from allocbench.text import units
from allocbench.verdict.findings import Change, Finding

BYTES_GRAIN = 4 * MiB  # memory is read in pages of 2 MiB, before and after
_POOL_STEP = 32 * MiB  # the driver's pool grows by this, and real processes differ by one step
_SURE_P = 0.005  # six processes of eight against none of eight is just under it
_FEWEST_FAR = 2  # a ratio of two times is far out whenever one process is interrupted


def _typical(side: Sequence[Series]) -> float:
    return fmean(median_low(run.values) for run in side)


def _usual_range(side: Sequence[Series]) -> tuple[float, float]:
    kept = [value for run in side for value in trimmed(run.values)]
    return min(kept), max(kept)


def _fisher(old: Sequence[float], new: Sequence[float], threshold: float) -> float:
    """Fisher's exact test, on one side, of whether more new processes are over the threshold."""
    before, after = (sum(value > threshold for value in side) for side in (old, new))
    over = before + after
    ways = sum(comb(len(new), n) * comb(len(old), over - n) for n in range(after, over + 1))
    return ways / comb(len(old) + len(new), over)


def judge(
    change: Change,
    old: Sequence[Series],
    new: Sequence[Series],
    margin: float,
    peak: Sequence[Series],
) -> None:
    """Judges a figure that is better when lower. Every process counts, as one is enough to run out
    of memory. `peak` is the row's old peak: beside a large one, one step of a pool is no doubt."""
    grain, slack = (BYTES_GRAIN, _POOL_STEP) if change.unit == "bytes" else (0, 0)
    before, after = ([value for run in side for value in run.values] for side in (old, new))
    (old_low, old_high), (new_low, new_high) = _usual_range(old), _usual_range(new)
    change.old, change.new = _typical(old), _typical(new)
    base = max(change.old, grain) or max(*before, *after) or 1
    step = max(margin * base, grain)
    usual = min(max(before) - min(before), slack)
    growth = max(fmean(after) - fmean(before), max(after) - max(before)) - usual

    is_large = bool(peak) and margin * _typical(peak) >= slack

    grown = [value for value in after if value > old_high + step]
    is_apart = new_low > old_high + step
    may_be_chance = min(len(before), len(after)) < ENOUGH_TO_TRIM and new_low - old_high == slack
    are_too_many = (
        grown and _fisher(before, after, old_high + max(step, slack * is_large)) < _SURE_P
    )
    if (is_apart and not may_be_chance) or are_too_many:
        change.finding = Finding.WORSE
    elif is_apart or growth > max((change.limit or 0) * base, grain, slack * is_large):
        change.finding = Finding.UNBOUNDED
    elif old_low - new_high > step:
        change.finding = Finding.BETTER
    if change.finding.blocks_a_pass and len(grown) < len(after):
        new_high = max(after)
        grown = grown or [value for value in after if value > change.old + step] or [new_high]
        change.new = median_low(grown)
        figure = units.figure(change.new, str(change.unit))
        change.reason = f"{len(grown)} of {len(after)} processes had about {figure}"
    change.change = (change.new - change.old) / base
    change.low, change.high = max(-1, (new_low - old_high) / base), (new_high - old_low) / base
    change.suspect = growth > step or change.finding.blocks_a_pass


def judge_context(change: Change, old: Sequence[Series], new: Sequence[Series]) -> None:
    """Judges a figure that may be better either way, and so must stay within its limit in both."""
    change.old, change.new = _typical(old), _typical(new)
    change.change = change.new / change.old - 1 if change.old else None
    factor, grain = 1 + (change.limit or 0), BYTES_GRAIN * (change.unit == "bytes")

    def is_far(value: float, low: float, high: float) -> bool:
        return value > factor * high + grain or low > factor * value + grain

    usual, after = _usual_range(old), [value for run in new for value in run.values]
    far, where = [value for value in after if is_far(value, *usual)], ""
    if not is_far(change.new, change.old, change.old):
        if len(far) < _FEWEST_FAR:
            return
        change.new, where = median_low(far), f" in {len(far)} of {len(after)} processes"
        change.change = change.new / change.old - 1 if change.old else None
    change.finding, change.suspect = Finding.UNBOUNDED, True
    change.reason = f"it may be better either way, and has moved by more than its limit{where}"


def explains(gain: Change, context: Change) -> bool:
    """Says whether a gain in its row is large enough that a context figure follows from it."""
    if gain.finding is not Finding.BETTER or gain.row != context.row:
        return False
    least, most = sorted(context.figures)
    return (1 + (gain.change or 0)) ** 2 * most <= least
