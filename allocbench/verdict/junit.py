"""A verdict as JUnit's XML. What is inconclusive is an error, as CI shows a skipped test green."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree import ElementTree as xml

from allocbench.text.plain import printable
from allocbench.verdict import documents, fleet_documents
from allocbench.verdict.comparison import Comparison, Verdict
from allocbench.verdict.findings import Change
from allocbench.verdict.fleet import FleetVerdict

_TAGS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    name: str
    tag: str | None
    """None if it passed."""
    lines: list[str]


def _cases(comparison: Comparison) -> Iterator[_Case]:
    """The host's verdict, and then each suite with each allocator."""
    yield _Case("verdict", _TAGS.get(comparison.verdict), documents.opening(comparison))
    groups: dict[str, list[Change]] = {}
    for change in comparison.changes:
        groups.setdefault(f"{change.suite} {change.allocator}", []).append(change)
    for name, changes in sorted(groups.items()):
        opened = [change for change in changes if change.finding.blocks_a_pass]
        fails = comparison.verdict is Verdict.FAIL and any(c.finding.fails for c in opened)
        lines = [f"{c.subject}: {c.finding} ({c.extent})" for c in opened]
        yield _Case(name, "failure" if fails else "error" if opened else None, lines)


def _add(root: xml.Element, name: str, cases: Iterable[_Case]) -> None:
    suite = xml.SubElement(root, "testsuite", name=printable(name))
    for case in cases:
        names = {"classname": printable(f"allocbench.{name}"), "name": printable(case.name)}
        element = xml.SubElement(suite, "testcase", names)
        if lines := [*map(printable, case.lines)]:
            message = {"message": lines[0]} if case.tag else {}
            xml.SubElement(element, case.tag or "system-out", message).text = "\n".join(lines)


def report(fleet: FleetVerdict, is_fleet: bool) -> str:
    """Returns one test suite for each host, after one for the fleet as a whole."""
    root = xml.Element("testsuites", name="allocbench")
    if is_fleet:
        whole = _Case("verdict", _TAGS.get(fleet.verdict), fleet_documents.opening(fleet))
        absent = fleet.not_compared.items()
        cases = (_Case(host, _TAGS.get(why.verdict, "skipped"), [why]) for host, why in absent)
        _add(root, "fleet", [whole, *cases])
    for comparison in fleet.comparisons:
        _add(root, comparison.new[-1].host, _cases(comparison))
    for element in (root, *root):
        for attribute, tag in {"tests": "testcase", **_COUNTS}.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    xml.indent(root)
    text: bytes = xml.tostring(root, "us-ascii", xml_declaration=True)
    return text.decode() + "\n"
