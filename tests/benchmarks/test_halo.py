import pytest

HALO = ("-s", "halo:interior_bytes=40001,slice_bytes=4099,steps=5")
ALLOCATORS = ("-a", "cuda-malloc", "-a", "async-pool:peers=false", "-a", "zero-copy")


def test_two_lanes_on_one_gpu(cli, any_driver):
    rows = cli.measure(*any_driver, *HALO, "--devices", "0,0", *ALLOCATORS)
    assert [row["status"] for row in rows] == ["ok"] * 3, rows
    assert all(row["params"]["lanes"] == "same device" for row in rows)
    assert all({"step", "peak_bytes"} <= row["metrics"].keys() for row in rows)


@pytest.mark.parametrize("devices", [2, 3, 4])
def test_a_ring_of_devices(cli, devices):
    rows = cli.measure(*cli.driver(devices=devices), *HALO, *ALLOCATORS, "-a", "managed")
    assert [row["status"] for row in rows] == ["ok"] * 6
    assert [row["params"]["hint"] for row in rows[3:]] == ["plain", "advised", "prefetched"]
    assert "closed to peers" in rows.pop(1)["notes"]["remark"]
    assert not any("remark" in row["notes"] for row in rows)


def test_no_peer_access_falls_back_and_says_so(cli):
    # With peer copies dropped, only the way through the host gives the right data.
    driver = cli.driver(devices=3, peers=False, drop_copies="peer")
    rows = cli.measure(*driver, *HALO, *ALLOCATORS)
    assert [row["status"] for row in rows] == ["ok"] * 3
    assert ["through the host" in row["notes"].get("remark", "") for row in rows] == [
        True,
        True,
        False,
    ]


def test_each_hint_makes_its_own_calls(cli):
    driver = cli.driver(fail="cuMemAdvise:801,cuMemPrefetchAsync:801")
    plain, advised, prefetched = cli.measure(*driver, *HALO, "-a", "managed")
    assert plain["status"] == "ok"
    assert advised["reason"].startswith("cuMemAdvise")
    assert prefetched["reason"].startswith("cuMemPrefetchAsync")


def test_a_copy_that_writes_nothing_is_wrong_data(cli):
    (row,) = cli.measure(*cli.driver(drop_copies="peer"), *HALO, "-a", "cuda-malloc", expect=1)
    assert (row["status"], row["metrics"]) == ("wrong-data", {})


def test_the_pool_copy_fault_does_not_stop_it(cli):
    (row,) = cli.measure(*cli.driver(pool_copy_fault=1), *HALO, "-a", "async-pool")
    assert row["status"] == "ok"


def test_a_ring_needs_two_peers_for_each_gpu(cli):
    rows = cli.measure(*cli.driver(devices=4, most_peers=2), *HALO, *ALLOCATORS)
    assert [row["status"] for row in rows] == ["ok"] * 3


def test_hints_need_concurrent_access_on_every_gpu(cli):
    rows = cli.measure(*cli.driver(no_concurrent_managed=0b10), *HALO, "-a", "managed")
    assert [row["status"] for row in rows] == ["ok", "skipped", "skipped"]


def test_a_refused_way_through_the_host_is_skipped(cli):
    driver = cli.driver(devices=4, peer_group=2, pool_copy_fault=1)
    (row,) = cli.measure(*driver, *HALO, "-a", "async-pool")
    assert row["status"] == "skipped"
    assert "the driver refuses" in row["reason"]
