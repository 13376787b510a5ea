"""What a night makes of its run, with made-up runs in place of measuring."""

from dataclasses import asdict, replace

import pytest
from made_up import make_run, store

from allocbench.analysis.changes import Rule
from allocbench.analysis.verdict import compare
from allocbench.measure.request import Request
from allocbench.store import baselines
from allocbench.store.files import RunFile
from allocbench.store.history import History
from allocbench.store.run import Status
from allocbench.workflows import running
from allocbench.workflows.measuring import Occasion
from allocbench.workflows.nightly import nightly

STANDARD = Request("standard")


class Nights:
    def __init__(self, monkeypatch, folder):
        self.results, self.textfile = folder / "results", folder / "other disk" / "a.prom"
        self.occasions = []
        monkeypatch.setattr(running, "run", self._run)

    def __call__(self, run=None, resume=False, meanwhile=lambda: None):
        self._next, self._meanwhile = run or make_run(), meanwhile
        occasion = Occasion(self.results, "alpha", resume=resume)
        return nightly(STANDARD, occasion, Rule(), self.textfile)[0]

    def _run(self, request, occasion, rule, baseline):
        self.occasions.append(occasion)
        file = RunFile(store(self.results, self._next))
        self._meanwhile()
        return running.Finished([file], [compare(baseline, [file.run], rule)] if baseline else [])

    @property
    def baseline(self):
        return baselines.current(History(self.results), "alpha")


@pytest.fixture
def night(monkeypatch, tmp_path):
    return Nights(monkeypatch, tmp_path)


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


def test_the_quick_profile_never_joins_whatever_its_rounds(night):
    night(make_run(profile="quick"))
    assert night.baseline == []
    night()
    assert (night(make_run(profile="quick")).outcome, len(night.baseline)) == ("pass", 1)


@pytest.mark.parametrize(
    ("options", "days_ago", "resumes"),
    [
        (asdict(STANDARD), 2, True),
        (asdict(STANDARD) | {"margin": 0.05}, 2, True),
        (asdict(STANDARD), 9, False),
        (asdict(STANDARD) | {"margin": 2.0}, 2, False),
        (asdict(replace(STANDARD, allocators=["slab"])), 2, False),
        (asdict(replace(STANDARD, rounds=2)), 2, False),
    ],
)
def test_a_night_resumes_only_the_latest_run_with_its_options(night, options, days_ago, resumes):
    night(make_run(days_ago=5))
    store(night.results, replace(make_run(days_ago=days_ago, complete=False), request=options))
    night(resume=True)
    assert night.occasions[-1].resume is resumes
