import math

import numpy as np
import pytest
from made_up import make_run
from scipy import stats

from allocbench.measure.timing import Figures, repeats
from allocbench.results.ranking import Gap, rankings
from allocbench.results.statistics import median_interval, ratio_interval
from allocbench.store.levels import level
from allocbench.store.run import Status, Value
from allocbench.verdict import shifts


@pytest.mark.parametrize(
    ("count", "low", "high"),
    [(1, 1, 1), (3, 1, 3), (8, 1, 8), (9, 2, 8), (20, 6, 15), (40, 14, 27)],
)
def test_the_medians_interval_has_the_textbook_ranks(count, low, high):
    assert median_interval(range(count, 0, -1)) == ((count + 1) / 2, low, high)


def test_a_ratios_interval_is_welchs():
    above, below = [4.0, 5.5, 4.4, 6.1], [2.0, 2.2, 1.7]
    expected = stats.ttest_ind(np.log(above), np.log(below), equal_var=False).confidence_interval()
    assert ratio_interval(above, below)[1:] == pytest.approx(np.exp(expected))


@pytest.mark.parametrize(("count", "trim"), [(8, 1 / 8), (12, 1 / 12), (20, 2 / 20)])
def test_the_side_by_side_test_is_yuens(count, trim):
    old, new = np.random.default_rng(count).normal([[0], [0.1]], [[0.05], [0.1]], (2, count))
    scores = np.array([[[old], [new]]])
    levels = shifts.levels(scores, np.zeros_like(scores))
    (error,), (freedom,) = shifts.side_by_side(levels)
    shift = shifts.Shift(np.diff(levels.score[0, :, 0]).item(), error, freedom)
    stored = level([Value(math.exp(x), 2e-5, 0) for x in old])
    assert stored.error**2 == pytest.approx(levels.variance[0, 0, 0])
    expected = stats.ttest_ind(
        new - math.log(1.05), old, equal_var=False, trim=trim + 1e-9, alternative="greater"
    )
    assert shift.p_value(0.05) == pytest.approx(expected.pvalue)


def test_holm_steps_down_and_stops_at_the_first_miss():
    assert shifts.holm([0.03, 0.012, 0.016, 0.04], 0.05) == [False, True, True, False]
    assert shifts.holm([0.012], 0.05, family=5) == [False]


def standings(run):
    (ranking,) = rankings(run)
    return [(each.row.allocator, each.place, each.gap) for each in ranking.standings]


def test_a_ranking_tells_clear_gaps_from_ties():
    factors = {("cuda-malloc", "warm_load"): 10, ("b", "warm_load"): 1.02}
    run = make_run(("cuda-malloc", "b", "a"), factors, noise=0.002)
    assert standings(run) == [("a", 1, Gap.CLEAR), ("b", 1, Gap.TIE), ("cuda-malloc", 3, Gap.CLEAR)]
    ratios = [*map(rankings(run)[0].ratio, rankings(run)[0].standings)]
    assert ratios == pytest.approx([0.1, 0.102, 1], rel=0.01)


def test_a_gap_within_the_noise_is_unresolved():
    run = make_run(("a", "b"), {("b", "warm_load"): 1.1}, noise=0.5, rounds=3, seed=1)
    assert [gap for *_, gap in standings(run)] == [Gap.CLEAR, Gap.UNRESOLVED]


@pytest.mark.parametrize(("calls", "gap"), [(2100, Gap.TIE), (1900, Gap.CLEAR)])
def test_python_is_forgiven_500_ns_a_call(calls, gap):
    run = make_run(("c", "py"), {("py", "warm_load"): 2}, noise=0.001)
    for row, path in zip(run.rows, ("native", "python"), strict=True):
        row.samples[0].notes = {"call_path": path, "calls": calls}
    assert standings(run)[1][2] is gap


def test_a_slow_cpu_does_not_cost_an_allocator_its_place():
    run = make_run(("a", "b"), {("b", "warm_load"): 1.3}, noise=0.001)
    run.rows[0] = make_run(("a",), cpu=2, noise=0.001).rows[0]
    assert [name for name, *_ in standings(run)] == ["a", "b"]


def test_wrong_data_in_one_process_takes_every_figure_away():
    run = make_run(failures={"pool": (Status.WRONG_DATA, [5])})
    assert run.rows[1].values() == {}
    assert standings(run) == [("cuda-malloc", 1, Gap.CLEAR)]


def test_a_process_reports_its_middle_batch():
    figures = Figures()
    for seconds in (5, 1, 3, 9, 4):
        figures.time("load", 0, lambda seconds=seconds: seconds)
    assert figures["load"].value == 4
    assert 0 < figures["load"].reference < 1
    assert list(repeats(0, least=2)) == [0, 1]
    assert list(repeats(60, most=3)) == [0, 1, 2]
