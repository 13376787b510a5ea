"""`run --program` and `nightly --program`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import statuses

ROOT = Path(__file__).parents[2]
RATE = ["--metric", r"rate=rate: ([\d.]+)", "--higher", "rate", "--same", r"checksum: \d+"]
SLOW = {"devices": 1, "slow": "cuMemAlloc_v2:300"}


def test_a_slower_driver_fails_on_the_users_own_program(cli, program):
    old, new = (
        cli.driver("old", **SLOW),
        cli.driver("new", "590.1", devices=1, slow="cuMemAlloc_v2:2000"),
    )
    text = cli("run", "--program", f"{program} work", *RATE, *old, *new, expect=1).stdout
    assert "FAIL" in text
    assert "1/rate" in text[text.index("FAIL") :]
    (row,) = cli.json("show")["results"]
    assert (row["suite"], row["allocator"], row["status"]) == ("program", "default", "ok")
    assert 50 < row["metrics"]["rate"]["value"] < 500
    assert row["metrics"]["peak_bytes"]["value"] == 4 << 20


def test_each_candidate_costs_only_its_own_row(cli, program):
    tries = [f"--try={mode}: MODE={mode}" for mode in ("crash", "change")]
    options = ["--program", f"{program} work", *RATE, *tries, "-a", "best-fit:free=deferred"]
    assert statuses(cli.measure(*options, "-a", "torch", *cli.driver(**SLOW), expect=1)) == {
        "default": "ok",
        "best-fit:free=deferred": "ok",
        "torch": "skipped",
        "crash": "crashed",
        "change": "wrong-data",
    }


def test_nights_have_a_baseline_a_report_and_a_history_in_asv(cli, program):
    command = (
        f"{program} work '<script>alert(1)</script>' 2>/dev/null >&2 || {program} work # $TOKEN"
    )
    night = ["nightly", "--program", command, *RATE, "--try", "<b>: A=1", *cli.driver(**SLOW)]
    cli(*night, "--no-report", TOKEN="hunter2secret")
    cli.driver(devices=1, slow="cuMemAlloc_v2:2000")
    assert "FAIL" in cli(*night, "--without=slab", expect=1, TOKEN="hunter2secret").stdout
    files = [path for name in ("results", "report") for path in (cli.folder / name).rglob("*.*")]
    assert [p for p in files if p.is_file() and b"hunter2secret" in p.read_bytes()] == []
    page = (cli.folder / "report/index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    (index,) = (cli.folder / "report").glob("*/index.json")
    assert "<" not in index.read_text()
    names = sorted(name.rpartition(".")[2] for name in json.loads(index.read_text())["benchmarks"])
    assert names == ["track_1_rate", "track_peak_bytes", "track_seconds"]

    shutil.copy(ROOT / "asv.conf.json", cli.folder)
    asv = [sys.executable, "-m", "asv", "show", "HEAD", "-b", "program"]
    assert "track_1_rate" in subprocess.check_output(asv, cwd=cli.folder, text=True)


def test_a_driver_on_which_the_program_falls_back_to_the_cpu_fails(cli, program):
    command = f"case $LD_LIBRARY_PATH in */new:*) ;; *) {program} one;; esac"
    drivers = [*cli.driver("old", devices=1), *cli.driver("new", "590.1", devices=1)]
    text = cli("run", "--rounds=2", "--program", command, *drivers, expect=1).stdout
    assert "may have fallen back to the CPU" in text


def test_output_that_cannot_be_checked_is_no_pass(cli, program):
    options = ["--program", f"{program} work", *RATE, *cli.driver(devices=1)]
    assert "disagrees with itself" in cli("run", *options, expect=2, MODE="random").stderr


def test_a_night_with_another_output_is_no_pass(cli, program):
    options = ["--program", f"{program} work", "--same=checksum.*", *cli.driver(devices=1)]
    cli("nightly", "--no-report", *options)
    text = cli("nightly", "--no-report", *options, expect=3, MODE="change").stdout
    assert "other output or options" in text


def test_a_driver_that_the_program_is_not_seen_to_load_is_not_signed_off(cli):
    (busy := cli.folder / "busy").touch()  # which NVML shows as memory in use
    command = f"echo 4242 > {busy}; sleep 0.1; : > {busy}"
    done = cli("run", "--program", command, *cli.driver(), expect=2, STANDIN_BUSY_FILE=str(busy))
    assert "which driver the program loaded can't be seen" in done.stderr


def test_a_program_that_loads_another_driver_is_not_taken_for_this_one(cli, program):
    other = cli.driver("other", "570.1")[1]
    command = f"LD_LIBRARY_PATH= DRIVER={other}/libcuda.so.1 {program} work"
    done = cli("run", "--program", command, *cli.driver(), expect=2)
    assert "from a folder of its own, and not this driver" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--same", "x"], "go with --program"),
        (["--program", " "], "--program is empty"),
        (["-s", "program"], "give --program 'COMMAND'"),
        (["--program", "true", "--metric", "x"], "must be NAME=REGEX"),
    ],
)
def test_bad_options_are_refused(here, options, message):
    assert message in here.refusal("run", *options)
