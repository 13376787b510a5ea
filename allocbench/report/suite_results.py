"""What one run found in one suite, in the form that the charts need."""

from dataclasses import dataclass
from functools import cached_property

from allocators import Memory
from allocbench.measure.suite import suites
from allocbench.results.ranking import Ranking, rankings
from allocbench.results.run_tables import common_params
from allocbench.store.run import SAME_DEVICE, Facts, Params, Row, Run, Status, SuiteInfo, case_label


def run_marks(facts: Facts) -> list[str]:
    """Gives each of `labels.caveats` in a word."""
    found = {
        "quick": facts.is_quick,
        "few rounds": facts.is_indicative and not facts.is_quick,
        "disturbed": facts.disturbed,
        "incomplete": not facts.complete,
        "user-mode": facts.user_mode_only,
    }
    return [mark for mark, applies in found.items() if applies]


def row_marks(row: Row) -> list[str]:
    return [SAME_DEVICE] if SAME_DEVICE in row.params.values() else []


def marked(text: str, marks: list[str]) -> str:
    return f"{text} [{', '.join(marks)}]".strip() if marks else text


@dataclass
class SuiteResults:
    run: Run
    suite: str

    @property
    def info(self) -> SuiteInfo:
        return self.run.suites[self.suite]

    @property
    def described(self) -> SuiteInfo:
        """For its title and charts, which older runs don't store: a built-in suite as it is now."""
        return suites()[self.suite].info if self.suite in suites() else self.info

    @cached_property
    def rows(self) -> list[Row]:
        return [row for row in self.run.rows if row.suite == self.suite]

    @cached_property
    def rankings(self) -> list[Ranking]:
        ranked = [ranking for ranking in rankings(self.run) if ranking.suite == self.suite]
        return sorted(ranked, key=lambda r: (self.info.ranked_by.index(r.metric), r.host_only))

    @cached_property
    def headlines(self) -> list[Ranking]:
        """The rankings of the headline cases. Those with more than one contender go first."""
        chosen = [r for r in self.rankings if any(s.row.headline for s in r.standings)]
        return sorted(chosen or self.rankings, key=lambda ranking: len(ranking.standings) < 2)

    @cached_property
    def common(self) -> Params:
        return common_params(self.run, self.suite)

    def case(self, row: Row) -> str:
        """What sets a row's case apart from the others of the run."""
        hidden = {*self.common, *self.info.ranked_across}
        return case_label({key: value for key, value in row.params.items() if key not in hidden})

    def marks(self, row: Row) -> list[str]:
        return run_marks(self.run.facts) + row_marks(row)

    def title(self, row: Row, *words: str) -> str:
        return marked(", ".join(filter(None, (*words, self.case(row)))), self.marks(row))

    def without_figures(self, ranking: Ranking) -> list[Row]:
        """The rows that would have been in a ranking, had they worked."""
        case = self.case(ranking.standings[0].row)
        apart = any(r.case == ranking.case and r.host_only for r in self.rankings)
        return [
            row
            for row in self.rows
            if row.status is not Status.OK
            and row.memory
            and self.case(row) == case
            and not (apart and Memory(row.memory).for_kernels == ranking.host_only)
        ]
