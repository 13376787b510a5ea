"""Verdicts on stand-in drivers, end to end: side by side, and night by night."""

import re

import pytest

from allocbench.nightly import baselines
from allocbench.store.history import History
from allocbench.store.nights import Night

FAULTS = {"slow": {"slow": "cuMemAllocFromPoolAsync:200"}, "no pools": {"no_pools": True}}
# A shared CI machine can't bound a slowdown as closely as a GPU host does.
LOOSE = ["--margin", "200%", "--limit", "2000%", "--system-limit", "2000%"]


def work(cli):
    return ["-shot_load", "--workload", cli.model([512] * 100), "-aasync-pool", "-aslab", *LOOSE]


def failing(changes):
    return {
        change["allocator"]
        for change in changes
        if change["finding"] in ("worse", "stopped working") and change["suite"] != "probe"
    }


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_driver_fails_side_by_side(cli, fault):
    drivers = cli.driver("a", devices=1) + cli.driver("b", "590.1", devices=1, **FAULTS[fault])
    done = cli("run", *drivers, "--rounds", 5, *work(cli), expect=1)
    assert re.search(r"^FAIL: .*@580.0.1\+user-mode .* → .*@590.1\+user-mode", done.stdout, re.M)
    assert "for 12 more rounds" in done.stderr
    host = History(cli.results).hosts[0]
    result = cli.json("compare", f"{host}@580", f"{host}@590", *LOOSE, expect=1)
    assert (result["design"], failing(result["changes"])) == ("interleaved", {"async-pool"})
    assert len(History(cli.results).find(f"{host}@580").load().rows[0].samples) == 5 + 12


def test_an_equal_driver_passes(cli):
    drivers = cli.driver("a", devices=1) + cli.driver("b", "590.1", devices=1)
    assert "\nPASS: " in cli("run", *drivers, "--rounds", 5, *work(cli)).stdout

    for path in cli.results.glob("*/*.jsonl"):  # as if stopped at the very end
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert "started with margin 2.0, not 0.05" in cli.refusal("run", "--resume", "--margin", "5%")
    resumed = " ".join(cli("run", "--resume", "--limit", "2000%").stdout.split())
    assert "the margin is 200%" in resumed
    assert set(re.findall(r"the limit is (\S+%)", resumed)) == {"2000%"}


def test_a_fleets_nights_before_and_after_a_driver_change(cli):
    def night(host, version, expect, **fault):
        folder = cli.driver(host, version, devices=1, **fault)[1]
        path = f"{folder}:{cli.env['LD_LIBRARY_PATH']}"  # as a real installation is found
        cli(
            "nightly",
            "--no-report",
            "--host",
            host,
            "--rounds",
            5,
            *work(cli),
            expect=expect,
            LD_LIBRARY_PATH=path,
        )
        return Night.load(cli.results, host)

    def baseline(host):
        return [entry.facts.driver for entry in baselines.current(History(cli.results), host)]

    faults = {"fine": {}, "slow": FAULTS["slow"], "poolless": FAULTS["no pools"]}
    for host, fault in faults.items():
        assert night(host, "570.1", 0).outcome == "first night"
        good = night(host, "570.1", 0)
        assert good.outcome == "pass"
        latest = night(host, "580.1", 1 if fault else 0, **fault)
        assert baseline(host) == ["570.1"] * 2
        if fault:
            assert "async-pool" in latest.summary
            assert "async-pool" in (cli.results / host / "nightly.md").read_text()
            stamp = f'allocbench_last_success_timestamp_seconds{{host="{host}"}} {good.ended:.0f}\n'
            assert stamp in (cli.results / host / "allocbench.prom").read_text()

    assert night("slow", "580.1", 1, **faults["slow"]).outcome == "fail"  # never the norm by itself
    fleet = cli.json("compare", "570", "580", *LOOSE, expect=1)
    verdicts = {host: each["verdict"] for host, each in fleet["hosts"].items()}
    assert verdicts == {"fine": "pass", "slow": "fail", "poolless": "fail"}
    assert failing(fleet["changes"]) == {"async-pool"}

    cli("accept", "slow")
    assert night("slow", "580.1", 0, **faults["slow"]).outcome == "pass"
    assert baseline("slow") == ["580.1"] * 2


def test_a_night_that_cannot_resume_starts_afresh(cli):
    options = ["nightly", "--no-report", "--host", "h", "--rounds", 1, "--resume", *work(cli)]
    cli(*options, *cli.driver(devices=1))
    next(cli.results.glob("h/*.baseline")).unlink()
    (path,) = cli.results.glob("h/*.jsonl")
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))
    done = cli(*options, *cli.driver(version="590.1", devices=1))
    assert "the driver has changed" in done.stderr
    assert [entry.facts.complete for entry in History(cli.results).entries] == [False, True]


def test_a_night_waits_for_a_busy_gpu_and_then_gives_up(cli):
    (busy := cli.folder / "busy").write_text("4242\n")
    options = [
        "nightly",
        "--no-report",
        *cli.driver(devices=1),
        "--host",
        "h",
        "--rounds",
        1,
        *work(cli),
    ]
    done = cli(*options, "--wait", "1s", expect=2, STANDIN_BUSY_FILE=str(busy))
    assert "gave up after 1 s: another process is computing" in done.stderr
    assert 'allocbench_exit_code{host="h"} 2' in (cli.results / "h" / "allocbench.prom").read_text()

    cli(*options, "--allow-busy", STANDIN_BUSY_FILE=str(busy))
    cli(*options, "--profile", "quick")
    assert baselines.current(History(cli.results), "h") == []

    waiting = cli.start(*options, "--wait", "20s", STANDIN_BUSY_FILE=str(busy))
    assert "Waiting up to 20 s" in waiting.stderr.readline()
    busy.unlink()
    assert "starts the host's baseline" in waiting.communicate()[0]


def test_a_night_rebuilds_the_report_and_outlives_its_failure(cli):
    options = ["nightly", *cli.driver(devices=1), "--host", "h", "--rounds", 1, *work(cli)]
    cli(*options, "--profile", "quick")
    assert "Stand-in GPU" in (cli.folder / "report" / "index.html").read_text()
    assert "was not rebuilt" in cli(*options, "--out", "/dev/null/report").stderr
