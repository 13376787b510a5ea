"""A fleet's night as a document."""

from collections import Counter
from collections.abc import Sequence

from allocbench.errors import Exit
from allocbench.store.nights import FIRST_NIGHT, NOT_RUN, WORST_FIRST, Night, worst_exit
from allocbench.text.document import Document, Heading, Table
from allocbench.verdict.comparison import Verdict
from allocbench.verdict.documents import STYLES

_VERDICTS = {verdict.exit_code: verdict for verdict in Verdict}


def _verdict(nights: Sequence[Night]) -> str:
    if (code := worst_exit(nights)) is Exit.REFUSED:
        return NOT_RUN if all(night.outcome == NOT_RUN for night in nights) else "incomplete"
    if all(night.outcome == FIRST_NIGHT for night in nights):
        return FIRST_NIGHT  # nothing was compared, so nothing has passed
    return _VERDICTS[code]


def _tally(nights: Sequence[Night]) -> str:
    counts = Counter(night.outcome for night in nights)
    return ", ".join(f"{outcome} on {count}" for outcome, count in counts.items())


def document(nights: Sequence[Night], log_ends: dict[str, list[str]], tag: str) -> Document:
    """Sums up the hosts' nights. A GPU model's verdict rests on its hosts that ran."""
    nights = sorted(nights, key=lambda night: WORST_FIRST.index(night.exit_code))
    style = STYLES[_VERDICTS.get(worst_exit(nights), Verdict.INCONCLUSIVE)]
    title = f"{_verdict(nights).upper()}: the fleet's night {tag}"
    parts: Document = [Heading(title, style), f"Hosts: {_tally(nights)}."]
    for model in sorted({night.gpu for night in nights if night.gpu}):
        own = [night for night in nights if night.gpu == model]
        parts.append(f"{model}: {_verdict(own)} ({_tally(own)})")
    lines = [
        [n.host, n.gpu or "", n.driver or "", (n.run or "")[:8], n.outcome, n.summary]
        for n in nights
    ]
    parts.append(Table(["host", "GPU", "driver", "run", "outcome", "why"], lines))
    for night in nights:
        if night.host in log_ends:
            parts += [Heading(f"The end of {night.host}'s log"), *log_ends[night.host]]
    return parts
