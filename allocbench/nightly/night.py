"""The unattended job on one host: run, compare with the baseline, and leave word of how it went."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from allocbench.errors import EXPECTED, Refusal
from allocbench.nightly import baselines, prometheus
from allocbench.results import labels, run_tables
from allocbench.runner import running
from allocbench.runner.measuring import RunOptions
from allocbench.runner.request import Request
from allocbench.runner.resuming import Unresumable, check_is_tonights
from allocbench.runner.running import Finished
from allocbench.store.files import check_host_name
from allocbench.store.history import StoredRun
from allocbench.store.nights import FIRST_NIGHT, Night
from allocbench.store.opening import open_history
from allocbench.store.run import Run
from allocbench.store.saving import check_writable, write_whole
from allocbench.text.document import Document, Heading, markdown
from allocbench.text.terminal import tell
from allocbench.verdict import documents
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import Comparison, Verdict, worst
from allocbench.verdict.evidence import load_side

SUMMARY_NAME = "nightly.md"
TEXTFILE_NAME = "allocbench.prom"


def nightly(
    request: Request,
    occasion: RunOptions,
    rule: Rule,
    textfile: Path | None,
    fleet_tag: str | None = None,
) -> tuple[Night, Document]:
    """A night that can't run leaves word of that too, and then raises."""
    host = check_host_name(occasion.host)
    previous = cache(partial(Night.load, occasion.results, host))  # read once, before any write
    document: Document = []

    def stamped(night: Night) -> Night:
        return replace(night, fleet_tag=fleet_tag).after(previous())

    try:
        if textfile:
            check_writable(textfile, file=True)
        night, document = _conclude(*_measure(request, occasion, rule))
        for write in _writes(night := stamped(night), document, occasion.results, textfile):
            write()
    except Exception as error:
        why = str(error) if isinstance(error, EXPECTED) else repr(error)
        document = [Heading(f"{host}: not run"), why, *document]
        night = stamped(Night.not_run(host, why))
        for write in _writes(night, document, occasion.results, textfile):
            with suppress(Refusal):  # the files may be on different disks
                write()
        raise
    return night, document


def _measure(
    request: Request, occasion: RunOptions, rule: Rule
) -> tuple[Finished, list[StoredRun]]:
    """Tonight's runs, and the baseline that they were compared with."""
    history = open_history(occasion.results)
    baseline = baselines.current(history, occasion.host)
    run = partial(running.run, request, rule=rule, baseline=load_side(baseline))
    try:
        if occasion.resume:
            check_is_tonights(history, occasion.host, request, rule)
        return run(occasion), baseline
    except Unresumable as error:  # or one stopped run would block every night after an upgrade
        tell(str(error))
        return run(replace(occasion, resume=False)), baseline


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
        standing = (
            f"This run joins the baseline, which has {len(baseline) + 1} of {baselines.SIZE}."
        )
    else:
        standing = f"The baseline stays; `allocbench accept {run.facts.id[:8]}` would move it here."
        _point_to_accept(finished.comparisons[0], run)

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
    document += labels.caveats(facts)
    document += documents.verdicts(finished.comparisons, finished.runs)
    return night, document + run_tables.missing(run)


def _point_to_accept(comparison: Comparison, run: Run) -> None:
    """A night that stays out of the baseline must not pass on rows that nothing is watching."""
    accept = f"`allocbench accept {run.facts.id[:8]}`"
    unwatched = [row for row in comparison.unpaired if any(row is each for each in run.rows)]
    if unwatched and comparison.verdict is not Verdict.FAIL:
        comparison.verdict = Verdict.INCONCLUSIVE
        comparison.open_points.append(
            f"Rows that the baseline lacks: {len(unwatched)}, such as {unwatched[0].label}. "
            f"{accept} starts a baseline with them."
        )
    elif comparison.verdict is Verdict.INCONCLUSIVE:
        comparison.open_points.append(
            f"Against a baseline, more --rounds narrow a bound, and {accept} settles a change of "
            "hardware or libraries, or a damaged baseline."
        )


def _joins(comparison: Comparison, baseline: list[StoredRun]) -> bool:
    """Only the first nights join, on the same driver, and none that looks like a regression
    or lacks something that the baseline has."""
    return (
        len(baseline) < baselines.SIZE
        and comparison.new[0].driver_label == baseline[0].facts.driver_label
        and comparison.verdict is not Verdict.FAIL
        and not comparison.void
        and not any(change.finding.is_loss for change in comparison.changes)
        and bool(comparison.ruled_out())
        and not any(c.limit is not None and (c.change or 0) > c.limit for c in comparison.changes)
    )


def _writes(
    night: Night, document: Document, results: Path, textfile: Path | None
) -> list[Callable[[], None]]:
    folder = results / night.host
    return [
        partial(write_whole, folder / SUMMARY_NAME, markdown(document).encode()),
        partial(night.save, results),
        partial(
            write_whole, textfile or folder / TEXTFILE_NAME, prometheus.textfile(night).encode()
        ),
    ]
