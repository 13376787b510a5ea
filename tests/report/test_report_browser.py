"""Both sites in headless Chromium, which can reach no host but this one."""

import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from made_up import make_run, store

from allocbench.store.history import History

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMEDRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and CHROMEDRIVER), reason="needs chromium and chromedriver"
)

SUITES = (
    "hot_load",
    "hot_swap:requests=10,service=light",
    "churn:allocations=40,pattern=rmm",
    "transfers:max_bytes=128KiB",
    "peer:copy_bytes=100001",
)
CHARTS = (
    "Time: warm load, warm load with weights, cold load, unload",
    "Request latency over time",
    "Bytes held against bytes requested",
    "Bandwidth against size",
    "Where zero-copy stops paying",
    "The peer matrix",
    "Time against memory",
    "metrics, headline or changed",
    "Each suite on alpha",
    "The same work on each host",
)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --window-size=1366,900"
)
FIGURES = """return [...document.querySelectorAll("figure")].map(figure => ({
    title: figure.querySelector("h3").textContent,
    height: figure.querySelector("svg").getBoundingClientRect().height,
    marks: figure.querySelectorAll("svg [clip-path]").length,
    lines: figure.querySelectorAll("tbody tr").length,
}))"""
COLOURED_PIXELS = """const canvas = document.querySelector(arguments[0] + " canvas.flot-base");
if (!canvas || !canvas.width) return 0;
const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
return data.filter((red, i) => i % 4 == 0 && Math.abs(red - data[i + 2]) > 40).length"""


def fill(cli):
    """A stand-in's run on two hosts and two drivers; and, for asv, nights with a step in them."""
    options = [*(f"-s{suite}" for suite in SUITES), "-acuda-malloc", "-azero-copy", *cli.driver()]
    model = cli.model([3, 2**21])
    cli("run", "--rounds=1", "--results=measured", "--workload", model, *options)
    run = History(cli.folder / "measured").find(None).load()
    for days, (host, driver) in enumerate([("alpha", "590.1"), ("alpha", "580.1"), ("b", "580.1")]):
        started = (datetime.fromisoformat(run.facts.started) - timedelta(days)).isoformat()
        facts = replace(make_run(()).facts, host=host, driver=driver, started=started)
        store(cli.results, replace(run, facts=facts))
    for night in range(12):
        factors = {("slab", "warm_load"): 3 if night > 5 else 1.5}
        nightly = make_run(("cuda-malloc", "slab"), factors, host="c", days_ago=30 - night)
        store(cli.results, nightly)


@pytest.fixture
def served(cli):
    fill(cli)
    imports = cli.folder / "imports"
    with imports.open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-Ximporttime", "-m", "allocbench", "report", "--serve", "--port=0"],
            cwd=cli.folder,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
    try:
        page, address = (server.stdout.readline().strip() for _ in range(2))
        assert address.startswith("http://127.0.0.1:"), imports.read_text()[-2000:]
        yield cli.folder / page, address, imports
    finally:
        server.terminate()
        server.communicate(timeout=30)


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in (*FLAGS.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(CHROMEDRIVER)) as chrome:
        yield chrome


def wait_for(browser, script, *arguments):
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(browser, 20, 0.05).until(
        lambda _: browser.execute_script(script, *arguments)
    )


def check_the_page_opens_from_disk_with_every_chart(served, browser):
    browser.get(served[0].as_uri())
    figures = browser.execute_script(FIGURES)
    assert [title for title in CHARTS if not any(title in f["title"] for f in figures)] == []
    assert [f for f in figures if f["height"] < 80 or not f["marks"] or not f["lines"]] == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def check_asvs_site_draws_sorts_and_finds_the_step(served, browser):
    browser.get(served[1])
    browser.find_element("partial link text", "asv's site").click()
    wait_for(browser, COLOURED_PIXELS, "#summarygrid-display")
    graph = f"{served[1]}asv/index.html#hot_load.HotLoad.track_warm_load"
    for view in (graph, f"{graph}?x-axis=allocator"):
        browser.get("about:blank")
        browser.get(view)
        wait_for(browser, COLOURED_PIXELS, "#main-graph")

    assert browser.execute_script("return $('.caret-right').text()") == ""  # <b/> is closed

    cells = "return $(arguments[0] + ' tbody td:first-child').get().map(x => x.textContent)"
    browser.find_element("link text", "Benchmark list").click()
    names = wait_for(browser, cells, "#summarylist-body")
    browser.find_element("css selector", "#summarylist-body th").click()
    assert wait_for(browser, cells, "#summarylist-body") == names[::-1] != names
    browser.find_element("link text", "Regressions").click()
    (step,) = wait_for(browser, cells, "#regressions-body")
    assert "track_warm_load('slab'" in step
    assert browser.get_log("browser") == []


def check_the_server_keeps_other_files_to_itself_and_no_cuda_package_is_imported(served):
    page, address, imports = served
    page.with_name("private.txt").write_text("mine")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address + "private.txt")
    modules = {line.rpartition("|")[2].strip() for line in imports.read_text().splitlines()}
    assert "matplotlib" in modules
    assert not modules & {"cuda", "cupy", "rmm", "torch", "pynvml"}


def test_both_sites(browser, served):
    """One test, so that parallel workers don't each build the report."""
    check_the_page_opens_from_disk_with_every_chart(served, browser)
    check_asvs_site_draws_sorts_and_finds_the_step(served, browser)
    check_the_server_keeps_other_files_to_itself_and_no_cuda_package_is_imported(served)
