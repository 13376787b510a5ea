"""Stock asv commands, with the checkout's configuration."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from asv import commands

from allocbench.asv_bridge.plugin import CONFIGURATION
from allocbench.store.history import History

ROOT = Path(__file__).parents[2]
# The one default workload that is small enough for the stand-in.
WORK = ["-s", "churn", "-a", "async-pool:release=max"]
BENCHMARK = "churn.Churn.track_per_call"


@pytest.fixture
def asv(cli):
    (cli.folder / "asv.conf.json").write_text((ROOT / "asv.conf.json").read_text())
    (cli.folder / "benchmarks").symlink_to(ROOT / "benchmarks")

    def call(*arguments, **variables):
        environment = cli.env | {"HOME": str(cli.folder), **variables}
        command = [sys.executable, "-m", "asv", *arguments]
        done = subprocess.run(
            command, cwd=cli.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return call


def test_the_checkout_and_the_harness_configure_asv_alike():
    assert json.loads((ROOT / "asv.conf.json").read_text()).items() >= CONFIGURATION.items()


def test_runs_are_points_on_asvs_graphs(cli, asv):
    for version in ("580.1", "590.1"):
        cli("run", *cli.driver(version=version, devices=1), "--host", "h", "--rounds", 2, *WORK)
    old, new = History(cli.results).entries
    assert new.facts.id[:8] in asv("show")
    assert BENCHMARK in asv("compare", "h@580", "h@590")

    stored = json.loads(new.asv_path.read_text())
    columns = dict(zip(stored["result_columns"], stored["results"][BENCHMARK], strict=False))
    ours = [result["metrics"]["per_call"]["samples"] for result in cli.json("show")["results"]]
    assert [samples for samples in columns["samples"] if samples] == ours

    asv("publish")
    site = cli.folder / ".asv" / "html"
    (graph,) = (p for p in site.glob(f"graphs/**/{BENCHMARK}.json") if "summary" not in p.parts)
    assert [revision for revision, _ in json.loads(graph.read_text())] == [0, 1]
    index = json.loads((site / "index.json").read_text())
    assert index["revision_to_hash"] == {"0": old.facts.id, "1": new.facts.id}
    assert index["tags"] == {"h@580.1+user-mode": 0, "h@590.1+user-mode": 1}


def test_a_bare_asv_run_measures_and_prints_but_stores_nothing(cli, asv):
    assert "No problems found" in asv("check")
    asv("machine", "--yes")
    pattern = r"churn.*(per_call|peak_bytes)\('async-pool:release=max', 'pattern=small'"
    text = asv(
        "run", "-b", pattern, LD_LIBRARY_PATH=cli.driver(devices=1)[1], ALLOCBENCH_ROUNDS="1"
    )
    cells = [
        line.split()[-1] for line in text.splitlines() if "release=max" in line and "small" in line
    ]
    assert len(cells) == 2
    assert all(cell[0].isdigit() for cell in cells), text
    assert not cli.results.exists()


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("compare reference-h200@580 reference-h200@590", "hot_load.HotLoad.track_warm_load"),
        ("show", "reference-calibration"),
        ("publish", "Writing index"),
    ],
)
def test_a_fresh_clone_with_several_hosts_needs_no_set_up(cli, asv, command, text):
    for host in ROOT.glob("results/reference-*"):
        shutil.copytree(host, cli.results / host.name)
    assert text in asv(*command.split())


REFUSED = {
    "find reference-h200@580..reference-h200@590 hot_load": "report",
    "continuous reference-h200@580 reference-h200@590": "compare",
    "profile churn.Churn.track_per_call": "run",
    "rm -y benchmark=*": "nightly",
    "run NEW": "run",
    "run HEAD": "run",
    "run --set-commit-hash reference-h200@580": "run",
    "run -E virtualenv": "run --python",
    "check -E virtualenv": "run --python",
    "setup": "doctor",
    "show nonsense": "show",
    "show aca33bdd": "show",
    "compare 580 590": "compare",
    "compare reference-h200 reference-calibration": "compare",
    "publish -o results": "report",
    "publish -o .": "report",
    "publish -o results/reference-h200": "report",
    "publish nonsense..HEAD": "report",
    "gh-pages --no-push": "report",
    "preview": "report --serve",
}
WORKING = ("update", "quickstart", "machine --yes", "show 85cc97c9", "publish")
EACH_IN_TURN = """
import io, json, sys
from contextlib import redirect_stderr, redirect_stdout
from asv.main import main

for words in json.loads(sys.argv[1]):
    sys.argv, text = ["asv", *words.split()], io.StringIO()
    with redirect_stdout(text), redirect_stderr(text):
        try:
            main()
        except SystemExit as end:
            code = end.code
    print(json.dumps([code, text.getvalue()]))
"""


@pytest.mark.usefixtures("asv")
def test_each_stock_command_works_or_is_refused_in_one_line_and_changes_no_run(cli):
    for host in ROOT.glob("results/reference-*"):
        shutil.copytree(host, cli.results / host.name)
    (cli.results / "benchmarks.json").write_text("{")
    next(cli.results.glob("*/*e730fe6d.jsonl")).unlink()  # asv's record of it stays
    next(cli.results.glob("*/aca33bdd-*.json")).unlink()  # a run that asv has no record of
    files = {path: path.read_bytes() for path in cli.results.rglob("*.*")}
    tried = [*REFUSED, *WORKING]
    assert {each.split()[0] for each in tried} | {"help"} == {*commands.make_argparser()[1].choices}

    command = [sys.executable, "-c", EACH_IN_TURN, json.dumps(tried)]
    environment = cli.env | {"HOME": str(cli.folder)}
    lines = subprocess.check_output(
        command, cwd=cli.folder, env=environment, input="1\n", text=True
    )
    for words, (code, text) in zip(tried, map(json.loads, lines.splitlines()), strict=True):
        if words in REFUSED:
            assert code == 2, (words, text)
            assert re.fullmatch(rf"asv \S+: .*`allocbench {REFUSED[words]}.*\n", text), text
        else:
            assert code == (words == "quickstart"), (words, text)  # which finds its files there
    assert {path: path.read_bytes() for path in cli.results.rglob("*.*")} == files
