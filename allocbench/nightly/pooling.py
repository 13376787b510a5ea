"""A fleet's nights, each in the light of the others with its GPU."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from allocbench.errors import Refusal
from allocbench.nightly import baselines
from allocbench.runner.resuming import stored_rule
from allocbench.store.history import History
from allocbench.store.nights import Night
from allocbench.verdict import documents
from allocbench.verdict.comparison import Comparison, Verdict, compare
from allocbench.verdict.evidence import load_side
from allocbench.verdict.fleet import pooled
from allocbench.verdict.rule import Rule


def together(nights: Mapping[str, Night], results: Path) -> dict[str, Night]:
    """Returns the nights, with the verdicts that pooling the hosts' evidence gives them."""
    history, alone, found = History(results), [], dict(nights)
    for night in (each for each in nights.values() if each.outcome in list(Verdict)):
        with suppress(Refusal):  # the host's own verdict stands
            alone += _against_baseline(history, night)
    for before, after in zip(alone, pooled(alone, alone[0].rule) if alone else [], strict=True):
        night = nights[after.new[-1].host]
        # Only this comparison is cleared, and a night may have been open for more than that.
        whole = not after.new_rows and len(after.request.get("drivers", ())) < 2
        moved = after.verdict is not before.verdict and night.outcome != Verdict.FAIL
        if moved and (after.verdict is Verdict.FAIL or whole):
            found[night.host] = replace(
                night,
                exit_code=after.verdict.exit_code,
                outcome=after.verdict.value,
                summary=documents.gist(after),
                regressions=sum(change.finding.fails for change in after.changes),
                last_success=night.ended if after.verdict is Verdict.PASS else night.last_success,
            )
    return found


def _against_baseline(history: History, night: Night) -> list[Comparison]:
    entry = history.find(night.run)
    earlier = [each for each in baselines.current(history, night.host) if each != entry]
    run = entry.load_processes()
    return [compare(load_side(earlier), [run], stored_rule(run, Rule(), ()))] if earlier else []
