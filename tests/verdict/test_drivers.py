"""Verdicts on stand-in drivers, end to end: side by side, and night by night."""

import re

import pytest

from allocbench.nightly import baselines
from allocbench.store.history import History

FAULTS = {"slow": {"slow": "cuMemAllocFromPoolAsync:200"}, "no pools": {"no_pools": True}}
# A shared CI machine can't bound a slowdown as closely as a GPU host does.
LOOSE = ["--margin", "200%", "--limit", "2000%", "--system-limit", "2000%"]


def work(cli):
    return ["-shot_load", "--workload", cli.model([512] * 100), "-aasync-pool", *LOOSE]


def failing(changes):
    return {
        change["allocator"]
        for change in changes
        if change["finding"] in ("worse", "stopped working") and change["suite"] != "probe"
    }


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_driver_fails_side_by_side(cli, here, fault):
    drivers = cli.driver("a", devices=1) + cli.driver("b", "590.1", devices=1, **FAULTS[fault])
    done = cli("run", *drivers, "--rounds", 5, *work(cli), expect=1)
    assert re.search(r"^FAIL: .*@580.0.1\+user-mode .* → .*@590.1\+user-mode", done.stdout, re.M)
    assert "for 12 more rounds" in done.stderr
    host = History(cli.results).hosts[0]
    result = here.json("compare", f"{host}@580", f"{host}@590", *LOOSE, expect=1)
    assert (result["design"], failing(result["changes"])) == ("interleaved", {"async-pool"})
    assert len(History(cli.results).find(f"{host}@580").load().rows[0].samples) == 5 + 12


def test_an_equal_driver_passes(cli, here):
    drivers = cli.driver("a", devices=1) + cli.driver("b", "590.1", devices=1)
    assert "\nPASS: " in cli("run", *drivers, "--rounds", 5, *work(cli)).stdout

    for path in cli.results.glob("*/*.jsonl"):  # as if stopped at the very end
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert "started with margin 2.0, not 0.05" in here.refusal("run", "--resume", "--margin", "5%")
    resumed = " ".join(cli("run", "--resume", "--limit", "2000%").stdout.split())
    assert "the margin is 200%" in resumed
    assert set(re.findall(r"the limit is (\S+%)", resumed)) == {"2000%"}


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
    done = cli(*options, "--wait", "0.2s", expect=2, STANDIN_BUSY_FILE=str(busy))
    assert "gave up after 0.2 s: another process is computing" in done.stderr
    assert 'allocbench_exit_code{host="h"} 2' in (cli.results / "h" / "allocbench.prom").read_text()

    cli(*options, "--allow-busy", STANDIN_BUSY_FILE=str(busy))
    assert baselines.current(History(cli.results), "h") == []

    waiting = cli.start(*options, "--wait", "5s", STANDIN_BUSY_FILE=str(busy))
    assert "Waiting up to 5 s" in waiting.stderr.readline()
    busy.unlink()
    assert "starts the host's baseline" in waiting.communicate()[0]


def test_a_night_rebuilds_the_report(cli):
    options = ["nightly", *cli.driver(devices=1), "--host", "h", "--rounds", 1, *work(cli)]
    cli(*options, "--profile", "quick")
    assert "Stand-in GPU" in (cli.folder / "report" / "index.html").read_text()
