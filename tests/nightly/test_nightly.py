"""What a night makes of its run, with made-up runs in place of measuring."""

import errno
import os
import sys
from dataclasses import replace

import pytest
from made_up import make_run, store

from allocbench.errors import Refusal
from allocbench.nightly import baselines, slurm, upkeep
from allocbench.nightly.fleet import Fleet
from allocbench.nightly.night import nightly
from allocbench.runner import running
from allocbench.runner.measuring import RunOptions
from allocbench.runner.request import Request
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.nights import Night
from allocbench.store.run import Status
from allocbench.verdict.changes import Rule
from allocbench.verdict.comparison import compare

STANDARD = Request("standard")


class Nights:
    def __init__(self, monkeypatch, folder):
        self.results, self.textfile = folder / "results", folder / "other disk" / "a.prom"
        self.occasions = []
        monkeypatch.setattr(running, "run", self._run)

    def __call__(self, run=None, resume=False, meanwhile=lambda: None):
        self.next_run, self._meanwhile = run or make_run(), meanwhile
        occasion = RunOptions(self.results, "alpha", resume=resume)
        return nightly(STANDARD, occasion, Rule(), self.textfile)[0]

    def _run(self, request, occasion, rule, baseline):
        self.occasions.append(occasion)
        file = RunFile(store(self.results, self.next_run))
        self._meanwhile()
        return running.Finished([file], [compare(baseline, [file.run], rule)] if baseline else [])

    @property
    def baseline(self):
        return baselines.current(History(self.results), "alpha")


@pytest.fixture
def night(monkeypatch, tmp_path):
    return Nights(monkeypatch, tmp_path)


SLOW = {"factors": {("pool", "warm_load"): 3}}
POOLLESS = {"failures": {"pool": (Status.SKIPPED, range(8))}}


@pytest.mark.parametrize("fault", [{}, SLOW, POOLLESS])
def test_nights_before_and_after_a_driver_change(night, here, fault):
    assert night(make_run(driver="570.1")).outcome == "first night"
    good = night(make_run(driver="570.1"))
    latest = [night(make_run(**fault)) for _ in range(2)][-1]  # never the norm by itself
    verdict = "fail" if fault else "pass"
    assert (good.outcome, latest.outcome) == ("pass", verdict)
    assert [entry.facts.driver for entry in night.baseline] == ["570.1"] * 2
    assert here.json("compare", "570", "580", expect=latest.exit_code)["verdict"] == verdict
    if fault:
        assert "pool" in latest.summary
        assert "pool" in (night.results / "alpha" / "nightly.md").read_text()
        stamp = f'allocbench_last_success_timestamp_seconds{{host="alpha"}} {good.ended:.0f}\n'
        assert stamp in night.textfile.read_text()
    here("accept", "alpha")
    assert night(make_run(**fault)).outcome == "pass"
    assert [entry.facts.driver for entry in night.baseline] == ["580.1"] * 2


def test_a_night_outlives_the_failure_of_its_report(night, here):
    night()
    night.next_run = make_run()
    assert "was not rebuilt" in here("nightly", "--host=alpha", "--out=/dev/null/report").stderr


def never_started():
    run = make_run()
    run.rows[1].samples, run.rows[1].skipped = [], "it doesn't fit"
    return run


def once_out_of_memory():
    return make_run(failures={"pool": (Status.OUT_OF_MEMORY, [3])}, more_rounds=12)


@pytest.mark.parametrize("lossy", [never_started, once_out_of_memory])
def test_a_loss_never_becomes_the_norm(night, lossy):
    night()
    assert [night(lossy()).outcome for _ in range(4)] == ["inconclusive"] * 4
    assert len(night.baseline) == 1
    assert (night().outcome, len(night.baseline)) == ("pass", 2)


def test_a_row_that_a_full_baseline_lacks_is_not_passed(night):
    for _ in range(baselines.SIZE):
        night(make_run(allocators=["cuda-malloc"]))
    wider = night()
    assert (wider.outcome, wider.exit_code) == ("inconclusive", 3)
    assert f"hot_load pool. `allocbench accept {wider.run[:8]}`" in wider.summary
    upkeep.accept(History(night.results).find(wider.run))
    assert night().outcome == "pass"


def test_accepting_a_host_takes_its_own_driver_and_not_the_one_on_trial(night):
    store(night.results, own := make_run(group="night"))
    store(night.results, trial := make_run(group="night", driver="590.1", user_mode_only=True))
    history = History(night.results)
    assert upkeep.named_for_baseline(history, "alpha").facts == own.facts
    assert upkeep.named_for_baseline(history, "alpha@590").facts == trial.facts


def test_an_earlier_baselines_first_run_starts_afresh(night):
    first, _, _, upgraded = [night(), night(), night(), night(make_run(driver="590.1"))]
    for accepted in (upgraded, first):
        upkeep.accept(History(night.results).find(accepted.run))
    later = night()
    assert [entry.facts.id for entry in night.baseline] == [first.run, later.run]


def test_the_quick_profile_never_joins_whatever_its_rounds(night):
    night(make_run(profile="quick"))
    assert night.baseline == []
    night()
    assert (night(make_run(profile="quick")).outcome, len(night.baseline)) == ("pass", 1)


@pytest.mark.parametrize(
    ("options", "days_ago", "resumes"),
    [
        (STANDARD.to_stored(), 2, True),
        (STANDARD.to_stored() | {"margin": 0.05}, 2, True),
        (STANDARD.to_stored(), 9, False),
        (STANDARD.to_stored() | {"margin": 2.0}, 2, False),
        (replace(STANDARD, allocators=["slab"]).to_stored(), 2, False),
        (replace(STANDARD, rounds=2).to_stored(), 2, False),
    ],
)
def test_a_night_resumes_only_the_latest_run_with_its_options(night, options, days_ago, resumes):
    night(make_run(days_ago=5))
    store(night.results, replace(make_run(days_ago=days_ago, complete=False), request=options))
    night(resume=True)
    assert night.occasions[-1].resume is resumes


def fill_disk(monkeypatch, folder):
    """From now on, nothing more can be stored under that folder."""
    fsync = os.fsync

    def refusing(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(folder)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", refusing)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_full_results_disk_shows_in_a_textfile_elsewhere(night, monkeypatch, from_the_start):
    good = night()
    if from_the_start:
        fill_disk(monkeypatch, night.results)
    with pytest.raises(Refusal, match="No space left"):
        night(make_run(profile="quick"), meanwhile=lambda: fill_disk(monkeypatch, night.results))
    lines = night.textfile.read_text().splitlines()
    assert 'allocbench_exit_code{host="alpha"} 2' in lines
    assert f'allocbench_last_success_timestamp_seconds{{host="alpha"}} {good.ended:.0f}' in lines


def test_so_does_an_error_that_nobody_foresaw(night):
    night()
    with pytest.raises(ZeroDivisionError):
        night(meanwhile=lambda: 1 / 0)
    assert 'allocbench_exit_code{host="alpha"} 2' in night.textfile.read_text()


def test_a_textfile_that_fails_late_is_not_recorded_as_a_success(night, monkeypatch):
    with pytest.raises(Refusal, match="No space left"):
        night(meanwhile=lambda: fill_disk(monkeypatch, night.textfile.parent))
    recorded = Night.load(night.results, "alpha")
    assert (recorded.exit_code, recorded.last_success) == (2, None)


def submit(night):
    terms = slurm.SlurmOptions(600, 3600, 1, False, None, None, ())
    Fleet(night.results, [], 0).run(["n[1-2]"], terms, night.textfile)


def test_a_fleets_textfile_shows_a_full_results_disk(night, monkeypatch):
    monkeypatch.setattr(slurm, "check_installed", lambda: None)
    monkeypatch.setattr(slurm, "expand", lambda lists: ["n1", "n2"])
    fill_disk(monkeypatch, night.results)
    with pytest.raises(Refusal, match="No space left"):
        submit(night)
    assert 'allocbench_exit_code{host="n2"} 2' in night.textfile.read_text()


def test_a_fleets_textfile_shows_that_it_was_stopped(night, monkeypatch):
    monkeypatch.setattr(slurm, "check_installed", lambda: sys.exit(143))
    with pytest.raises(SystemExit):
        submit(night)
    assert 'allocbench_exit_code{host="n[1-2]"} 2' in night.textfile.read_text()


@pytest.mark.parametrize("start", [Nights.__call__, submit])
@pytest.mark.parametrize("name", ["folder", "pipe", "file/a.prom", "x" * 250])
def test_a_bad_textfile_is_refused_before_anything_is_measured(night, tmp_path, start, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    night.textfile = tmp_path / name
    with pytest.raises(Refusal, match=f"can't write .*{name}"):
        start(night)
    assert night.occasions == []
    assert (tmp_path / "pipe").is_fifo()
