import pytest
from commands import value
from real_nights import copy, path_of, real

from allocators.sizes import MiB
from allocbench.store.ceilings import against_the_best


@pytest.mark.parametrize(
    ("devices", "elements"), [(1, 144_000), (2, 144_000), (3, 100_003), (8, 144_000), (8, 5)]
)
def test_the_pipeline_gives_right_data_on_any_split(cli, devices, elements):
    suite = f"pipeline:elements={elements},chunk_bytes=20000"
    specs = ("cuda-malloc", "async-pool", "host-caching", "zero-copy")
    results = cli.measure(*cli.driver(devices=devices), "-s", suite, *(f"-a{s}" for s in specs))
    assert [(r["allocator"], r["status"]) for r in results] == [
        (s, "ok") for s in specs for _ in "ab"
    ]
    assert value(results[0], "peak_bytes") == min(devices, elements) * 2 * MiB


def test_two_lanes_on_one_gpu_say_so(cli, any_driver):
    results = cli.measure(
        *any_driver, "--devices", "0,0", "-s", "pipeline:elements=999983", "-aasync-pool"
    )
    assert {(r["status"], r["params"]["lanes"]) for r in results} == {("ok", "same device")}
    assert "lanes=same device" in cli("show").stdout


def test_every_share_of_a_real_run_is_of_its_best_ceiling(here):
    """Five of rmm-pool's eight processes timed a slow ceiling, which made its share 104%."""
    rows = here.json("show", path_of("d55433ab"))["results"]
    shares = {
        (row["allocator"], *row["params"].values()): row["metrics"]["ceiling_share"]
        for row in rows
        if row["suite"] == "pipeline"
    }
    assert shares["rmm-pool", "pinned", 4 * MiB]["value"] == pytest.approx(0.89, abs=0.005)
    assert max(max(each["samples"]) for each in shares.values()) < 0.91


def test_a_ceiling_that_a_pipeline_beat_gives_no_share():
    run = copy(real("d55433ab"), 0)
    run.rows[:] = [row for row in run.rows if row.key[:2] == ("pipeline", "rmm-pool")]
    for row in run.rows:
        del row.samples[1:]
    assert {tuple(row.values()) for row in against_the_best(run).rows} == {
        ("peak_bytes", "seconds_per_gib")
    }
