"""Moving a host's baseline, and deleting its old runs."""

from datetime import UTC, datetime, timedelta

from allocbench.errors import Refusal
from allocbench.nightly import baselines
from allocbench.saving import writing
from allocbench.store.files import BENCHMARKS_SUFFIX, SUMMARY_SUFFIX
from allocbench.store.history import History, StoredRun
from allocbench.store.run import Status


def named_for_baseline(history: History, name: str) -> StoredRun:
    """Finds the run to accept. A host's name means its first driver, as others are on trial."""
    entry = history.find(name)
    if name != entry.facts.host:
        return entry
    return next(each for each in history.all_of_host(name) if each.facts.group == entry.facts.group)


def accept(entry: StoredRun) -> None:
    facts = entry.facts
    problems = {
        f"has its {facts.on_trial} on trial; accept a night": not facts.stands_for_driver,
        "is a quick run; use --profile standard": facts.profile == "quick",
        f"was disturbed: {facts.disturbed}": facts.disturbed,
        "is incomplete; finish it with `allocbench run --resume`": not facts.complete,
        "has no figures": not any(row.status is Status.OK for row in entry.load_summary().rows),
    }
    for problem, applies in problems.items():
        if applies:
            raise Refusal(f"run {facts.id[:8]} can't be a baseline: it {problem}")
    baselines.mark(entry)


def prune(history: History, host: str, days: int) -> int:
    """Deletes and counts a host's old runs, but for the latest and those of any baseline."""
    oldest = datetime.now(UTC) - timedelta(days=days)
    latest = history.of_host(host)[-1:]
    stale = [
        entry
        for entry in history.all_of_host(host)
        if datetime.fromisoformat(entry.facts.started) < oldest
        and not (entry in latest or baselines.is_marked(entry))
    ]
    for entry in stale:
        # asv's file goes first: it can't publish a result whose run is gone.
        with writing(entry.path):
            beside = map(entry.path.with_suffix, (BENCHMARKS_SUFFIX, SUMMARY_SUFFIX))
            for path in (entry.asv_path, *beside, entry.path):
                path.unlink(missing_ok=True)
    return len(stale)
