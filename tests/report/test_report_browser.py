"""Both sites in headless Chromium, which can reach no host but this one."""

import os
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from in_process import InProcess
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
    "Time: warm load with weights, warm load, cold load, unload",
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
    height: Math.max(...[...figure.querySelectorAll("svg")].map(x => x.clientHeight)),
    marks: figure.querySelectorAll("svg [clip-path]").length,
    lines: figure.querySelectorAll("tbody tr").length,
}))"""
COLOURED_PIXELS = """const canvas = document.querySelector(arguments[0] + " canvas.flot-base");
if (!canvas || !canvas.width) return 0;
const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
return data.filter((red, i) => i % 4 == 0 && Math.abs(red - data[i + 2]) > 40).length"""
LEGEND = """const box = $("<div>").css({width: 300, height: 200}).appendTo("body");
$.plot(box, [
    {label: "allocator-slab; machine-c", data: [[0, 1]]}, {label: "x", data: [[0, null]]}]);
return box.remove().find(".legendLabel").get().map(x => x.textContent)"""
OFF_SCREEN = """document.querySelectorAll("main details").forEach(each => each.open = true);
const shown = [...document.querySelectorAll("main :is(article, td, svg, pre, p)")];
const small = [...document.querySelectorAll("svg")].filter(
    svg => svg.clientWidth && svg.clientWidth < 0.95 * svg.viewBox.baseVal.width);
return [...shown.filter(each => each.getBoundingClientRect().right > innerWidth), ...small]
    .map(each => each.outerHTML.slice(0, 200))"""
COLOURS = """const of = (selector, name) => [...document.querySelectorAll(selector)]
    .map(each => getComputedStyle(each)[name]);
return [of("body", "backgroundColor")[0], [...new Set([
    ...of("main :is(p, a, h3, small, td)", "color"),
    ...of("figure:not([id*=matrix]) text", "fill"),
    ...of("[data-allocator=cuda-malloc] use", "stroke"),
])]]"""
DEAD_ANCHORS = """return [...document.querySelectorAll("a[href^='#']")]
    .map(link => link.hash.slice(1)).filter(id => !document.getElementById(id))"""
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SNAPSHOT = Path(__file__).parents[1] / "traces/data/torch_oom.pickle.gz"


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
        about = {"host": "c", "days_ago": 30 - night, "driver": "590.1" if night > 5 else "570.1"}
        nightly = make_run(("cuda-malloc", "slab"), factors, **about)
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


def emulate(browser, width=1366, theme="light"):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    features = [{"name": "prefers-color-scheme", "value": theme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def contrast(*colours):
    """As WCAG 2 defines it, with a plain gamma."""
    channels = ([(int(x) / 255) ** 2.2 for x in re.findall(r"\d+", each)] for each in colours)
    dark, light = sorted(0.2126 * r + 0.7152 * g + 0.0722 * b for r, g, b in channels)
    return (light + 0.05) / (dark + 0.05)


def check_it_reads_in_both_themes_and_on_a_phone(browser, page):
    browser.get(page.as_uri())
    for theme, is_dark in ("light", False), ("dark", True):
        emulate(browser, 390, theme)
        paper, inks = browser.execute_script(COLOURS)
        assert (contrast(paper, "rgb(0, 0, 0)") < 2) == is_dark
        assert [ink for ink in inks if contrast(paper, ink) < 4.5] == [], page
    assert browser.execute_script(OFF_SCREEN) == [], page
    assert browser.execute_script(DEAD_ANCHORS) == []
    assert browser.get_log("browser") == []
    emulate(browser)


def check_tables_sort_by_size_and_allocators_can_be_filtered(served, browser):
    browser.get(served[0].as_uri())
    figure = browser.find_element("id", "hot_load-time")
    figure.find_element("css selector", "h3 a").click()
    assert browser.current_url.endswith("#hot_load-time")
    ids = browser.execute_script("return [...document.querySelectorAll('[id]')].map(x => x.id)")
    assert len(ids) == len(set(ids))
    figure.find_element("tag name", "summary").click()

    def column(index):
        rows = "[...arguments[0].querySelectorAll('tbody tr:not([hidden])')]"
        return browser.execute_script(f"return {rows}.map(x => x.cells[{index}].innerText)", figure)

    def seconds(text):
        number, unit = text.split()
        return float(number) * 1000 ** -["s", "ms", "µs", "ns"].index(unit)

    before, heading = column(3), figure.find_elements("css selector", "th button")[3]
    for wanted in sorted(before, key=seconds), sorted(before, key=seconds, reverse=True), before:
        heading.click()
        assert column(3) == wanted

    browser.find_element("css selector", "#filter summary").click()
    browser.find_element("css selector", "#filter [value=zero-copy]").click()
    assert set(column(2)) == {"cuda-malloc"}
    faded = "return [...document.querySelectorAll('svg .off')].map(x => x.dataset.allocator)"
    assert set(browser.execute_script(faded)) == {"zero-copy"}
    browser.find_element("css selector", "#filter [value=all]").click()
    assert set(column(2)) == {"cuda-malloc", "zero-copy"}


def check_the_page_reads_whole_with_scripts_off(served, browser):
    texts = []
    for is_off in (True, False):
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": is_off})
        browser.get(served[0].as_uri())
        assert browser.find_element("id", "filter").is_displayed() != is_off
        texts.append(browser.find_element("tag name", "main").get_attribute("textContent"))
    assert texts[0] == texts[1]


def other_pages(folder):
    """A FAIL, an inconclusive verdict, and the pages that need no run."""
    here = InProcess(folder)
    for driver, noise in ("600.1", 0.02), ("610.1", 0.5):
        store(here.results, make_run(noise=noise, seed=1, host="d", driver=driver))
    here("compare", "c@570", "c@590", "--html=fail.html", expect=1)
    here("compare", "d@600", "d@610", "--html=open.html", expect=3)
    here("inspect", SNAPSHOT, "--html=inspect.html")
    return [folder / f"{name}.html" for name in ("fail", "open", "inspect")]


def check_asvs_site_draws_sorts_and_finds_the_step(served, browser):
    browser.get(served[1])
    browser.find_element("partial link text", "asv's site").click()
    for tile in browser.find_elements("css selector", ".benchmark-plot")[::7]:
        browser.execute_script("arguments[0].scrollIntoView()", tile)
        wait_for(browser, COLOURED_PIXELS, f"[id='{tile.get_attribute('id')}']")
        assert re.fullmatch(r"alpha, 2 runs|c, 12 runs", tile.get_attribute("data-host"))
    graph = f"{served[1]}asv/index.html#hot_load.HotLoad.track_warm_load"
    for view in (graph, f"{graph}?x-axis=allocator"):
        browser.get("about:blank")
        browser.get(view)
        wait_for(browser, COLOURED_PIXELS, "#main-graph")

    assert browser.execute_script(LEGEND) == ["slab; c"]
    assert browser.execute_script("return $('.caret-right').text()") == ""  # <b/> is closed

    cells = "return $(arguments[0] + ' tbody td:first-child').get().map(x => x.textContent)"
    browser.find_element("link text", "Benchmark list").click()
    names = wait_for(browser, cells, "#summarylist-body")
    values = browser.execute_script("return $('td.value').get().map(x => x.textContent)")
    assert [x for x in values if not re.fullmatch(r"[\d.]+( ([nµm]?s|([KMG]i)?B))?", x)] == []
    assert any(x.endswith("MiB") for x in values)
    browser.find_element("css selector", "#summarylist-body th").click()
    assert wait_for(browser, cells, "#summarylist-body") == names[::-1] != names
    browser.find_element("link text", "Regressions").click()
    (step,) = wait_for(browser, cells, "#regressions-body")
    assert "track_warm_load('slab'" in step
    browser.back()
    wait_for(browser, "return $('#summarylist-body').is(':visible')")
    browser.forward()
    wait_for(browser, "return $('#regressions-body td').is(':visible')")
    run = browser.find_element("css selector", "#regressions-body td:nth-child(3) a")
    name, address = run.text, run.get_attribute("href")
    browser.find_element("xpath", "//button[.='Ignore']").click()
    assert browser.execute_script(cells, "#regressions-body table.ignored") == [step]
    links = browser.execute_script("return $('a').get().map(x => x.href.split('#')[0])")
    for link in set(links) - {""}:
        assert link.startswith(served[1])
        with DIRECT.open(link) as response:
            assert response.status == 200
    browser.get(address)
    assert browser.find_element("css selector", "tr:target").text.startswith(name)
    browser.back()
    wait_for(browser, "return $('#nav a[href^=\"..\"]')[0]").click()
    assert browser.title.startswith("Allocators on")
    assert browser.get_log("browser") == []


def check_the_server_keeps_other_files_to_itself_and_no_cuda_package_is_imported(served):
    page, address, imports = served
    page.with_name("private.txt").write_text("mine")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        DIRECT.open(address + "private.txt")
    modules = {line.rpartition("|")[2].strip() for line in imports.read_text().splitlines()}
    assert "matplotlib" in modules
    assert not modules & {"cuda", "cupy", "rmm", "torch", "pynvml"}


def test_both_sites(browser, served):
    """One test, so that parallel workers don't each build the report."""
    check_the_page_opens_from_disk_with_every_chart(served, browser)
    check_tables_sort_by_size_and_allocators_can_be_filtered(served, browser)
    check_the_page_reads_whole_with_scripts_off(served, browser)
    for page in (served[0], served[0].parent / "asv/runs.html", *other_pages(served[0].parents[1])):
        check_it_reads_in_both_themes_and_on_a_phone(browser, page)
    check_asvs_site_draws_sorts_and_finds_the_step(served, browser)
    check_the_server_keeps_other_files_to_itself_and_no_cuda_package_is_imported(served)
