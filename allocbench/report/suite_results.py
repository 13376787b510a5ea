"""What one run found in one suite, in the form that the charts need."""

from dataclasses import dataclass
from functools import cached_property

from allocators import Memory
from allocbench.measure.suite import Suite, suites
from allocbench.results import figures
from allocbench.results.ranking import Ranking, rankings
from allocbench.results.run_tables import common_params
from allocbench.results.statistics import Estimate
from allocbench.store.run import SAME_DEVICE, Facts, Params, Row, Run, Status, SuiteInfo, case_label
from allocbench.text import units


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
        ranked = rankings(self.run, self.suite)
        return sorted(ranked, key=lambda r: (self.info.ranked_by.index(r.metric), r.host_only))

    @cached_property
    def headlines(self) -> list[Ranking]:
        """The rankings of the headline cases. Those with more than one contender go first."""
        chosen = [r for r in self.rankings if r.headline]
        return sorted(chosen or self.rankings, key=lambda ranking: len(ranking.standings) < 2)

    @cached_property
    def felt(self) -> list[Ranking]:
        """Every case, ranked by the time that a user would notice, if the suite names one. The
        case in which the default falls furthest behind is first."""
        metric = suites().get(self.suite, Suite).felt_by
        found = filter(None, (ranking.by(metric) for ranking in self.rankings))
        return sorted(found, key=lambda r: (r.host_only, r.ratio(r.standings[0]) or 1))

    @property
    def leading(self) -> list[Ranking]:
        """The rankings that the answer goes by."""
        return self._or_felt(self.headlines)

    def _or_felt(self, chosen: list[Ranking]) -> list[Ranking]:
        felt = {standing.row.label for each in self.felt for standing in each.standings}
        return self.felt + [each for each in chosen if each.standings[0].row.label not in felt]

    def tabled(self, everything: bool) -> list[Ranking]:
        if everything:
            return self.felt + self.rankings
        return self._or_felt([each for each in self.rankings if each.headline] or self.rankings)

    def estimate(self, row: Row, metric: str) -> Estimate | None:
        return figures.estimate(row, metric, self.speed)

    def figure(self, row: Row, metric: str) -> str:
        """The figure with its unit, or nothing if the row lacks it."""
        found = self.estimate(row, metric)
        return units.figure(found.value, self.info.metrics[metric].unit, metric) if found else ""

    @cached_property
    def speed(self) -> float:
        return self.rankings[0].speed if self.rankings else 1

    def subject(self, params: Params) -> str:
        """Names the program, model or trace of a case, and then the case."""
        hidden = {"workload", "command", *self.info.ranked_across}
        case = case_label({key: value for key, value in params.items() if key not in hidden})
        return ", ".join(filter(None, (self._workload(params), case)))

    def _workload(self, params: Params) -> str:
        own = params.get("workload") or params.get("command")
        return str(
            own or (suites()[self.suite].workload_of(params) if self.suite in suites() else "")
        )

    @property
    def subjects(self) -> list[str]:
        """Each case that has a workload of its own, and then what all the others share."""
        usual = self._workload(self.common)
        apart = (row.params for row in self.rows if self._workload(row.params) != usual)
        return [*dict.fromkeys(filter(None, map(self.subject, (*apart, self.common))))]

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
