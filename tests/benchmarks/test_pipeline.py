import pytest
from commands import value

from allocators.sizes import MiB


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
