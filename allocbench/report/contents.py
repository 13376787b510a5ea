"""Chooses and reads the runs that the page shows."""

from contextlib import suppress

from allocbench.errors import Refusal
from allocbench.measure.suite import suites
from allocbench.report import builds
from allocbench.report.answer import in_order
from allocbench.report.drivers import DriverComparison
from allocbench.report.index import Contents
from allocbench.report.suite_results import SuiteResults, marked, run_marks
from allocbench.report.trends import Timeline, Track
from allocbench.results import labels
from allocbench.store import sampling
from allocbench.store.history import History, StoredRun
from allocbench.store.nights import Night
from allocbench.store.opening import load, summaries
from allocbench.store.run import Facts
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparing import compare_fleet

MOST_RUNS = 500
RECENT_RUNS = 30


def gather(history: History, name: str | None = None) -> Contents:
    """Reads what the page shows. The run `name` goes before any other of its host."""
    with_gpu = [entry for entry in history.driver_runs if entry.facts.gpu]
    lead = with_gpu[-1] if with_gpu and name is None else history.find(name)
    named = name not in (None, lead.facts.host)
    found = _suite_results(history, lead, insist=named)
    tracks = [Track.of(each) for each in found if each.rankings]
    sampled = sampling.by_host(history, MOST_RUNS)
    sampled[lead.facts.host] = sampled.get(lead.facts.host) or [lead]
    timelines = {host: Timeline(tracks) for host in sampled}
    for host, entries in sampled.items():
        for summary in summaries(entries):
            timelines[host].add(summary)
    latest_on = {entry.facts.gpu: entry for entry in history.driver_runs}
    others = (
        _suite_results(history, entry) for gpu, entry in latest_on.items() if gpu != lead.facts.gpu
    )

    notices = [f"Skipped: {problem}" for problem in history.problems]
    notices += dict.fromkeys(warning for each in found for warning in each.run.warnings)
    if lead.facts.id not in {each.run.facts.id for each in found}:
        notices.append(
            f"Sounder runs are shown in place of the latest, "
            f"{marked(labels.describe(lead.facts), run_marks(lead.facts))}. "
            f"To see it, add `--run {lead.facts.id[:8]}`."
        )
    return Contents(
        lead.facts,
        {name: suite.info.question for name, suite in suites().items()},
        {each.suite: each for each in found},
        [each for each in others if any(results.rankings for results in each)],
        _driver_changes(history, lead.facts, named),
        tracks,
        timelines,
        {host: len(history.of_host(host)) or 1 for host in sampled},
        {host: Night.load(history.results, host) for host in sampled},
        notices,
        builds=builds.latest(history, lead),
        is_named=named,
    )


def _suite_results(history: History, lead: StoredRun, insist: bool = False) -> list[SuiteResults]:
    """Picks, for each suite, the best of the host's recent runs of it on that GPU model."""
    alike = [
        entry
        for entry in history.of_host(lead.facts.host)
        if entry.facts.gpu == lead.facts.gpu and entry.facts.started <= lead.facts.started
    ]
    recent = {entry.facts.id: entry for entry in (*alike[-RECENT_RUNS:], lead)}

    def merit(entry: StoredRun) -> tuple[bool, bool, bool, bool, str]:
        facts = entry.facts
        present = facts.kernel_driver == lead.facts.kernel_driver
        named = insist and facts.id == lead.facts.id
        return named, present, not facts.user_mode_only, facts.is_sound, facts.started

    started: dict[str, str] = {}
    planned: dict[str, str] = {}
    for summary in summaries(sorted(recent.values(), key=merit)):
        planned |= dict.fromkeys(summary.suites, summary.facts.id)
        started |= {row.suite: summary.facts.id for row in summary.rows if row.samples}
    chosen = planned | started
    runs = {run_id: load(recent[run_id]) for run_id in set(chosen.values())}
    return [SuiteResults(runs[chosen[suite]], suite) for suite in in_order(chosen)]


def _driver_changes(history: History, lead: Facts, named: bool) -> list[DriverComparison]:
    """Judges across the fleet the latest change of driver on the lead's host, or else on any. A run
    that was named has the change that brought its own driver."""
    runs = [entry.facts for entry in history.driver_runs if entry.facts.driver]
    for host in dict.fromkeys([lead.host, *(facts.host for facts in reversed(runs))]):
        own = [facts for facts in runs if facts.host == host]
        until = [f for f in own if f.started <= lead.started or f.group == lead.group]
        old, *news = _latest_drivers(until if named and host == lead.host else own) or [""]
        if not news:
            old, *news = _latest_drivers(own) or [""]
        found = []
        for new in sorted(news, key=lambda label: not (named and label == lead.driver_label)):
            with suppress(Refusal):
                made, left_out = compare_fleet(history, old, new, "*", Rule())
                made.sort(key=lambda comparison: comparison.new[-1].host != host)
                found.append(DriverComparison(old, new, made, left_out))
        if found:
            return found
    return []


def _latest_drivers(runs: list[Facts]) -> list[str]:
    """Returns the old driver, and then each new one. A rollback leaves the same driver on trial."""
    together = dict.fromkeys(facts.driver_label for facts in runs if facts.group == runs[-1].group)
    if len(together) > 1:
        return [*together]
    labels = [facts.driver_label for facts in runs]
    return sorted([*dict.fromkeys(reversed(labels))][:2], key=labels.index)
