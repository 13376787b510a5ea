"""The contract suite covers what every allocator owes. This is what is particular to best-fit."""

import subprocess

import pytest
from native_builds import best_fit_model, without_random_addresses


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_it_splits_merges_and_respects_streams_on_random_calls(sanitizer):
    model = best_fit_model(sanitizer)
    done = subprocess.run(without_random_addresses(model), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "passed\n", "")
