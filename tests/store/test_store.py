import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
from made_up import make_run, store

from allocbench.errors import Refusal
from allocbench.store.files import RunFile, read_run
from allocbench.store.history import History
from allocbench.store.levels import levels


def test_a_run_reads_back_as_it_was_written(tmp_path):
    run = make_run()
    back = read_run(store(tmp_path, run))
    assert (back.facts, back.suites, back.warnings) == (run.facts, run.suites, [])
    for stored, row in zip(back.rows, run.rows, strict=True):
        assert stored.values()["peak_bytes"] == row.values()["peak_bytes"]
        assert stored.values()["warm_load"] == [
            pytest.approx(v, rel=1e-5) for v in row.values()["warm_load"]
        ]


def test_a_summary_has_the_runs_levels(tmp_path):
    store(tmp_path, make_run(noise=0.1))
    entry = History(tmp_path).find(None)
    full, short = (levels(run.rows[0].samples) for run in (entry.load(), entry.load_summary()))
    assert entry.summarised
    for name, level in full.items():
        assert short[name].typical == pytest.approx(level.typical, rel=1e-5)
        assert short[name][1:] == pytest.approx(level[1:], rel=1e-2)


def test_a_file_cut_at_any_byte_keeps_every_whole_sample(tmp_path):
    path = store(tmp_path, make_run(rounds=2))
    content = path.read_bytes()
    head = len(b"".join(content.splitlines(keepends=True)[:2]))
    for end in range(head, len(content)):
        path.write_bytes(content[:end])
        entry = History(tmp_path).find(None)
        assert not entry.facts.complete
        assert sum(len(row.samples) for row in entry.load().rows) == content[head:end].count(b"\n")


def test_writing_goes_on_after_a_torn_line(tmp_path):
    path = store(tmp_path, make_run(complete=False))
    path.write_bytes(path.read_bytes()[:-20])
    file = RunFile(path)
    file.drop_torn_line()
    file.finish()
    assert (read_run(path).facts.complete, read_run(path).warnings) == (True, [])


@pytest.mark.parametrize(
    "damage",
    [
        b"\0\0\0\0",
        b"[]",
        b'{"round":1,"samples":[{"row":9,"status":"ok","metrics":{}}]}',
        b'{"round":1,"samples":[{"row":0,"status":"ok","metrics":{"warm_load":"1"}}]}',
        b'{"round":1,"samples":[{"row":0,"status":"ok","metrics":{"warm_load":[NaN,1,1]}}]}',
        b'{"round":1,"samples":[{"row":0,"status":"ok","metrics":{"warm_load":[1,0,1]}}]}',
    ],
)
def test_a_damaged_line_costs_only_itself(tmp_path, damage):
    path = store(tmp_path, make_run())
    lines = path.read_bytes().split(b"\n")
    lines[3] = damage
    path.write_bytes(b"\n".join(lines))
    run = read_run(path)
    assert [len(row.samples) for row in run.rows] == [7, 8]
    assert run.warnings == [f"{path}: line 4 is damaged, and was left out"]


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"{}\n{}\n", b'{"format":1,"run":{}}\n'])
def test_a_damaged_file_is_named_and_skipped(cli, content):
    good = make_run()
    bad = store(cli.results, good).with_name("20990101T000000-deadbeef.jsonl")
    bad.write_bytes(content)
    done = cli("show", "--json")
    assert json.loads(done.stdout)["run"]["id"] == good.facts.id
    assert f"{bad.name} is damaged" in done.stderr


def test_a_file_damaged_under_its_summary_is_skipped_too(cli):
    good = make_run(days_ago=2)
    store(cli.results, good)
    bad = store(cli.results, make_run())
    bad.write_bytes(b"\0" * bad.stat().st_size)
    done = cli("show", "--json")
    assert json.loads(done.stdout)["run"]["id"] == good.facts.id
    assert f"{bad.name} is damaged" in done.stderr


def test_a_newer_format_is_refused(cli):
    path = store(cli.results, make_run())
    path.write_bytes(path.read_bytes().replace(b'"format":1', b'"format":2'))
    assert (
        "has format 2, and this allocbench reads up to 1; upgrade"
        in cli("show", path, expect=2).stderr
    )


def test_runs_have_several_names(tmp_path):
    runs = [
        make_run(driver="570.86"),
        make_run(driver="580.1"),
        make_run(driver="580.1", user_mode_only=True),
        make_run(driver="580.1", host="beta"),
    ]
    paths = [store(tmp_path, run) for run in runs]
    history, ids = History(tmp_path), [run.facts.id for run in runs]
    names = [
        ids[0][:8],
        "alpha@570",
        str(paths[0]),
        "alpha@580",
        "alpha@580+user-mode",
        "alpha",
        None,
    ]
    assert [ids.index(history.find(name).facts.id) for name in names] == [0, 0, 0, 1, 2, 2, 3]
    for name, message in [
        ("alpha@57", "choose from 570.86, 580.1"),
        ("alfa", "did you mean 'alpha'"),
    ]:
        with pytest.raises(Refusal, match=message):
            history.find(name)


def test_hosts_merge_through_git_without_conflicts(tmp_path):
    def git(folder, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)

    if not shutil.which("git"):
        pytest.skip("git is not installed")
    for host in ("alpha", "beta"):
        store(folder := tmp_path / host, make_run(host=host))
        (folder / "benchmarks.json").write_text(f"as {host}'s release wrote it")
        git(folder, "init", "-b", "main")
        git(folder, "add", "-A")
        git(folder, "commit", "-m", "A night")
    git(
        folder,
        "pull",
        "--no-rebase",
        "--no-edit",
        "--allow-unrelated-histories",
        "../alpha",
        "main",
    )
    assert History(folder).hosts == ["alpha", "beta"]


def test_show_gives_the_documented_json(cli):
    run = make_run(rounds=3)
    store(cli.results, run)
    shown = cli.json("show")
    assert {"id", "host", "gpu", "driver", "kernel_driver", "profile", "complete"} <= shown[
        "run"
    ].keys()
    result = shown["results"][0]
    assert [result[key] for key in ("suite", "allocator", "params", "status", "reason")] == [
        *("hot_load", "cuda-malloc", {}, "ok", None)
    ]
    metric = result["metrics"]["warm_load"]
    assert metric["unit"] == "seconds"
    assert [metric["low"], metric["value"], metric["high"]] == sorted(metric["samples"])


def test_users_text_stays_text(cli):
    names = ("=cmd|' /C calc'!A0", "[bold]x\x1b[2J", "<b>|*y*")
    store(cli.results, make_run(names, group="g"))
    store(cli.results, make_run(names, {(names[2], "warm_load"): 3}, group="g", driver="590.1"))
    lines = list(csv.DictReader(io.StringIO(cli("show", "--csv").stdout)))
    assert {line["allocator"] for line in lines} == {f"'{names[0]}", *names[1:]}
    assert "[bold]x\\x1b[2J" in cli("show").stdout
    page = cli("compare", "alpha@580", "alpha@590", "--markdown", expect=1).stdout
    assert r"| worse | hot_load \<b\>\|\*y\* warm_load |" in page


@pytest.mark.parametrize(
    "command", [["show"], ["compare", "580", "590"], ["inspect", "model.safetensors"]]
)
def test_reading_imports_no_cuda_package(cli, command):
    for driver in ("580.1", "590.1"):
        store(cli.results, make_run(driver=driver))
    cli.model([8])
    arguments = [sys.executable, "-X", "importtime", "-m", "allocbench", *command]
    done = subprocess.run(arguments, cwd=cli.folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"cuda", "rmm", "cupy", "torch", "pynvml"}


@pytest.mark.parametrize("folder", ["a-copy", "z-copy"])
@pytest.mark.parametrize(("complete", "cut"), [(True, 900), (False, 900), (True, 0)])
def test_a_copy_never_hides_the_fullest_file(tmp_path, folder, complete, cut):
    path = store(tmp_path, make_run(complete=complete))
    (tmp_path / folder).mkdir()
    (tmp_path / folder / path.name).write_bytes(path.read_bytes()[: -cut or None])
    assert [entry.path for entry in History(tmp_path).entries] == [path]
