"""A fleet's night as a document."""

from collections import Counter
from collections.abc import Sequence

from allocbench.errors import Exit
from allocbench.store.nights import FIRST_NIGHT, NOT_RUN, WORST_FIRST, Night, worst_exit
from allocbench.text.document import Document, Heading, Table
from allocbench.verdict.comparison import Verdict
from allocbench.verdict.documents import STYLES, some

_VERDICTS = {verdict.exit_code: verdict for verdict in Verdict}
_SHOWN_HOSTS, _SHOWN_LOGS = 10, 2


def _verdict(nights: Sequence[Night]) -> str:
    if (code := worst_exit(nights)) is Exit.REFUSED:
        return NOT_RUN if all(night.outcome == NOT_RUN for night in nights) else "incomplete"
    if all(night.outcome == FIRST_NIGHT for night in nights):
        return FIRST_NIGHT  # nothing was compared, so nothing has passed
    return _VERDICTS[code]


def _tally(nights: Sequence[Night]) -> str:
    counts = Counter(night.outcome for night in nights)
    return ", ".join(f"{outcome} on {count}" for outcome, count in counts.items())


def document(
    nights: Sequence[Night], log_ends: dict[str, list[str]], tag: str, everything: bool = False
) -> Document:
    """Sums up the hosts' nights. A GPU model's verdict rests on its hosts that ran. Short of
    `everything`, a large fleet has one line for all hosts with the same GPU and outcome."""
    nights = sorted(nights, key=lambda night: WORST_FIRST.index(night.exit_code))
    style = STYLES[_VERDICTS.get(worst_exit(nights), Verdict.INCONCLUSIVE)]
    title = f"{_verdict(nights).upper()}: the fleet's night {tag}"
    parts: Document = [Heading(title, style), f"Hosts: {_tally(nights)}."]
    if len(nights) > _SHOWN_HOSTS and nights[0].exit_code:
        parts.append(f"On {nights[0].host}: {nights[0].summary}")
    for model in sorted({night.gpu for night in nights if night.gpu}):
        own = [night for night in nights if night.gpu == model]
        parts.append(f"{model}: {_verdict(own)} ({_tally(own)})")
    logs = [night.host for night in nights if night.host in log_ends]
    if everything or len(nights) <= _SHOWN_HOSTS:
        parts.append(_each_host(nights))
    else:
        parts += [_by_outcome(nights), "fleet.md, in the results folder, has each host."]
        logs = logs[:_SHOWN_LOGS]
    for host in logs:
        parts += [Heading(f"The end of {host}'s log"), *log_ends[host]]
    return parts


def _each_host(nights: Sequence[Night]) -> Table:
    lines = [
        [n.host, n.gpu or "", n.driver or "", (n.run or "")[:8], n.outcome, n.summary]
        for n in nights
    ]
    return Table(["host", "GPU", "driver", "run", "outcome", "why"], lines)


def _by_outcome(nights: Sequence[Night]) -> Table:
    groups: dict[tuple[str, str], list[Night]] = {}
    for night in nights:
        groups.setdefault((night.outcome, night.gpu or ""), []).append(night)
    lines = [
        [outcome, gpu, str(len(own)), some(night.host for night in own), own[0].summary]
        for (outcome, gpu), own in groups.items()
    ]
    return Table(["outcome", "GPU", "hosts", "which", "why, on the first"], lines, (2,))
