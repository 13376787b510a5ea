"""What the first release offered. These tests and their data never change."""

import csv
import importlib
import io
import json
import re
import shutil
from functools import reduce
from pathlib import Path

import pytest
import surface
from commands import wait_for

import allocators
from allocators.registry import BUILT_IN

DATA = Path(__file__).with_name("data")
FIRST_RUN = "b3b9fabd"


def pinned(name):
    return json.loads((DATA / f"{name}.json").read_text())


@pytest.fixture
def stored(cli):
    shutil.copytree(DATA / "results", cli.results)
    return cli


def within(old, new):
    """Whether `new` has all of `old`. It may have more keys, at any depth."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_flags():
    now = surface.flags()
    for command, flags in pinned("flags").items():
        assert {flag: now[command].get(flag) for flag in flags} == flags, command
        added = [each for flag, each in now[command].items() if flag not in flags]
        assert not any(each["required"] for each in added), command


def test_every_module_imports():
    for name in pinned("imports")["modules"]:
        assert importlib.import_module(name), name


def test_names_take_the_same_arguments():
    for name, old in pinned("imports")["names"].items():
        module, _, path = name.partition(":")
        found = reduce(getattr, path.split("."), importlib.import_module(module))
        if old is not None:
            new = surface.parameters(found)
            assert [each for each, _ in new[: len(old)]] == [each for each, _ in old], name
            assert {each for each, needed in new if needed} <= {e for e, n in old if n}, name


def test_names_of_allocators_suites_settings_metrics_and_benchmarks():
    from allocbench.workflows.tracking import benchmark_name

    from allocbench.measure.suite import suites

    names = pinned("names")
    assert names["allocators"].keys() <= set(allocators.names())
    for name, settings in names["allocators"].items():
        module, _, kind = BUILT_IN[name].partition(":")
        backend = getattr(importlib.import_module(f"allocators.backends.{module}"), kind)
        assert set(settings) <= backend.parsers.keys(), name
    for name, old in names["suites"].items():
        suite = suites()[name]
        assert set(old["settings"]) <= suite.parsers.keys(), name
        assert set(old["metrics"]) <= suite.metrics.keys(), name
        assert set(old["benchmarks"]) <= {benchmark_name(suite, each) for each in suite.metrics}


@pytest.mark.parametrize(
    ("name", "devices"), [("one device", "0"), ("two devices", "0,1"), ("two lanes", "0,0")]
)
def test_rows_keep_their_hashes_while_their_suite_keeps_its_version(cli, name, devices):
    from allocbench.measure.suite import suites
    from allocbench.measure.timing import REFERENCE_VERSION

    hashes = pinned("hashes")
    driver = cli.driver(devices=2, memory=64 << 30)
    process = cli.start("run", "--profile=standard", f"--devices={devices}", *driver)
    try:  # a run's plan is on disk before its first sample
        wait_for(lambda: list(cli.results.glob("*/*.jsonl")) or process.poll() is not None)
    finally:
        process.terminate()
        process.communicate()
    now = surface.rows(cli.json("show"))
    assert hashes["reference"] == REFERENCE_VERSION
    for row, digest in hashes["rows"][name].items():
        suite = row.split()[0]
        if suites()[suite].version == hashes["versions"][suite]:
            assert now.get(row) == digest, row
        else:
            assert digest not in now.values(), row


@pytest.mark.parametrize("name", list(pinned("traces")))
def test_traces_open_whole(cli, name, tmp_path):
    from allocbench.traces import read, write

    old = pinned("traces")[name]
    assert read(DATA / name).digest == old["digest"]
    write(read(DATA / name), tmp_path / name)
    assert read(tmp_path / name).digest == old["digest"]
    assert within(old["inspect"], cli.json("inspect", DATA / name))


def test_a_run_opens_whole(stored):
    assert within(pinned("show"), stored.json("show", FIRST_RUN))
    old, new = (DATA / "show.csv").read_text(), stored("show", FIRST_RUN, "--csv").stdout
    assert within(*(list(csv.DictReader(io.StringIO(text))) for text in (old, new)))


def test_summaries_are_read_as_their_runs_are(stored):
    from allocbench.store.history import History

    def levels():
        found = {}
        for entry in History(stored.results).entries:
            for row in entry.load_summary().rows:
                for metric, (value,) in row.values().items():
                    found[f"{entry.facts.id} {row.label} {metric}"] = list(map(float, value))
        return found

    summarised = levels()
    for summary in stored.results.glob("*/*.summary"):
        summary.unlink()
    assert summarised
    assert summarised.keys() == levels().keys()
    assert all(each == pytest.approx(summarised[key], rel=1e-3) for key, each in levels().items())


@pytest.mark.parametrize(
    ("name", "sides"), [("compare", ["lab@580", "lab@590"]), ("compare, a fleet", ["580", "590"])]
)
def test_keys_of_compare(stored, name, sides):
    process = stored.start("compare", *sides, "--json")
    answer = json.loads(process.communicate()[0])
    assert process.returncode == {"pass": 0, "fail": 1, "inconclusive": 3}[answer["verdict"]]
    assert set(pinned("keys")[name]) <= surface.keys(answer)


def test_keys_of_doctor(cli):
    assert set(pinned("keys")["doctor"]) <= surface.keys(cli.json("doctor", *cli.driver(devices=2)))


def test_keys_of_recommend(cli):
    options = ["--framework=cuda", "--rounds=2", *cli.driver(devices=1)]
    answer = cli.json("recommend", DATA / "model-v1.trace", *options)
    assert set(pinned("keys")["recommend"]) <= surface.keys(answer)


def test_a_baseline_judges_a_new_night(stored):
    """The baseline's CPU and libraries are made this machine's, and its times a thousand times
    shorter, so that a night which is judged must fail."""
    from allocbench.store.history import History

    options = ["-s", "hot_load", "--workload", DATA / "model-v1.trace"]
    options += ["-a", "cuda-malloc", "-a", "async-pool:release=max", *stored.driver(devices=1)]
    stored("run", *options, "--rounds=1", "--results=here")
    here = History(stored.folder / "here").find(None).load().environment
    for file in stored.results.glob("*/2*"):
        if FIRST_RUN not in file.name or file.suffix == ".summary":
            file.unlink()
    (file,) = stored.results.glob("*/*.jsonl")
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    lines[1]["environment"] |= {key: here[key] for key in ("cpu", "libraries")}
    for sample in (each for line in lines for each in line.get("samples", ())):
        for metric, value in sample["metrics"].items():
            if not metric.endswith("bytes"):
                value[0] /= 1000
    file.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))

    stored("nightly", *options, "--host=lab", "--no-report", expect=1)
    night = json.loads((stored.results / "lab" / "latest.night").read_text())
    assert night["regressions"] > 0
    assert night.keys() >= json.loads((DATA / "results/lab/latest.night").read_text()).keys()
    old, new = (
        set(re.findall(r"^\w+", (folder / "lab" / "allocbench.prom").read_text(), re.M))
        for folder in (DATA / "results", stored.results)
    )
    assert old <= new
