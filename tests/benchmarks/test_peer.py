import pytest

PEER = ("-s", "peer:copy_bytes=100001")
ROUTES = {"direct", "peer-api", "staged", "host"}


def by_route(rows):
    return {row["params"]["route"]: row for row in rows if "route" in row["params"]}


def test_two_lanes_on_one_gpu(cli, any_driver):
    rows = cli.measure(
        *any_driver, *PEER, "--devices", "0,0", "-a", "cuda-malloc", "-a", "async-pool"
    )
    assert [row["status"] for row in rows] == ["ok"] * 10, rows
    assert all(row["params"]["lanes"] == "same device" for row in rows)
    assert rows[0]["metrics"].keys() == {"allocate", "allocate_no_peers"}
    assert "no peer access to turn on" in rows[0]["notes"]["remark"]
    assert by_route(rows).keys() == ROUTES
    assert by_route(rows)["host"]["metrics"].keys() == {"latency", "seconds_per_gib"}


def test_every_pair_is_covered_by_one_row_for_its_kind_of_link(cli):
    allocators = ("-a", "vmm:chunk=2MiB", "-a", "async-pool", "-a", "slab")
    rows = cli.measure(*cli.driver(devices=3), *PEER, "--devices", "0,0,1,2", *allocators)
    assert {row["status"] for row in rows} == {"ok"}
    pairs = {row["params"].get("link"): row["notes"].get("pairs", "").split() for row in rows}
    assert pairs.pop("same device") == ["0>1", "1>0"]
    assert sum(map(len, pairs.values())) == 10
    assert rows[0]["notes"]["links"][0][:2] == ["", "same device"]


def test_each_kind_of_link_has_its_rows(cli):
    driver = cli.driver(devices=4, peer_group=3)
    rows = cli.measure(*driver, *PEER, "-a", "async-pool", STANDIN_NVLINK_GROUP="2")
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["params"]["link"]: row["notes"]["pairs"] for row in rows[1:]} == {
        "nvlink": "0>1 1>0",
        "pcie": "0>2 1>2 2>0 2>1",
        "none": "0>3 1>3 2>3 3>0 3>1 3>2",
    }


@pytest.mark.parametrize("spec", ["async-pool:peers=false", "vmm:chunk=2MiB,peers=false"])
def test_memory_that_is_closed_to_peers(cli, spec):
    rows = by_route(cli.measure(*cli.driver(), *PEER, "-a", spec))
    assert rows.pop("direct")["status"] == "skipped"
    assert {row["status"] for row in rows.values()} == {"ok"}
    assert {route for route, row in rows.items() if "remark" in row["notes"]} == {"peer-api"}


def test_no_peer_access_falls_back_and_says_so(cli):
    rows = by_route(cli.measure(*cli.driver(peers=False), *PEER, "-a", "async-pool"))
    assert {(row["status"], row["params"]["link"]) for row in rows.values()} == {("ok", "none")}
    assert {route for route, row in rows.items() if "remark" in row["notes"]} == ROUTES - {"host"}
    assert "no peer access" in cli("show", COLUMNS="200").stdout


def test_the_pool_copy_fault_costs_only_the_routes_that_it_breaks(cli):
    rows = by_route(cli.measure(*cli.driver(pool_copy_fault=1), *PEER, "-a", "async-pool"))
    broken = rows.pop("host")
    assert broken["status"] == "skipped"
    assert "cuMemcpyAsync: CUDA_ERROR_INVALID_VALUE" in broken["reason"]
    assert {row["status"] for row in rows.values()} == {"ok"}


@pytest.mark.parametrize(("dropped", "working"), [("peer", {"host"}), ("d2h", set())])
def test_a_copy_that_writes_nothing_is_wrong_data(cli, dropped, working):
    rows = cli.measure(*cli.driver(drop_copies=dropped), *PEER, "-a", "cuda-malloc", expect=1)
    for route, row in by_route(rows).items():
        assert row["status"] == ("ok" if route in working else "wrong-data")
        assert bool(row["metrics"]) == (route in working)


def test_one_gpu_is_not_enough(cli):
    (row,) = cli.measure(*cli.driver(devices=1), *PEER, "-a", "cuda-malloc")
    assert row["status"] == "skipped"
    assert "needs 2 GPUs" in row["reason"]


def test_more_gpus_than_can_be_peers(cli):
    rows = cli.measure(*cli.driver(devices=3, most_peers=1), *PEER, "-a", "cuda-malloc")
    assert {row["status"] for row in rows} == {"skipped"}
    assert all("use fewer GPUs" in row["reason"] for row in rows)
