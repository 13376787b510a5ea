"""A fleet's verdict on one screen, and as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from allocbench.text import units
from allocbench.text.document import Document, Heading, Table
from allocbench.text.units import percent
from allocbench.verdict import documents
from allocbench.verdict.comparison import Comparison, Verdict
from allocbench.verdict.defaults import MARGIN
from allocbench.verdict.documents import STYLES, some
from allocbench.verdict.findings import Change, Finding
from allocbench.verdict.fleet import FleetVerdict, model_of

_SHOWN_FINDINGS, _SHOWN_GROUPS, _SHOWN_MODELS, _SHOWN_HOSTS = 10, 6, 6, 5
"""With these, a fleet of any size takes under 60 lines."""


class _Shared:
    """One finding, and the hosts of one GPU model that show it."""

    def __init__(self, changes: dict[str, Change], model: str, peers: Sequence[str]) -> None:
        self.first, self.hosts, self.model = next(iter(changes.values())), list(changes), model
        self._others = [host for host in peers if host not in changes]
        sizes = [change.change for change in changes.values() if change.change is not None]
        self.size = median(sizes) if sizes else None
        self.share = f"{len(changes)} of {len(peers)}"

    @property
    def how(self) -> str:
        """The middle host's change, unless that is not what the finding rests on."""
        slower = self.first.finding.fails and (self.size or 0) > MARGIN
        hidden = self.first.reason and not slower
        return self.first.extent if self.size is None or hidden else percent(self.size)

    @property
    def apart(self) -> str:
        if len(self.hosts) <= len(self._others):
            return some(self.hosts)
        return f"all but {some(self._others)}" if self._others else "all"


def _findings(fleet: FleetVerdict) -> list[_Shared]:
    """Each finding that keeps a host from passing, worst and commonest first."""
    groups: dict[tuple[str, Finding, str], dict[str, Change]] = {}
    peers: dict[str, list[str]] = {}
    for each in fleet.comparisons:
        peers.setdefault(model := model_of(each), []).append(host := each.new[-1].host)
        for change in (change for change in each.changes if change.finding.blocks_a_pass):
            groups.setdefault((model, change.finding, change.subject), {})[host] = change
    found = (_Shared(changes, model, peers[model]) for (model, *_), changes in groups.items())
    return sorted(found, key=lambda x: (x.first.finding.rank, -len(x.hosts), -(x.size or 0)))


def _with_verdict(fleet: FleetVerdict, verdict: Verdict) -> list[Comparison]:
    return [each for each in fleet.comparisons if each.verdict is verdict]


def _failures(fleet: FleetVerdict) -> list[str]:
    failed = {each.new[-1].host for each in _with_verdict(fleet, Verdict.FAIL)}
    found = [x for x in _findings(fleet) if x.first.finding.fails and failed.intersection(x.hosts)]
    lines = [
        f"{host}: {why}." for host, why in fleet.not_compared.items() if why.verdict is Verdict.FAIL
    ]
    if found:
        first, more = found[0], some(each.first.allocator for each in found[1:])
        lines.insert(
            0,
            f"{first.first.subject}: {first.how} on {first.share} hosts with {first.model}"
            + (f"; and {units.count(len(found) - 1, 'more finding')}, in {more}." if more else "."),
        )
    return lines


def open_points(fleet: FleetVerdict) -> list[str]:
    """Says what keeps the fleet from passing, other than a failure."""
    points = []
    if fleet.is_short_of_hosts:
        points.append(
            f"Only {len(fleet.comparisons)} of {fleet.host_count} hosts were compared, and "
            f"--require-hosts asks for {100 * fleet.required_share:g}%."
        )
    if models := fleet.uncovered_models:
        points.append(f"No host with {some(models)} was compared: measure one, or use --hosts.")
    groups: tuple[Mapping[str, str], ...] = (
        {h: why for h, why in fleet.not_compared.items() if why.verdict is Verdict.INCONCLUSIVE},
        {c.new[-1].host: documents.gist(c) for c in _with_verdict(fleet, Verdict.INCONCLUSIVE)},
    )
    for state, group in zip(("Not compared", "Inconclusive"), groups, strict=True):
        if group:
            host, why = next(iter(group.items()))
            points.append(f"{state}: {some(group)}. On {host}: {why.removesuffix('.')}.")
    return points


def _coverage(fleet: FleetVerdict) -> str:
    suites = Counter(suite for each in fleet.comparisons for suite in each.suites)
    hosts = len(fleet.comparisons)
    named = (name if count == hosts else f"{name} on {count}" for name, count in suites.items())
    return (
        f"Compared: {hosts} of {units.count(fleet.host_count, 'host')}, and "
        f"{units.count(len(suites), 'suite')} ({some(sorted(named), 10) or 'none'})."
    )


def _user_mode(fleet: FleetVerdict) -> str:
    count = sum(bool(documents.user_mode_remark(each)) for each in fleet.comparisons)
    if not count:
        return "Both drivers were installed: no host's trial was user-mode only."
    return (
        f"The trial was user-mode only on {count} of {len(fleet.comparisons)} hosts: "
        "libcuda changed there, and the kernel driver didn't."
    )


def title(fleet: FleetVerdict) -> str:
    old = some(each.old[-1].driver_label for each in fleet.comparisons)
    new = some(each.new[-1].driver_label for each in fleet.comparisons)
    hosts = units.count(len(fleet.comparisons), "host")
    return f"{fleet.verdict.upper()}: {hosts}, each against itself, {old} → {new}"


def opening(fleet: FleetVerdict) -> list[str]:
    """The lines under the title: why, what is covered, and then each GPU model."""
    why, *more = [*_failures(fleet)[:3], *open_points(fleet)] or [
        "Every metric is within its limit."
    ]
    lines = [why, _coverage(fleet), _user_mode(fleet), *more]
    if fleet.verdict is Verdict.INCONCLUSIVE:
        unsettled = _with_verdict(fleet, Verdict.INCONCLUSIVE)[:1]
        lines += [
            f"On {c.new[-1].host}. {text}" for c in unsettled if (text := documents.settling(c))
        ]
    models = sorted(fleet.by_gpu_model().items(), key=lambda x: -list(Verdict).index(x[1]))
    for model, verdict in models[:_SHOWN_MODELS]:
        counts = Counter(str(c.verdict) for c in fleet.comparisons if model_of(c) == model)
        counts.update("not compared" for why in fleet.not_compared.values() if why.gpu == model)
        lines.append(f"{model}: {verdict} ({', '.join(f'{n} {x}' for x, n in counts.items())})")
    if rest := models[_SHOWN_MODELS:]:
        lines.append(some(f"{model}: {verdict}" for model, verdict in rest))
    return lines + _remarks(fleet)


def _remarks(fleet: FleetVerdict) -> list[str]:
    tests = {
        "The runs are from different cards": lambda c: len(c.cards) > 1,
        "The CPU reference moved by over the margin": lambda c: (
            abs(c.host_state.reference) > c.rule.margin
        ),
        "Options leave measurements out": lambda c: c.rows_left_out or c.excused,
        "Measurements fail on both drivers": lambda c: any(
            x.finding is Finding.STILL_BROKEN for x in c.changes
        ),
        "A newer run is left out": lambda c: (
            c.left_out[1] and c.left_out[1][-1].started > c.new[-1].started
        ),
        "Too few rounds for a decision": lambda c: (
            c.old[-1].is_indicative or c.new[-1].is_indicative
        ),
    }
    found = {
        text: [c.new[-1].host for c in fleet.comparisons if test(c)] for text, test in tests.items()
    }
    return [f"{text}: on {some(hosts)}." for text, hosts in found.items() if hosts]


def _cut(title: str, table: Table, most: int | None) -> Document:
    if not table.lines:
        return []
    shown = Table(table.headings, table.lines[:most], table.right)
    left = len(table.lines) - len(shown.lines)
    return [Heading(title), shown, *[f"{left:,} more are listed by `compare --all`."] * bool(left)]


def findings_table(fleet: FleetVerdict) -> Table:
    several = len({*map(model_of, fleet.comparisons)}) > 1
    lines = [
        [x.first.finding, x.first.subject, x.how, *[x.model] * several, x.share, x.apart]
        for x in _findings(fleet)
    ]
    return Table(["finding", "measurement", "change", *["GPU"] * several, "hosts", "which"], lines)


def _worst_first(fleet: FleetVerdict) -> list[Comparison]:
    return sorted(fleet.comparisons, key=lambda each: -list(Verdict).index(each.verdict))


def hosts_table(fleet: FleetVerdict) -> Table:
    lines = [
        [c.new[-1].host, model_of(c), c.verdict, documents.gist(c), documents.evidence(c)]
        for c in _worst_first(fleet)
    ]
    lines += [[h, why.gpu or "", "not compared", why, ""] for h, why in fleet.not_compared.items()]
    return Table(["host", "GPU", "verdict", "why", "runs"], lines)


def _apart_table(fleet: FleetVerdict) -> Table:
    """The hosts that don't share their model's commonest verdict, and those with none."""
    groups: dict[tuple[str, str], list[str]] = {}
    usual = Counter((model_of(each), each.verdict) for each in fleet.comparisons)
    for each in _worst_first(fleet):
        commonest = next(key for key, _ in usual.most_common() if key[0] == model_of(each))
        if each.verdict is not commonest[1]:
            groups.setdefault((each.verdict, model_of(each)), []).append(each.new[-1].host)
    absent = sorted(fleet.not_compared.items(), key=lambda x: -list(Verdict).index(x[1].verdict))
    for host, why in absent:
        groups.setdefault(("not compared", why), []).append(host)
    lines = [[state, str(len(x)), some(x, 8), what] for (state, what), x in groups.items()]
    return Table(["verdict", "hosts", "which", "GPU, or why"], lines, (1,))


def details(fleet: FleetVerdict, everything: bool = False) -> Document:
    parts = _cut("Findings", findings_table(fleet), None if everything else _SHOWN_FINDINGS)
    if not everything and fleet.host_count > _SHOWN_HOSTS:
        return parts + _cut("Hosts that stand apart", _apart_table(fleet), _SHOWN_GROUPS)
    parts += [Heading("Hosts"), hosts_table(fleet)]
    for comparison in _worst_first(fleet) if everything else ():
        parts += documents.document(comparison, everything)
    return parts


def document(fleet: FleetVerdict, everything: bool = False) -> Document:
    heading = Heading(title(fleet), STYLES[fleet.verdict])
    return [heading, *opening(fleet), *details(fleet, everything)]


def as_json(fleet: FleetVerdict) -> dict[str, Any]:
    hosts = [documents.as_json(comparison) for comparison in fleet.comparisons]
    changes = [change for host in hosts for change in host.pop("changes")]
    changes.sort(key=lambda change: (change["finding"].rank, -(change["change"] or 0)))
    keys = "finding", "suite", "allocator", "params", "metric"
    return {
        "verdict": fleet.verdict,
        "open_points": open_points(fleet),
        "coverage": {
            "compared": len(fleet.comparisons),
            "hosts": fleet.host_count,
            "required": fleet.required_share,
            "suites": sorted({suite for each in fleet.comparisons for suite in each.suites}),
        },
        "gpu_models": fleet.by_gpu_model(),
        "findings": [
            {key: getattr(each.first, key) for key in keys}
            | {"gpu": each.model, "change": each.size, "hosts": each.hosts}
            for each in _findings(fleet)
        ],
        "changes": changes,
        "differences": [each for host in hosts for each in host.pop("differences")],
        "hosts": {host["new"][-1]["host"]: host for host in hosts},
        "not_compared": fleet.not_compared,
    }
