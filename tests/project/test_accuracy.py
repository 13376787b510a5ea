"""scripts/accuracy.py and scripts/spread.py. The peers' output here is made up, in their format."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import spread
import standin
from accuracy_parts import checks, peers, table, tasks
from accuracy_parts.readings import BARE, Failed, Pair, within

from allocbench import traces
from allocbench.store.run import Value

ROOT = Path(__file__).resolve().parents[2]
H2D, D2H, BOTH = (peers.NVBANDWIDTH_TESTS[work] for work in ("h2d", "d2h", "both"))


def passed(name, *rates):
    return {"name": name, "status": "Passed", "bandwidth_matrix": [rates], "sum": 999}


def nvbandwidth_output(*tests, **more):
    return json.dumps({"nvbandwidth": {"testcases": tests, **more}}, indent=1)


def test_nvbandwidth_gives_the_first_gpu_and_says_what_failed():
    output = nvbandwidth_output(
        passed(*H2D, "53.61", "12"), {"name": D2H[0], "status": "Running"}, error="it broke\n"
    )
    rates = peers.parse_nvbandwidth(f"a warning\n{output}\nmore", [*H2D, *D2H, *BOTH])
    assert rates.keys() == {*H2D, *D2H}
    assert rates[H2D[0]] == 53.61
    assert str(rates[D2H[0]]) == "it broke"


@pytest.mark.parametrize(
    "output",
    ["", "no such library", "{", nvbandwidth_output(), nvbandwidth_output(passed(*H2D, "N/A"))],
)
def test_nvbandwidth_without_a_figure(output):
    assert isinstance(peers.parse_nvbandwidth(output, H2D)[H2D[0]], Failed)


def test_rmm_replay_counts_only_if_it_played_every_call_on_one_thread():
    def report(threads):
        run = {"name": f"Pool Resource/threads:{threads}", "threads": threads, "iterations": 40}
        turns = [{"real_time": 20}, {"real_time": 12.5}, {"real_time": 3, "aggregate_name": "cv"}]
        return json.dumps({"benchmarks": [run | each | {"time_unit": "ms"} for each in turns]})

    assert peers.parse_rmm_replay("Total Events: 6\n", report(1), 6) == (0.0125, 40)
    for output, text in [("Total Events: 60\n", report(1)), ("Total Events: 6\n", report(2))]:
        with pytest.raises(Failed, match="did not play 6 calls"):
            peers.parse_rmm_replay(output, text, 6)
    with pytest.raises(Failed, match="no GPU"):
        peers.parse_rmm_replay("Total Events: 6\nno GPU\n", "", 6)


def test_rmm_replay_is_given_the_calls_that_we_play(tmp_path):
    recorded = traces.read(checks.RMM_LOG)
    trace = tasks.closed(recorded)
    assert (trace.events["block"][: len(recorded.events)] == recorded.events["block"]).all()
    assert trace.live_bytes(0)[-1] == 0
    peers.write_rmm_log(trace, tmp_path / "log.csv")
    assert traces.read(tmp_path / "log.csv").digest == trace.digest


@pytest.mark.parametrize(
    ("ours", "theirs", "met"),
    [(1040, 1000, True), (1060, 1000, False), (940, 1000, False), (60, 50, True), (70, 50, False)],
)
def test_a_target_of_a_share_or_a_gap(ours, theirs, met):
    assert within(0.05, nanoseconds=15).is_met([Pair(ours / 1e9, theirs / 1e9, BARE)]) is met


def test_a_row_is_judged_on_paired_ratios_and_never_mixes_yardsticks():
    found = [Pair(40, 40, "peer"), Pair(45, 50, "peer"), Pair(55, 55, "peer"), Pair(1, 2, BARE)]
    peer, bare = table.rows(checks.MEASURES["h2d"], found)
    assert (peer["result"], peer["rounds_met"]) == ("met", 2)
    assert peer["ratio"] == {"value": 1, "low": 0.9, "high": 1}
    assert (bare["yardstick"], bare["result"]) == (BARE, "missed")


def test_the_best_variant_is_not_the_luckiest():
    shares = {"lucky": (0.7, 0.7, 1.1), "steady": (0.8, 0.8, 0.8), "dropped out": (1.0,)}
    found = [Pair(share, 1, "copy", name) for name, each in shares.items() for share in each]
    found += [Pair(0.75, 0.75, "copy", "slower, under a low ceiling")] * 3
    (row,) = table.rows(checks.MEASURES["pipeline"], found)
    assert (row["variant"], row["result"]) == ("steady", "missed")


def test_spread_is_of_the_time_as_compared():
    slow_cpu = [Value(1.0, 1e-5, 1), Value(2.0, 2e-5, 1)]
    assert spread.spread_cells(slow_cpu, "seconds") == ["1", "1.00", "49.0%", "0.0%", "5%", "met"]
    assert spread.spread_cells([Value(8), Value(9)], "bytes")[-1] == "missed"


def test_a_round_on_the_standin(tmp_path):
    """The peer knows only `both`, and the driver has no pools and loses no other row by that."""
    peer, report = tmp_path / "peer", tmp_path / "report.json"
    output = nvbandwidth_output(passed(BOTH[0], "3"), passed(BOTH[1], "4"))
    peer.write_text(f"#!/bin/sh\necho '{output}'\n")
    peer.chmod(0o755)
    driver = standin.install(tmp_path / "driver", devices=1, no_pools=True)
    names = "loop,fork,h2d,both,kernel,call-cuda-malloc-small,call-async-pool-small"
    options = ["--only", names, "--copy-size", "1MiB", "--nvbandwidth", peer, "--json", report]
    libraries = f"{driver}{os.pathsep}{standin.build_nvml()}"
    done = subprocess.run(
        [sys.executable, ROOT / "scripts" / "accuracy.py", "1", *options],
        env=os.environ | {"LD_LIBRARY_PATH": libraries, "ALLOCBENCH_LOCK_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    rows = {row["name"]: row for row in json.loads(report.read_text())["rows"]}
    assert done.stdout.count("\n| ") == 2 + len(rows)
    assert "not supported" in rows.pop("call-async-pool-small")["reason"]
    both = rows.pop("both")
    assert (both["yardstick"], both["theirs"]) == ("nvbandwidth", 7)
    assert len(rows) == 7
    assert all(row["yardstick"].startswith("bare C") and row["ours"] > 0 for row in rows.values())
