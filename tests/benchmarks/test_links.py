import pytest
from commands import value
from made_up import make_run

from allocbench.results.conclusions import devices_apart
from allocbench.store.nights import Night
from allocbench.store.run import Row, Sample, Value

SHORT = "links:copy_bytes=1MiB"


def test_each_device_is_copied_to_and_from(cli, any_driver):
    results = cli.measure(*any_driver, "-s", SHORT)
    assert [row["params"]["device"] for row in results] == list(range(len(results)))
    for row in results:
        assert min(value(row, f"{way}_seconds_per_gib") for way in ("h2d", "d2h")) > 0
        assert row["notes"]["remark"].startswith("PCIe")
        assert {"pcie_generation", "pcie_width", "numa_node"} <= row["notes"].keys()


def test_one_slow_device_of_eight_is_named_wherever_a_user_looks(cli, here):
    driver = cli.driver(devices=8, slow_links=1 << 5)
    named = "GPU 5 stands apart from its siblings: it copies from the host at"
    night = cli(
        "nightly",
        "-s",
        SHORT,
        "--rounds=2",
        "--host=h",
        "--no-report",
        *driver,
        STANDIN_NARROW_LINKS="32",
    )
    texts = [night.stdout, here("show").stdout, Night.load(cli.results, "h").summary]
    texts += [(cli.results / "h/nightly.md").read_text(), cli("doctor", *driver).stdout]
    assert [named in " ".join(text.split()) for text in texts] == [True] * 5
    assert (
        "its link has 4 lanes, and theirs up to 16 (PCIe 5.0 x4 of a possible 5.0 x16)" in texts[2]
    )
    here("report", "--out=site", "--no-asv")
    assert named in (cli.folder / "site/index.html").read_text()


@pytest.mark.parametrize(("seconds", "is_named"), [((1, 3, 1), False), ((3, 1, 3), True)])
def test_one_interrupted_process_does_not_name_a_device(seconds, is_named):
    run = make_run([])
    for index, own in enumerate([(1, 1, 1), seconds]):
        values = (Value(each, 1e-5) for each in own)
        metrics = (dict.fromkeys(("h2d_seconds_per_gib", "d2h_seconds_per_gib"), v) for v in values)
        samples = [Sample(index, metrics=each) for each in metrics]
        run.rows.append(Row("links", "pinned", {"device": index}, "", samples=samples))
    assert bool(devices_apart(run)) is is_named


def test_a_link_that_drops_its_copies_is_wrong_data(cli):
    (row,) = cli.measure(*cli.driver(devices=1, drop_copies="d2h"), "-s", SHORT, expect=1)
    assert row["status"] == "wrong-data"


def test_two_lanes_on_a_gpu_are_one_link_and_pageable_memory_is_skipped(cli):
    options = ["--devices=1,1", "-s", SHORT, "-apinned", "-apageable"]
    rows = cli.measure(*cli.driver(), *options, STANDIN_NVML_DENY="1")
    assert [(row["params"].get("device"), row["status"]) for row in rows] == [
        (1, "ok"),
        (None, "skipped"),
    ]
    assert rows[0]["notes"]["remark"] == "PCIe link unknown"


@pytest.mark.parametrize(
    ("h2d", "models", "widths", "apart"),
    [
        ([1, 1.1, 1, 0.95, 1.15, 1, 1, 1], "AAAAAAAA", [], []),
        ([1, 1, 1, 1, 1, 2, 1, 1], "AAAAAAAA", [], [5]),
        ([1, 1, 2, 2, 2, 2, 2, 2], "AAAAAAAA", [], [2, 3, 4, 5, 6, 7]),
        ([0.5, 1, 1, 1, 1, 1, 1, 1], "AAAAAAAA", [], []),
        ([1, 2], "AA", [], [1]),
        ([1, 1, 2, 2], "AABB", [], []),
        ([1, 1, 1], "AAA", [16, 8, None], [1]),
        ([5], "A", [4], []),
    ],
)
def test_who_stands_apart(h2d, models, widths, apart):
    run = make_run(
        [], environment={"gpus": [{"index": i, "name": n} for i, n in enumerate(models)]}
    )
    for index, seconds in enumerate(h2d):
        metrics = {"h2d_seconds_per_gib": Value(seconds), "d2h_seconds_per_gib": Value(1)}
        sample = Sample(index, metrics=metrics, notes={"pcie_width": widths and widths[index]})
        run.rows.append(Row("links", "pinned", {"device": index}, "", samples=[sample]))
    assert [int(text.split()[1]) for text in devices_apart(run)] == apart
