"""The unattended job on one host: run, compare with the baseline, and leave word of how it went."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from allocbench.errors import EXPECTED, Exit, Refusal
from allocbench.nightly import baselines, judging, prometheus
from allocbench.results import conclusions, labels, run_tables
from allocbench.runner import resuming, running
from allocbench.runner.measuring import RunOptions, default_host_name
from allocbench.runner.request import Request
from allocbench.runner.resuming import Unresumable, check_is_tonights
from allocbench.runner.running import Finished
from allocbench.saving import check_writable, write_whole
from allocbench.store.files import check_host_name
from allocbench.store.history import History, StoredRun
from allocbench.store.nights import FIRST_NIGHT, NO_BASELINE, Night
from allocbench.store.opening import open_history, summaries
from allocbench.store.run import Run
from allocbench.text.document import Document, Heading, markdown
from allocbench.text.messages import LOG
from allocbench.verdict import documents
from allocbench.verdict.comparison import Verdict, worst
from allocbench.verdict.differences import cards
from allocbench.verdict.evidence import load_side
from allocbench.verdict.rule import Rule

SUMMARY_NAME = "nightly.md"
TEXTFILE_NAME = "allocbench.prom"


class _Record:
    """The files in which a host's night leaves word of how it went."""

    def __init__(self, options: RunOptions, textfile: Path | None, fleet_tag: str | None) -> None:
        self._results, self._textfile, self._fleet_tag = options.results, textfile, fleet_tag
        self.previous = Night.load(options.results, check_host_name(options.host))

    def stamped(self, night: Night) -> Night:
        return replace(night, fleet_tag=self._fleet_tag).after(self.previous)

    def writes(self, night: Night, document: Document) -> list[Callable[[], None]]:
        folder, gauges = self._results / night.host, prometheus.textfile(night).encode()
        return [
            partial(write_whole, folder / SUMMARY_NAME, markdown(document).encode()),
            partial(night.save, self._results),
            partial(write_whole, self._textfile or folder / TEXTFILE_NAME, gauges),
        ]


@dataclass
class _Baseline:
    history: History
    entries: list[StoredRun]
    runs: Sequence[Run]

    @classmethod
    def of(cls, options: RunOptions) -> "_Baseline":
        entries = baselines.current(history := open_history(options.results), options.host)
        return cls(history, entries, load_side(entries))


def nightly(
    request: Request,
    options: RunOptions,
    rule: Rule,
    textfile: Path | None,
    fleet_tag: str | None = None,
) -> tuple[Night, Document]:
    """Runs and judges one night. One that can't run, or is stopped, leaves word of that too, and
    then raises."""
    record, host = _Record(options, textfile, fleet_tag), options.host
    options = replace(options, night={"textfile": str(textfile.absolute()) if textfile else None})
    document: Document = []
    try:
        if textfile:
            check_writable(textfile, file=True)
        baseline = _Baseline.of(options)
        finished = _measure(request, options, rule, baseline)
        night, document = _conclude(finished, baseline, record.previous)
        for write in record.writes(night := record.stamped(night), document):
            write()
    except BaseException as error:
        why = str(error) if isinstance(error, EXPECTED) else repr(error)
        if not isinstance(error, Exception):  # Ctrl-C, or the exit that SIGTERM raises
            why = "it was stopped; `allocbench run --resume` finishes a night that had begun"
        document = [Heading(f"{host}: not run"), why, *document]
        for write in record.writes(record.stamped(Night.not_run(host, why)), document):
            with suppress(Refusal):  # the files may be on different disks
                write()
        raise
    return night, document


def run_on_demand(
    request: Request, options: RunOptions, rule: Rule, named: Collection[str]
) -> tuple[Finished, Exit]:
    """As `running.run_on_demand`, but a night that it resumes is judged against the baseline. If
    no run has been made since, it is also recorded as the host's latest night."""
    stopped = resuming.unfinished(History(options.results), options.host) if options.resume else []
    if not stopped or not (stored := stopped[0].run.request.get("night")):
        finished = running.run_on_demand(request, options, rule, named)
        return finished, finished.exit_code
    record = _Record(options, stored["textfile"] and Path(stored["textfile"]), None)
    baseline, options = _Baseline.of(options), replace(options, night=stored)
    finished = running.run_on_demand(request, options, rule, named, baseline.runs)
    if baseline.history.of_host(options.host)[-1].facts.group != stopped[0].run.facts.group:
        return finished, finished.exit_code
    night, document = _conclude(finished, baseline, record.previous)
    for write in record.writes(record.stamped(night), document):
        write()
    LOG.info(f"That finished {night.host}'s night: {night.outcome}. {night.summary}")
    return finished, Exit(night.exit_code)


def _measure(request: Request, options: RunOptions, rule: Rule, baseline: _Baseline) -> Finished:
    run = partial(running.run, request, rule=rule, baseline=baseline.runs)
    try:
        if options.resume:
            check_is_tonights(baseline.history, options.host, request, rule)
        return run(options)
    except Unresumable as error:  # or one stopped run would block every night after an upgrade
        LOG.info(str(error))
        return run(replace(options, resume=False))


def _place(finished: Finished, baseline: _Baseline) -> str:
    """Judges the night against the baseline, adds it if it belongs there, and says which."""
    run, entry = finished.runs[0], StoredRun.of(finished.files[0].path)
    joins = False
    if baseline.runs:
        made = finished.comparisons[0]
        finished.comparisons[0], joins = judging.judged(made, baseline.runs, run)
    if why := judging.unfit(run):
        return f"This run can be in no baseline, as {why}."
    if not baseline.runs:
        baselines.mark(entry)
        return "This run starts the host's baseline."
    if not joins:
        return f"The baseline stays; `allocbench accept {run.facts.id[:8]}` would move it here."
    baselines.mark(entry, baseline.entries[0])
    return (
        f"This run joins the baseline, which has {len(baseline.entries) + 1} of {baselines.SIZE}."
    )


def _alarm(run: Run, history: History, previous: Night | None) -> str | None:
    """For a host with no baseline, says why its nights look as if they will never be compared."""
    if why := judging.unfit(run):
        again = previous and previous.lacks_baseline
        if again or not any(row.values() for row in run.rows):
            return f"Nothing watches this host: this night started no baseline, as {why}."
    if run.facts.host != default_host_name() or not cards(run):
        return None
    latest = {
        each.facts.host: each for each in history.driver_runs if each.facts.host != run.facts.host
    }
    nights = {host: Night.load(history.results, host) for host in latest}
    lone = [latest[h] for h, n in nights.items() if n and n.outcome in (FIRST_NIGHT, NO_BASELINE)]
    if names := [each.facts.host for each in summaries(lone) if cards(each) == cards(run)]:
        return (
            f"This GPU has had a first night as {documents.some(names)} too. A baseline belongs to "
            "a host name: if that changes, as in a container, give --host NAME."
        )
    return None


def _conclude(
    finished: Finished, baseline: _Baseline, previous: Night | None
) -> tuple[Night, Document]:
    run, standing = finished.runs[0], _place(finished, baseline)
    alarm = None if baseline.runs else _alarm(run, baseline.history, previous)
    faults, code = documents.faults(finished.runs), finished.exit_code
    verdict = worst(each.verdict for each in finished.comparisons)
    if faults and verdict is not Verdict.FAIL:
        outcome, summary = "faulty", faults[0]
    elif alarm and verdict is Verdict.PASS:
        outcome, summary, code = NO_BASELINE, alarm, Exit.INCONCLUSIVE
    elif finished.comparisons:
        outcome = verdict.value
        summary = documents.gist(next(c for c in finished.comparisons if c.verdict is verdict))
    else:
        outcome, summary = FIRST_NIGHT, standing
    failing = sum(change.finding.fails for c in finished.comparisons for change in c.changes)
    facts, lacks = run.facts, not baseline.runs and bool(judging.unfit(run))
    about = (facts.id, facts.gpu, facts.driver_label, failing)
    apart = conclusions.devices_apart(run)  # a link that was always slow is no regression
    told = " ".join([summary, *apart])
    night = Night(facts.host, time.time(), code, outcome, told, *about, lacks_baseline=lacks)

    why = [] if outcome in (FIRST_NIGHT, Verdict.PASS) else [summary]
    document: Document = [
        Heading(f"{facts.host}: {outcome}"),
        *why,
        *apart,
        labels.describe(facts),
        standing,
    ]
    document += labels.caveats(facts) + documents.verdicts(finished.comparisons, finished.runs)
    return night, document + run_tables.missing(run)
