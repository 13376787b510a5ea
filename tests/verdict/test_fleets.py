"""A fleet's verdict, and the forms that CI and a sign-off take, on copies of real nights."""

import random
import re
from collections import Counter
from contextlib import chdir
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from real_nights import H100, NEW, copy, edit, real, resampled, rows_of, write

import allocbench
from allocbench.store.nights import Night
from allocbench.store.run import Sample, Status
from allocbench.verdict.comparison import Verdict, compare
from allocbench.verdict.fleet import pooled
from allocbench.verdict.rule import Rule

POOL = "hot_load async-pool:release=max"


def small(run_id):
    return replace(real(run_id), rows=[*rows_of([real(run_id)], "hot_load")])


def host(name, factor=1, label=POOL, metric=None, seed=None, **facts):
    """One night on each driver: the real ones or, with a seed, nights resampled from them."""
    rng, facts = random.Random(seed), facts | {"host": name}
    make = copy if seed is None else lambda run, day, **own: resampled(run, day, rng, **own)
    old, new = make(small(H100[0]), 0, **facts), make(small(H100[1]), 1, driver=NEW, **facts)
    edit(rows_of([new], label), metric, lambda value: value * factor)
    return old, new


def stored(here, *hosts):
    return [write(here.results, run) for runs in hosts for run in runs]


def test_sixty_slower_hosts_fail_on_one_screen(here):
    stored(here, *(host(f"gpu{n:02}", 1.4 if n else 1) for n in range(61)))
    lines = here("compare", "580", "590", expect=1).stdout.splitlines()
    assert len(lines) <= 60
    assert lines[0].startswith("FAIL: 61 hosts")
    assert "async-pool" in lines[1]
    assert "60 of 61 hosts" in lines[1]
    assert lines[2] == "Compared: 61 of 61 hosts, and 1 suite (hot_load)."
    assert "user-mode only" in lines[3]
    assert sum(f"{POOL} cold_load " in line for line in lines[4:]) == 1
    assert "all but gpu00" in "".join(lines)


@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize(
    ("slowed", "factor", "label", "verdicts"),
    [
        (0, 1, POOL, {"pass": 30}),
        (30, 1.4, "hot_load cuda-malloc", {"fail": 30}),
        (10, 1.29, "hot_load rmm-pool", {"fail": 10, "pass": 20}),
        (1, 1.25, POOL, {"inconclusive": 1, "pass": 29}),
    ],
)
def test_hosts_with_one_gpu_are_pooled(slowed, factor, label, verdicts, seeded):
    hosts = [
        host(f"g{n}", factor if n < slowed else 1, label, "unload", n if seeded else None)
        for n in range(30)
    ]
    alone = [compare([old], [new], Rule()) for old, new in hosts]
    assert Verdict.FAIL not in [each.verdict for each in alone]
    assert Counter(each.verdict for each in pooled(alone, Rule())) == verdicts


def test_other_hosts_speak_for_a_noisy_one_but_not_for_a_slower_one():
    hosts = [host(f"g{n}", seed=n) for n in range(8)]
    edit(rows_of(hosts[0][1:], POOL), "unload", lambda value: value * 1.4, [0, 1])
    edit(rows_of(hosts[1][1:], POOL), "unload", lambda value: value * 1.16)
    alone = [compare([old], [new], Rule()) for old, new in hosts]
    assert [each.verdict for each in alone[:2]] == ["inconclusive"] * 2
    assert [each.verdict for each in pooled(alone, Rule())[:2]] == ["pass", "inconclusive"]


@pytest.mark.parametrize(
    ("status", "code"), [(Status.WRONG_DATA, 1), (Status.CRASHED, 3), (Status.OUT_OF_MEMORY, 3)]
)
def test_a_fault_on_a_host_with_no_old_run(here, status, code):
    _, new = host("fresh")
    new.rows[1].samples[1:] = [Sample(1, status, "it went wrong", round=1)]
    stored(here, host("well"), [new])
    why = here("compare", "580", "590", expect=code).stdout.splitlines()[1]
    assert "fresh" in why
    assert status in why


@pytest.mark.parametrize("name", ["well", "never-heard-of"])
def test_a_host_whose_latest_night_could_not_run(here, name):
    stored(here, host("well"), host("other"))
    here("compare", "580", "590")
    Night.not_run(name, "cuInit failed").save(here.results)
    why = here("compare", "580", "590", expect=3).stdout.splitlines()[1]
    assert name in why
    assert "cuInit failed" in why


def test_a_host_whose_nightly_record_is_damaged(here):
    stored(here, host("a"))
    (here.results / "a" / "latest.night").write_text('{"host":"a","outcome":"not ru')
    assert "latest.night is damaged" in here("compare", "580", "590", expect=3).stdout


def test_a_host_whose_only_files_are_damaged(here):
    for path in stored(here, host("well"), host("worn"))[2:]:
        path.write_bytes(b"\0" * 100)
    assert "damaged" in here.json("compare", "580", "590", expect=3)["not_compared"]["worn"]


def test_a_canary_passes_for_its_own_model_alone(here):
    stored(here, host("canary"), host("waiting")[:1])
    assert "Compared: 1 of 2 hosts" in here("compare", "580", "590").stdout
    stored(here, host("another", gpu="NVIDIA A100")[:1])
    found = here.json("compare", "580", "590", expect=3)
    assert found["gpu_models"] == {real(H100[0]).facts.gpu: "pass", "NVIDIA A100": "inconclusive"}
    assert "No host with NVIDIA A100" in found["open_points"][0]


def test_a_fleet_cannot_pass_on_the_few_hosts_that_reported(here):
    stored(here, *map(host, "abc"), host("d")[:1])
    here("compare", "580", "590", "--require-hosts", "75%")
    done = here("compare", "580", "590", "--require-hosts", "90%", expect=3)
    assert done.stdout.splitlines()[1].startswith("Only 3 of 4 hosts")
    found = allocbench.compare("580", "590", require_hosts=0.9, results=here.results)
    assert (found.verdict, found.to_dict()["coverage"]["compared"]) == ("inconclusive", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["580", "590", "--require-hosts", "90"], "not a percentage"),
        (["580", "590", "--require-hosts", "190%"], "from 0% to 100%"),
        (["a@580", "a@590", "--require-hosts", "90%"], "goes with two drivers"),
        (["580", "590", "--junit", "--json"], "can't be given together"),
        (["580", "590", "--html", "."], "it is a folder"),
    ],
)
def test_bad_usage(here, arguments, message):
    assert message in here.refusal("compare", *arguments)


def test_a_user_mode_trial_is_in_the_first_lines(here):
    old, new = host("a")
    new.facts.user_mode_only = True
    stored(here, (old, new), host("b"))
    assert "user-mode only on 1 of 2 hosts" in here("compare", "580", "590").stdout.splitlines()[3]


ODD = '<b>"&\x1b]]>'


def odd_fleet(here, factor):
    hosts = host("a", factor, metric="unload"), host("b"), host("c")[:1]
    for row in rows_of((run for runs in hosts for run in runs), POOL):
        row.allocator = ODD
    stored(here, *hosts)


@pytest.mark.parametrize("names", [("580", "590"), ("a@580", "a@590")])
@pytest.mark.parametrize(
    ("factor", "code", "tag"), [(1, 0, None), (1.25, 3, "error"), (3, 1, "failure")]
)
def test_junit_is_red_unless_the_verdict_is_a_pass(here, names, factor, code, tag):
    odd_fleet(here, factor)
    text = here("compare", *names, "--junit", expect=code).stdout
    root = ElementTree.fromstring(text)
    assert {each.tag for each in root.iter()} & {"error", "failure"} == {tag} - {None}
    assert int(root.get("tests")) == len(root.findall(".//testcase"))
    assert len(root.findall(".//skipped")) == (names[0] == "580")
    if tag:
        assert int(root.get(f"{tag}s")) == len(red := root.findall(f".//testcase[{tag}]"))
        assert red[-1].get("name") == 'hot_load <b>"&\\x1b]]>'
    with chdir(here.folder):
        assert allocbench.compare(*names).to_junit() == text


@pytest.mark.slow
@pytest.mark.parametrize("names", [("580", "590"), ("a@580", "a@590")])
def test_the_sign_off_is_one_page(here, names):
    odd_fleet(here, 3)
    assert here("compare", *names, "--html", "page.html", expect=1).stdout.startswith("FAIL")
    page = (here.folder / "page.html").read_text()
    assert "<h1>FAIL: " in page
    assert "<svg" in page
    assert '<b>"' not in page
    assert not re.search(r'<script|src=|href="(?!#|data:)', page)
