"""Chooses the allocator to deploy from one ranking. The fastest is not always it."""

from dataclasses import dataclass

from allocators.sizes import MiB
from allocbench.report import glossary
from allocbench.report.suite_results import SuiteResults
from allocbench.results.ranking import TIE_MARGIN, Ranking, Standing, rank
from allocbench.results.run_tables import on_host
from allocbench.store.run import Row, Status

_MOST_GROWTH = 1.25  # of the default's peak; more than that is for the user to accept
_POOL_STEP_BYTES = 32 * MiB  # the driver's pool grows by this, so a step or two is no real cost


@dataclass(frozen=True)
class Choice:
    ranking: Ranking
    chosen: Standing
    default: Standing | None
    """What a program has if nothing is changed."""
    level: list[Standing]
    """The others that the chosen one is not shown to beat."""
    greedy: Standing | None
    """The fastest, if it is passed over for its memory."""
    smallest: Standing | None
    """The one that holds the least, if that is clearly less than the chosen one holds."""

    @property
    def keeps_the_default(self) -> bool:
        return self.default is not None and self.chosen.row is self.default.row


def most_bytes(usual: float) -> float:
    """What an allocator may hold, where the default holds that much, without a word about it."""
    return max(_MOST_GROWTH * usual, usual + 2 * _POOL_STEP_BYTES)


def choose(results: SuiteResults, ranking: Ranking) -> Choice:
    """Takes the fastest of those that hold little more than the default. Among those that are
    level it takes the default, then one that any program can take as it is, then one that needs a
    framework, and then the smallest."""

    def peak(row: Row) -> float:
        found = results.estimate(row, "peak_bytes")
        return found.value if found else 0

    wrong = {row.allocator for row in results.run.rows if row.status is Status.WRONG_DATA}
    everyone = [each for each in ranking.standings if each.row.allocator not in wrong]
    everyone = everyone or ranking.standings
    default = next((each for each in everyone if each.row is ranking.baseline), None)
    usual = peak(default.row) if default else min(peak(each.row) for each in everyone)
    most = most_bytes(usual)
    lean = rank([s.row for s in everyone if peak(s.row) <= most], ranking.metric, ranking.speed)
    level = [s for s in lean if s.place == 1 or s.score < (1 + TIE_MARGIN) * lean[0].score]
    least = min(peak(each.row) for each in level)

    def preference(each: Standing) -> tuple[bool, bool, bool, bool, float]:
        row = each.row
        is_larger = peak(row) > (1 + TIE_MARGIN) * least
        has_line = not glossary.needs_an_edit(row.params) and glossary.line_for(row.allocator)
        return (
            row is not ranking.baseline,
            not has_line,
            bool(has_line) and not glossary.serves_plain_cuda(row.allocator),
            is_larger,
            each.score,
        )

    chosen, fastest = min(level, key=preference), everyone[0]
    alike = [each for each in everyone if on_host(each.row) == on_host(chosen.row)]
    smallest = min(alike, key=lambda each: peak(each.row))
    is_ahead = (1 + TIE_MARGIN) * fastest.score < chosen.score
    return Choice(
        ranking,
        chosen,
        default,
        [each for each in level if each is not chosen],
        fastest if is_ahead and peak(fastest.row) > most else None,
        smallest if _clearly_less(peak(smallest.row), peak(chosen.row)) else None,
    )


def _clearly_less(small: float, large: float) -> bool:
    return 0 < small < min(large / (1 + TIE_MARGIN), large - _POOL_STEP_BYTES)
