"""The latest verdict on libraries, or on two allocators or builds."""

from allocbench.report import drivers
from allocbench.report.blocks import Notice, Part
from allocbench.runner.resuming import stored_rule
from allocbench.store.history import History, StoredRun
from allocbench.store.opening import load
from allocbench.verdict import documents
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import Comparison, compare


def latest(history: History, lead: StoredRun) -> list[Comparison]:
    """Judges the latest runs of `--python` or of `--old` and `--new`, by the rule that they were
    started with. If `lead` is such a run, it is those that were measured with it."""
    builds = [entry for entry in (*history.entries, lead) if not entry.facts.stands_for_driver]
    group = [e for e in history.entries if builds and e.facts.group == builds[-1].facts.group]
    if len(group) < 2:
        return []
    old, *others = map(load, group)
    rule = stored_rule(old, Rule(), typed=())
    return [compare([old], [new], rule) for new in others]


def verdict(comparison: Comparison) -> Notice:
    old, new = comparison.old[-1], comparison.new[-1]
    return Notice(
        f"{new.on_trial.capitalize()} {old.side} → {new.side}: {comparison.verdict.upper()}.",
        comparison.verdict,
        [*drivers.explanation(comparison), f"Measured on {new.started[:10]}."],
    )


def parts(comparisons: list[Comparison]) -> list[Part]:
    return [part for each in comparisons for part in (verdict(each), *documents.document(each))]
