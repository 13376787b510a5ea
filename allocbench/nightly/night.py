"""The unattended job on one host: run, compare with the baseline, and leave word of how it went."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from allocbench.errors import EXPECTED, Refusal
from allocbench.nightly import baselines, prometheus
from allocbench.nightly.baselines import SIZE
from allocbench.results import labels, run_tables
from allocbench.runner import running
from allocbench.runner.measuring import RunOptions
from allocbench.runner.request import Request
from allocbench.runner.resuming import Unresumable, check_is_tonights
from allocbench.runner.running import Finished
from allocbench.saving import check_writable, write_whole
from allocbench.store.files import check_host_name
from allocbench.store.history import StoredRun
from allocbench.store.nights import FIRST_NIGHT, Night
from allocbench.store.opening import open_history
from allocbench.store.run import Run
from allocbench.text.document import Document, Heading, markdown
from allocbench.text.messages import LOG
from allocbench.verdict import documents
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import Comparison, Verdict, worst
from allocbench.verdict.evidence import load_side

SUMMARY_NAME = "nightly.md"
TEXTFILE_NAME = "allocbench.prom"


def nightly(
    request: Request,
    options: RunOptions,
    rule: Rule,
    textfile: Path | None,
    fleet_tag: str | None = None,
) -> tuple[Night, Document]:
    """Runs and judges one night. One that can't run leaves word of that too, and then raises."""
    host = check_host_name(options.host)
    previous = cache(partial(Night.load, options.results, host))  # read once, before any write
    document: Document = []

    def writes(night: Night, document: Document) -> list[Callable[[], None]]:
        folder, gauges = options.results / host, prometheus.textfile(night).encode()
        return [
            partial(write_whole, folder / SUMMARY_NAME, markdown(document).encode()),
            partial(night.save, options.results),
            partial(write_whole, textfile or folder / TEXTFILE_NAME, gauges),
        ]

    def stamped(night: Night) -> Night:
        return replace(night, fleet_tag=fleet_tag).after(previous())

    try:
        if textfile:
            check_writable(textfile, file=True)
        night, document = _conclude(*_measure(request, options, rule))
        for write in writes(night := stamped(night), document):
            write()
    except Exception as error:
        why = str(error) if isinstance(error, EXPECTED) else repr(error)
        document = [Heading(f"{host}: not run"), why, *document]
        for write in writes(stamped(Night.not_run(host, why)), document):
            with suppress(Refusal):  # the files may be on different disks
                write()
        raise
    return night, document


def _measure(request: Request, options: RunOptions, rule: Rule) -> tuple[Finished, list[StoredRun]]:
    """Tonight's runs, and the baseline that they were compared with."""
    history = open_history(options.results)
    baseline = baselines.current(history, options.host)
    run = partial(running.run, request, rule=rule, baseline=load_side(baseline))
    try:
        if options.resume:
            check_is_tonights(history, options.host, request, rule)
        return run(options), baseline
    except Unresumable as error:  # or one stopped run would block every night after an upgrade
        LOG.info(str(error))
        return run(replace(options, resume=False)), baseline


def _conclude(finished: Finished, baseline: list[StoredRun]) -> tuple[Night, Document]:
    run, entry = finished.files[0].run, StoredRun.of(finished.files[0].path)
    if not run.facts.is_sound or run.has_fault:
        standing = "A quick, disturbed or faulty run never joins the baseline."
    elif not any(row.values() for row in run.rows):
        standing = "Nothing was measured, so there is nothing for a baseline."
    elif not baseline:
        baselines.mark(entry)
        standing = "This run starts the host's baseline."
    elif _joins(finished.comparisons[0], baseline):
        baselines.mark(entry, baseline[0])
        standing = f"This run joins the baseline, which has {len(baseline) + 1} of {SIZE}."
    else:
        standing = f"The baseline stays; `allocbench accept {run.facts.id[:8]}` would move it here."
        first, *others = finished.comparisons
        finished = replace(finished, comparisons=[_pointing_to_accept(first, run), *others])

    faults = documents.faults(finished.runs)
    verdict = worst(each.verdict for each in finished.comparisons)
    if faults and verdict is not Verdict.FAIL:
        outcome, summary = "faulty", faults[0]
    elif finished.comparisons:
        outcome = verdict.value
        summary = documents.gist(next(c for c in finished.comparisons if c.verdict is verdict))
    else:
        outcome, summary = FIRST_NIGHT, standing
    failing = sum(change.finding.fails for c in finished.comparisons for change in c.changes)
    facts = run.facts
    about = (facts.id, facts.gpu, facts.driver_label, failing)
    night = Night(facts.host, time.time(), finished.exit_code, outcome, summary, *about)

    document: Document = [Heading(f"{facts.host}: {outcome}"), labels.describe(facts), standing]
    document += labels.caveats(facts) + documents.verdicts(finished.comparisons, finished.runs)
    return night, document + run_tables.missing(run)


def _pointing_to_accept(made: Comparison, run: Run) -> Comparison:
    """Gives the verdict on a night outside the baseline, which can't pass on unwatched rows."""
    accept = f"`allocbench accept {run.facts.id[:8]}`"
    unwatched = [row for row in made.unpaired if any(row is each for each in run.rows)]
    if unwatched and made.verdict is not Verdict.FAIL:
        point = (
            f"Rows that the baseline lacks: {len(unwatched)}, such as {unwatched[0].label}. "
            f"{accept} starts a baseline with them."
        )
    elif made.verdict is Verdict.INCONCLUSIVE:
        point = (
            f"Against a baseline, more --rounds narrow a bound, and {accept} settles a change of "
            "hardware or libraries, or a damaged baseline."
        )
    else:
        return made
    return replace(made, verdict=Verdict.INCONCLUSIVE, open_points=[*made.open_points, point])


def _joins(comparison: Comparison, baseline: list[StoredRun]) -> bool:
    """Says whether a night joins the baseline. Only the first nights do, on the same driver, and
    none that looks like a regression or lacks something that the baseline has."""
    return (
        len(baseline) < SIZE
        and comparison.new[0].driver_label == baseline[0].facts.driver_label
        and comparison.verdict is not Verdict.FAIL
        and not comparison.void
        and not any(change.finding.is_loss for change in comparison.changes)
        and bool(comparison.ruled_out())
        and not any(c.limit is not None and (c.change or 0) > c.limit for c in comparison.changes)
    )
