import shlex
import signal
import subprocess
import time
from dataclasses import replace

import pytest
from cluster import Cluster, why_not
from commands import wait_for

from allocbench.errors import Refusal
from allocbench.nightly import prometheus, slurm
from allocbench.nightly import summary as fleet_report
from allocbench.nightly.fleet import Fleet, time_limit_seconds
from allocbench.runner.request import Request
from allocbench.store.history import History
from allocbench.store.nights import Night, worst_exit

AWKWARD = 'it\'s "$HOME" `id` 100%j \\ é'
CODES = {"pass": 0, "first night": 0, "fail": 1, "faulty": 1, "not run": 2, "inconclusive": 3}


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    if reason := why_not():
        pytest.skip(reason)
    made = Cluster(tmp_path_factory.mktemp("slurm"))
    try:
        made.start()
        yield made
    finally:
        made.stop()


@pytest.fixture
def cluster(daemons, cli):
    cli.env |= daemons.env
    yield daemons
    daemons.clear()


def tiny(cli, model="model.safetensors", **config):
    work = ["-s", "hot_load", "-a", "async-pool:release=max,prime=1MiB", "--rounds", 1]
    return [*cli.driver(devices=1, **config), *work, "--workload", cli.model([4096] * 4, model)]


def rows(results):
    """The table of fleet.md by host: GPU, driver, run, outcome and why."""
    lines = (results / "fleet.md").read_text().replace("\\", "").splitlines()
    cells = [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]
    return {host: rest for host, *rest in cells[2:]}


def test_each_node_costs_only_its_own_row(cli, cluster):
    results = cli.folder / AWKWARD
    (cli.folder / "n2.env").write_text("export PYTHONHOME=/nowhere\n")
    tomorrow = time.time() + 86400
    Night("n2", tomorrow, 0, "pass", "stale", last_success=1234, fleet_tag="other").save(results)
    (results / ".slurm").mkdir()
    (results / ".slurm/old.log").touch()
    done = cli(
        *("nightly", "--slurm", "n[1-2],off", "--slurm", "drained,nobody,n1", "--file-wait", "1s"),
        *("--results", AWKWARD, "--textfile", "all.prom", "--keep-days", 0),
        *tiny(cli, f"{AWKWARD}\n#SBATCH --hold.safetensors"),
        expect=2,
        SQUEUE_PARTITION="closed",
    )

    (run,) = History(results).entries
    assert (run.facts.host, run.facts.rounds) == ("n1", 1)
    assert {row.allocator for row in run.load().rows} == {"async-pool:release=max,prime=1MiB"}
    table = rows(results)
    assert list(table) == ["n2", "off", "drained", "nobody", "n1"]
    assert table["n1"][:4] == ["Stand-in GPU", "580.0.1+user-mode", run.facts.id[:8], "first night"]
    assert table["n2"][4].endswith("ended as FAILED (NonZeroExitCode), and left no result")
    assert table["off"][4].replace("*", "") == "the node is down (no power)"
    assert table["drained"][4].replace("*", "") == "the node is drained (new fans)"
    assert "Invalid node name" in table["nobody"][4]
    assert done.stdout.startswith("INCOMPLETE: ")
    assert "Stand-in GPU: first night (first night on 1)" in done.stdout
    assert "No module named 'encodings'" in done.stdout.partition("The end of n2's log")[2]

    metrics = (cli.folder / "all.prom").read_text().splitlines()
    assert 'allocbench_last_success_timestamp_seconds{host="n2"} 1234' in metrics
    assert 'allocbench_last_success_timestamp_seconds{host="off"} 0' in metrics
    for host in table:
        assert f'allocbench_exit_code{{host="{host}"}} {0 if host == "n1" else 2}' in metrics

    assert sorted(log.name[-7:] for log in results.glob(".slurm/*.log")) == ["-n1.log", "-n2.log"]
    subprocess.run(["git", "init", "-q"], cwd=results, check=True)
    listed = subprocess.check_output(["git", "status", "--porcelain"], cwd=results, text=True)
    assert listed.splitlines() == ["?? .gitignore", "?? n1/", "?? n2/"]


def test_a_failing_host_fails_its_own_gpu_model(cli, cluster):
    (cli.folder / "n2.env").write_text(
        "export STANDIN_NAME=Stand-in XL\nexport STANDIN_SERIAL=2\nexport STANDIN_DROP_COPIES=all\n"
    )
    done = cli("nightly", "--slurm", "n1,n2,off", *tiny(cli), expect=1)
    outcomes = {host: row[3] for host, row in rows(cli.results).items()}
    assert outcomes == {"n1": "first night", "n2": "faulty", "off": "not run"}
    assert done.stdout.splitlines()[2:4] == [
        "Stand-in GPU: first night (first night on 1)",
        "Stand-in XL: fail (faulty on 1)",
    ]


def test_a_job_that_is_pending_past_the_deadline_is_cancelled(cli, cluster):
    cli("nightly", "--slurm", "n2", "--partition", "closed", "--pending", "1s", expect=2)
    assert rows(cli.results)["n2"][4].endswith("still PENDING (PartitionDown) at its deadline")
    assert cluster.jobs() == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_our_jobs_and_no_others(cli, cluster, stop):
    (other,) = cluster("sbatch", "--parsable", "--hold", "--wrap=true")
    asked = ["--sbatch=--comment=a $b", "--account", "lab", "--wait", "10m"]
    fleet = cli.start("nightly", "--slurm", "n1", *asked, *tiny(cli, hang="cuInit"))
    try:
        wait_for(lambda: "RUNNING" in cluster.jobs())
        # 10 minutes of waiting, and 12 for each of 1 + 12 rounds
        assert cluster("squeue", "-h", "-tR", "-o%N|%k|%a|%l|%h") == ["n1|a $b|lab|2:46:00|NO"]
    finally:
        fleet.send_signal(stop)
        fleet.communicate(timeout=30)
    assert fleet.returncode == 128 + stop
    wait_for(lambda: cluster("squeue", "-h", "-o%i") == [other])


@pytest.mark.parametrize("nodes", ["", "n[1-", "n[2-1]", "-V", "/etc/hosts", "n1;id"])
def test_a_bad_host_list_is_refused(here, cluster, nodes):
    assert "is not a host list" in here.refusal("nightly", f"--slurm={nodes}", **cluster.env)
    assert not here.results.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--slurm", "n1"], "--slurm needs sbatch, which is not on PATH"),
        (["--slurm", "n1", "--host", "a"], "--host can't be given with --slurm"),
        (["--slurm", "n1", "-s", "hot_lod"], "unknown suite 'hot_lod'"),
        (["--slurm", "n1", "--sbatch", "low"], "--sbatch 'low' is not an option"),
        (["--partition", "main"], "--partition goes with --slurm"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(here, arguments, message):
    assert message in here.refusal("nightly", *arguments, PATH=str(here.folder))
    assert not here.results.exists()


class Scripted:
    """A Slurm and a clock, for what would take a real one minutes. `at(seconds)` is squeue."""

    def __init__(self, monkeypatch, results):
        self.now, self.cancelled = 0.0, []
        self.fleet = Fleet(results, [], file_wait_seconds=90)
        monkeypatch.setattr(slurm, "check_installed", lambda: None)
        monkeypatch.setattr(slurm, "_call", self._call)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(time, "sleep", self._sleep)

    def run(self, at):
        self._at = at
        self.fleet.run(["n1"], slurm.SlurmOptions(600, 3600, 1, False, None, None, ()))
        return self.fleet.nights["n1"]

    def write_result(self):
        """By a clock that is decades behind."""
        Night("n1", 1.0, 0, "pass", "", fleet_tag=self.fleet.tag).save(self.fleet.results)

    def _sleep(self, seconds):
        self.now += seconds

    def _call(self, tool, *arguments, script=""):
        if tool == "scancel":
            self.cancelled.append(arguments)
        if tool != "squeue":
            return {"scontrol": "n1\n", "sbatch": "7\n"}.get(tool, "")
        if (state := self._at(self.now)) is None:
            raise Refusal("Unable to contact slurm controller")
        return state and f"7|{state}\n"


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    return Scripted(monkeypatch, tmp_path)


@pytest.mark.parametrize(
    ("later", "fate", "seconds"),
    [
        ("TIMEOUT|TimeLimit", "ended as TIMEOUT (TimeLimit)", 100),
        ("NODE_FAIL|NodeDown", "ended as NODE_FAIL (NodeDown)", 100),
        ("COMPLETED|None", "ended as COMPLETED", 100),
        ("", "left the queue in an unknown state", 100),
        ("COMPLETING|None", "was cancelled, still COMPLETING at its deadline", 700),
        ("SUSPENDED|None", "was cancelled, still SUSPENDED at its deadline", 4200),
        (None, "was given up, as Slurm no longer answers", 4200),
    ],
)
def test_a_job_without_a_result_is_named_in_bounded_time(scripted, later, fate, seconds):
    night = scripted.run(lambda now: "RUNNING|None" if now < 100 else later)
    assert (night.exit_code, night.summary) == (2, f"Slurm job 7 {fate}, and left no result")
    assert seconds + 90 <= scripted.now <= seconds + 180
    assert (("7",) in scripted.cancelled) == ("cancelled" in fate)


def test_a_result_that_shows_late_is_waited_for(scripted):
    def squeue(now):
        if now > 60:
            scripted.write_result()
        return "COMPLETED|None"

    assert scripted.run(squeue).outcome == "pass"


def test_a_job_that_starts_as_it_is_cancelled_outlasts_a_silent_controller(scripted):
    def squeue(now):
        if not scripted.cancelled:
            return "PENDING|Priority"
        if now < 2000:
            return "RUNNING|None" if now < 1000 else None
        scripted.write_result()
        return "COMPLETED|None"

    assert scripted.run(squeue).outcome == "pass"
    assert scripted.cancelled[:-1] == [("--state=PENDING", "7")]


@pytest.mark.parametrize(
    ("extra", "variable"),
    [(["--clusters=far,other"], ""), (["-Mfar,other"], "wrong"), ([], "far,other")],
)
def test_jobs_are_watched_and_cancelled_on_their_own_cluster(
    scripted, monkeypatch, extra, variable
):
    """The local cluster has a node of the same name that is down, and a job with the same id."""
    asked = []

    def call(tool, *arguments, script=""):
        asked.append(" ".join([tool, *arguments]))
        local = {"sinfo": "n1|down|off", "squeue": "7|FAILED|None"}
        far = {"sinfo": "n1|idle|none", "squeue": "CLUSTER: far\n7|PENDING|Priority"}
        answers = far if any(each.startswith("--clusters=far") for each in arguments) else local
        return (answers | {"scontrol": "n1", "sbatch": "7;far"}).get(tool, "")

    monkeypatch.setattr(slurm, "_call", call)
    monkeypatch.setenv("SBATCH_CLUSTERS", variable)
    scripted.fleet.run(["n1"], slurm.SlurmOptions(600, 3600, 1, False, None, None, extra))
    assert "still PENDING (Priority)" in scripted.fleet.nights["n1"].summary
    cancels = [each for each in asked if each.startswith("scancel")]
    assert cancels[0] == "scancel --clusters=far --state=PENDING 7"
    name = f"--name=allocbench-{scripted.fleet.tag}"
    assert cancels[-2:] == [f"scancel --clusters={each} {name}" for each in ("far", "other")]


@pytest.mark.parametrize(
    ("options", "devices"),
    [
        ("--gpus=2", ["--devices=0,1"]),
        ("--gpus=2 --devices=3", ["--devices=3"]),
        ("--gpus=0", []),
        ("", []),
    ],
)
def test_an_exclusive_job_uses_only_the_gpus_that_were_asked_for(
    here, monkeypatch, options, devices
):
    words = []

    def call(tool, *arguments, script=""):
        words.extend(shlex.split(script))
        return "n1" if tool == "scontrol" else ""

    monkeypatch.setattr(slurm, "check_installed", lambda: None)
    monkeypatch.setattr(slurm, "_call", call)
    here("nightly", "--slurm=n1", "--no-report", *options.split(), expect=2)
    assert "--host=n1" in words
    assert [each for each in words if each.startswith("--devices")] == devices


def nights(*outcomes):
    return [Night(f"n{i}", 5, CODES[each], each, "") for i, each in enumerate(outcomes)]


@pytest.mark.parametrize(
    ("outcomes", "code", "verdict"),
    [
        (["pass", "inconclusive", "not run", "fail"], 1, "FAIL"),
        (["pass", "inconclusive", "not run"], 2, "INCOMPLETE"),
        (["not run"], 2, "NOT RUN"),
        (["pass", "inconclusive"], 3, "INCONCLUSIVE"),
        (["pass", "first night"], 0, "PASS"),
        (["first night"], 0, "FIRST NIGHT"),
    ],
)
def test_the_worst_host_decides(outcomes, code, verdict):
    assert worst_exit(nights(*outcomes)) == code
    assert fleet_report.document(nights(*outcomes), {}, "")[0].text.startswith(f"{verdict}:")


def test_the_textfile_describes_each_metric_once():
    first, second = nights("pass", "fail")
    lines = prometheus.textfile(first, replace(second, regressions=4)).splitlines()
    start = lines.index("# TYPE allocbench_regressions gauge")
    assert lines[start + 1 : start + 3] == [
        'allocbench_regressions{host="n0"} 0',
        'allocbench_regressions{host="n1"} 4',
    ]
    assert len(lines) == len(set(lines)) == 20


def test_the_time_limit_covers_the_wait_and_every_drivers_confirming_rounds():
    assert time_limit_seconds(Request("standard"), 1800) == 4.5 * 3600
    assert time_limit_seconds(Request("standard", drivers=["a", "b"]), 0) == 8 * 3600
