"""The Python API gives what the commands give, and prints nothing."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from commands import SIZES

import allocbench

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
RUN = RESULTS / "reference-standard/20270102T143843-49db9e97.jsonl"
SNAPSHOT = ROOT / "tests/traces/data/gpt2_train.pickle.gz"
DRIVERS = ("reference-h200@580", "reference-h200@590")


@pytest.mark.parametrize(
    ("call", "command"),
    [
        (lambda: allocbench.load(RUN), ["show", RUN]),
        (lambda: allocbench.load(RESULTS), ["show", "--results", RESULTS]),
        (lambda: allocbench.read_trace(SNAPSHOT), ["inspect", SNAPSHOT]),
        (
            lambda: allocbench.compare(*DRIVERS, results=RESULTS),
            ["compare", *DRIVERS, "--results", RESULTS],
        ),
        pytest.param(
            lambda: allocbench.recommend(framework="cuda", results=RESULTS),
            ["recommend", "--framework", "cuda", "--results", RESULTS],
            marks=pytest.mark.no_driver,
        ),
    ],
)
def test_a_result_equals_the_commands_json(here, capfd, call, command):
    found = call().to_dict()
    assert capfd.readouterr() == ("", "")
    assert found == here.json(*command)


def test_a_folder_becomes_a_data_frame():
    results = allocbench.load(RESULTS)
    frame = pandas.DataFrame(results.records())
    assert frame["run"].nunique() == len(list(RESULTS.glob("*/*.jsonl")))
    assert pandas.to_datetime(frame["date"]).is_monotonic_increasing
    assert frame["driver"].str.startswith("590").any()
    run = allocbench.load(RUN).to_dict()
    row = next(each for each in run["results"] if each["suite"] == "churn" and each["metrics"])
    metric, figures = next(iter(row["metrics"].items()))
    wanted = {"run": run["run"]["id"], "allocator": row["allocator"], "metric": metric}
    wanted |= {"workload_hash": row["workload"], **row["params"]}
    found = frame[(frame[list(wanted)] == pandas.Series(wanted)).all(axis="columns")]
    assert list(found["value"]) == [figures["value"]]


def test_loaded_runs_can_be_compared():
    old, new = (allocbench.load(RESULTS, name) for name in DRIVERS)
    assert allocbench.compare(old, new).verdict == "pass"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: allocbench.load("nowhere"), "nowhere"),
        (lambda: allocbench.load(SNAPSHOT), "`read_trace` reads traces"),
        (lambda: allocbench.read_trace("nowhere"), "No such file"),
        (lambda: allocbench.run("hot_lode"), "did you mean 'hot_load'"),
        (lambda: allocbench.run(allocators="async-pool:release=lots"), "'release' of async-pool"),
        (lambda: allocbench.run(rounds=0), "rounds must be a whole number"),
        (lambda: allocbench.run(devices=[-1]), "unknown device -1"),
        (lambda: allocbench.recommend(goal="speed"), "--goal"),
        (lambda: allocbench.compare(allocbench.load(RESULTS), RUN), "a side has"),
        (lambda: allocbench.compare(*DRIVERS, margin=-1, results=RESULTS), "margin"),
    ],
)
def test_bad_input_raises_the_one_error(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(allocbench.Refusal, match=re.escape(message)):
        call()


NOTEBOOK = """
import json, sys, threading
import allocators, allocbench

model, *drivers = sys.argv[1:]
held = allocators.create("cuda-malloc").allocate(1 << 20)
found = []
def cell():
    options = dict(workload=model, drivers=drivers, rounds=1)
    found.append(allocbench.run("hot_load", "cuda-malloc", **options))
(thread := threading.Thread(target=cell)).start()
thread.join()
open("found.json", "w").write(json.dumps(found[0].to_dict()))
"""


def test_a_run_from_a_thread_of_a_process_that_has_started_cuda(cli, any_driver):
    folders = any_driver[1:]
    path = {"LD_LIBRARY_PATH": f"{folders[0]}:{cli.env['LD_LIBRARY_PATH']}"} if folders else {}
    command = [sys.executable, "-c", NOTEBOOK, cli.model(SIZES), *folders]
    done = subprocess.run(command, cwd=cli.folder, env=cli.env | path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    found = json.loads((cli.folder / "found.json").read_text())
    assert found == cli.json("show")
    assert (found["results"][0]["status"], found["run"]["disturbed"]) == ("ok", None)


def test_the_manuals_code_runs(cli):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    code = code.replace("rounds=3", f"rounds=1, workload='{cli.model(SIZES)}'")
    environment = cli.env | {"LD_LIBRARY_PATH": cli.driver(devices=1)[1]}
    done = subprocess.check_output([sys.executable, "-c", code], cwd=cli.folder, env=environment)
    assert b"async-pool" in done


def test_importing_it_loads_nothing_heavy():
    code = "import allocbench, allocbench.cli, sys; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
