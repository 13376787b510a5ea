"""Verdicts on libraries (`--python`), and on allocators and builds (`--old` and `--new`)."""

import hashlib
import html
import re
import shutil
import sys
import sysconfig
import venv
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from commands import hot_load, samples_on_disk, wait_for
from made_up import make_run, store

import allocbench
from allocbench.host import environments, system
from allocbench.store.history import History
from allocbench.store.run import OnTrial, Status, Value
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import compare

# A shared CI machine can't bound a slowdown as closely as a GPU host does.
LOOSE = ["--margin", "200%", "--limit", "2000%", "--system-limit", "2000%"]
RMM = """
import sys, time, types
from allocators import cuda

class PoolMemoryResource:
    def __init__(self, *arguments): pass
    def allocate(self, nbytes, stream):
        time.sleep({seconds}) if {seconds} else None
        return int(cuda.call("cuMemAlloc", nbytes))
    def deallocate(self, pointer, nbytes, stream):
        cuda.call("cuCtxSynchronize")
        cuda.call("cuMemFree", pointer)

mr, CudaMemoryResource, available_device_memory, Stream = sys.modules[__name__], int, int, id
sys.modules["rmm.pylibrmm.stream"] = mr
"""


def environment(folder, **packages):
    """A virtual environment with nothing but these packages, each a version and its source."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for name, (version, source) in packages.items():
        (package := site / name.partition("_")[0]).mkdir()
        (package / "__init__.py").write_text(source)
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return folder


def with_rmm(folder, version, seconds=0, **others):
    return environment(folder, rmm_cu13=(version, RMM.format(seconds=seconds)), **others)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def unfinish(results):
    for path in results.glob("*/*.jsonl"):
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-2]))


def on_trial(spec, what=OnTrial.ALLOCATOR, **options):
    return make_run([spec], on_trial=what, side=spec, **{"group": "pair"} | options)


def test_a_slower_library_fails_whatever_else_its_environment_holds(cli, here):
    old = with_rmm(cli.folder / "old", "1.0", numpy=("1.26.4", "__version__ = '1.26.4'"))
    with_rmm(cli.folder / "new", "2.0", 0.002, allocbench=("0.0.1", "raise SystemExit"))
    before = set(cli.folder.glob("[on]*/**/*"))
    options = [*cli.driver(devices=1), "--rounds", 5, *hot_load(cli, "rmm-pool", sizes=[512] * 3)]
    done = cli("run", "--python", old, "--python", "new/bin/python", *options, *LOOSE, expect=1)
    assert re.search(r"^FAIL.*rmm-cu13 1\.0 .*→ .*rmm-cu13 2\.0", done.stdout, re.M), done.stdout
    assert {p for p in cli.folder.glob("[on]*/**/*") if "__pycache__" not in p.parts} == before

    first, second = (entry.facts.id for entry in History(cli.results).entries)
    shown = here.json("show", first)
    assert (shown["run"]["on_trial"], shown["run"]["side"]) == ("libraries", "rmm-cu13 1.0")
    lent = {name: system.libraries()[name] for name in ("cuda-bindings", "numpy")}
    assert shown["run"]["environment"]["libraries"] == lent | {"rmm-cu13": "1.0"}
    assert len(shown["results"][0]["metrics"]["warm_load"]["samples"]) > 5
    verdict = here.json("compare", first, second, *LOOSE, expect=1)
    assert verdict["design"] == "interleaved"
    assert "warm_load" in {c["metric"] for c in verdict["changes"] if c["finding"] == "worse"}

    unfinish(cli.results)
    assert "FAIL" in cli("run", "--resume", expect=1).stdout


def test_an_equal_library_passes_also_behind_a_script(cli):
    old, new = with_rmm(cli.folder / "old", "1.0"), with_rmm(cli.folder / "new", "2.0")
    wrapper = script(cli.folder / "wrapper", f'{new}/bin/python "$@"; exit $?')
    options = [*cli.driver(devices=1), "--rounds", 5, *hot_load(cli, "rmm-pool", sizes=[512] * 50)]
    assert "\nPASS" in cli("run", "--python", old, "--python", wrapper, *options, *LOOSE).stdout


def test_workers_need_only_what_is_lent_to_an_empty_environment(cli):
    suites = ["replay", "hot_swap", "transfers:max_bytes=4KiB", "pipeline:elements=4096"]
    options = ["--python", environment(cli.folder / "bare"), *cli.driver(devices=1)]
    results = cli.measure(*options, *hot_load(cli, "cuda-malloc"), *(f"-s{s}" for s in suites))
    assert {result["status"] for result in results} == {"ok"}
    assert len({result["suite"] for result in results}) == 5


def test_the_library_that_differs_is_measured_unless_the_allocators_are_named(cli):
    sides = []
    for name in ("1.0", "2.0"):
        sides += ["--python", with_rmm(cli.folder / name, "1.0", cupy_cuda13x=(name, ""))]
    options = [*sides, *cli.driver(devices=1), "--rounds", 1]
    line = cli.refusal("run", *options, *hot_load(cli))
    assert "1.0/bin/python: cupy-pool can't run there" in line
    process = cli.start("run", *options, *hot_load(cli, "slab"))
    assert "differ in cupy, which no chosen allocator uses" in process.communicate()[1]
    assert History(cli.results).entries[1].facts.side == f"{cli.folder}/2.0/bin/python"


def test_a_library_that_one_side_lacks_is_refused(cli):
    old, new = with_rmm(cli.folder / "old", "1.0"), environment(cli.folder / "new")
    line = cli.refusal("run", "--python", old, "--python", new, *cli.driver(), *hot_load(cli))
    assert "new/bin/python: rmm-pool can't run there (rmm can't be imported" in line
    assert not History(cli.results).entries


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("echo no such thing >&2", "doesn't answer as Python does: no such thing"),
        ("echo 42", "doesn't answer as Python does"),
        (
            """echo 'allocbench-answer ["3.9.1", "cpython-39", "/x"]'""",
            "is Python 3.9.1, and allocbench needs 3.11",
        ),
    ],
)
def test_a_program_that_is_no_usable_python_is_refused(tmp_path, answer, cause):
    with pytest.raises(allocbench.Refusal, match=cause):
        environments.open_environment(str(script(tmp_path / "python", answer)), ExitStack())


def test_another_version_of_python_needs_the_same_allocbench_of_its_own(tmp_path, monkeypatch):
    bare = environment(tmp_path / "bare")
    monkeypatch.setattr(environments, "_ABI", "another")
    with pytest.raises(allocbench.Refusal, match="install the same allocbench in it"):
        environments.open_environment(str(bare), ExitStack())
    assert environments.open_environment(sys.executable, ExitStack()).lent == []
    monkeypatch.setattr(system, "code_digest", lambda: "edited")
    with pytest.raises(allocbench.Refusal, match="install the same allocbench in it"):
        environments.open_environment(sys.executable, ExitStack())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--old slab", "--old and --new go together"),
        ("--old= --new slab", "--old and --new go together"),
        ("--old slab --new vmn", "did you mean 'vmm'"),
        ("--old slab --new vmm -a pinned", "leave out -a"),
        ("--old slab --new vmm --python a", "give --python or --old and --new, not both"),
        ("--driver a --driver b --python a", "give several of --driver or --python, not both"),
        ("--python=", "--python is empty"),
        ("--python absent", "absent: No such file or directory"),
    ],
)
def test_bad_usage(here, options, cause):
    assert cause in here.refusal("run", *options.split())


def test_a_slower_build_fails_and_a_rebuilt_one_is_not_resumed(cli, here, plugin):
    library = Path(shutil.copy(plugin.partition("=")[2], cli.folder / "new.so"))
    new = f"plugin:path={library},alloc=slow"
    options = [*cli.driver(devices=1), "--rounds", 5, *hot_load(cli, sizes=[512] * 3), *LOOSE]
    done = cli("run", "--old", plugin, "--new", new, *options, expect=1)
    assert re.search(r"^FAIL.*plugin\.so .*→ .*new\.so,alloc=slow", done.stdout, re.M)
    runs = [each.to_dict() for each in allocbench.load(cli.results)]
    digest = hashlib.sha256(library.read_bytes()).hexdigest()[:12]
    for run, spec in zip(runs, (plugin, new), strict=True):
        assert run["run"]["environment"]["plugins"] == {spec: digest}
        (result,) = run["results"]
        assert result["allocator"] == spec
        assert len(result["metrics"]["warm_load"]["samples"]) > 5
    here("compare", *(run["run"]["id"] for run in runs), *LOOSE, expect=1)
    assert not list(cli.results.glob("*/*.json"))

    unfinish(cli.results)
    cli("run", "--resume", "--new", new, expect=1)
    unfinish(cli.results)
    library.write_bytes(library.read_bytes() + b"rebuilt")
    assert f"the library of {new} has changed" in cli.refusal("run", "--resume")


def test_a_plugin_that_is_rebuilt_meanwhile_disturbs_the_run(cli, plugin):
    library = Path(shutil.copy(plugin.partition("=")[2], cli.folder / "a.so"))
    options = [*cli.driver(devices=1, slow="cuDevicePrimaryCtxRetain:100000"), "--rounds", 6]
    run = cli.start("run", *options, *hot_load(cli, f"plugin:path={library}"))
    wait_for(lambda: samples_on_disk(cli))
    (cli.folder / "b.so").write_bytes(library.read_bytes() + b"rebuilt")
    (cli.folder / "b.so").replace(library)
    assert "Disturbed: a plugin's file changed" in run.communicate()[0]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_allocators_whose_times_follow_the_cpu_differently_are_compared(factor, verdict):
    old, new = on_trial("cuda-malloc"), on_trial("pool", factors={("pool", "warm_load"): factor})
    for sample in old.rows[0].samples:
        sample.metrics["warm_load"] = Value(*sample.metrics["warm_load"][:2], 0.5)
    found = compare([old], [new], Rule())
    (change,) = (each for each in found.changes if each.metric == "warm_load")
    assert (found.verdict, change.change) == (verdict, pytest.approx(factor - 1, abs=0.1))


@pytest.mark.parametrize("what", [OnTrial.LIBRARIES, OnTrial.ALLOCATOR])
def test_such_runs_are_no_evidence_on_a_driver_and_no_baseline(here, what):
    for days, driver in ((9, "580.1"), (8, "580.1"), (7, "590.1"), (6, "590.1")):
        night = make_run(["pool"], days_ago=days, driver=driver)
        store(here.results, night)
    sides = (("alpha@580", "alpha@590"), ("580", "590"))
    before = [here.json("compare", *each) for each in sides]
    slow = {"factors": {("pool", "warm_load"): 9}, "failures": {"pool": (Status.WRONG_DATA, [7])}}
    for host in ("alpha", "beta"):
        old = on_trial("pool", what, driver="590.1", host=host, group=host)
        new = on_trial("pool", what, driver="590.1", host=host, group=host, **slow)
        store(here.results, old), store(here.results, new)
    assert [here.json("compare", *each) for each in sides] == before
    assert "on trial; accept a night" in here.refusal("accept", new.facts.id)
    assert night.facts.id[:8] in here("accept", "alpha").stdout
    assert "name them by id" in here.refusal("show", "beta@590")


@pytest.mark.slow
@pytest.mark.parametrize("with_night", [False, True])
def test_the_report_gives_the_latest_verdict_by_its_own_rule(here, with_night):
    if with_night:
        store(here.results, night := make_run(days_ago=2))
    old, new = on_trial("<a>"), on_trial("b", factors={("b", "warm_load"): 1.5})
    loose = {"margin": 1.0, "limit": 1.0}
    store(here.results, replace(old, request=loose)), store(here.results, new)
    here("report", "--out", "report")
    page = (here.folder / "report" / "index.html").read_text()
    assert html.escape("Allocator <a> → b: PASS") in page
    assert f"From run {(night if with_night else new).facts.id[:8]}" in page
