"""The manual's commands and code run, they print what it quotes, and its links lead somewhere."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from allocbench import cli as command_line
from allocbench import traces

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
NEED_A_GPU = {"trial", "run", "nightly", "record", "exec"}
# What stands for the reader's own hosts and files.
OURS = {
    "gpu01": "reference-h200",
    "gpu02": "reference-standard",
    "gpu*": "reference-h200",
    "/srv/results": "results",
    "service.trace": "tests/traces/data/torch_streams.pickle.gz",
    "small.safetensors": "tests/traces/data/sizes.csv",
    "large.gguf": "tests/traces/data/shapes.csv",
}


def commands(program):
    """Finds a program's lines in the manual, each with the output that is quoted under it."""
    found = {}
    for page in PAGES:
        text = page.read_text().replace("\\\n", "")
        lines = [(each, "") for each in re.findall(r"`([^`]+)`", FENCE.sub("", text))]
        for language, block in FENCE.findall(text):
            if language == "console":
                lines += [each.partition("\n")[::2] for each in block.split("$ ")[1:]]
            elif language in ("sh", "yaml"):
                lines += [(each.lstrip(" -"), "") for each in block.splitlines()]
        for line, output in lines:
            if match := re.fullmatch(rf"(?:\.venv/bin/)?{program} (.*?)(?: > \S+)?", line):
                words = tuple(shlex.split(match[1], comments=True))
                found[words] = found.get(words) or output
    assert found, program
    return [pytest.param(list(words), found[words], id=" ".join(words)) for words in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.fixture
def checkout(tmp_path):
    """Makes the test's folder look like a fresh clone, and keeps commands from writing to ours."""
    for folder in ROOT.glob("results/reference-*"):
        shutil.copytree(folder, tmp_path / "results" / folder.name)
    shutil.copy(ROOT / "asv.conf.json", tmp_path)
    for name in ("tests", "benchmarks", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    text = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}" not in text] == []


def test_the_files_that_it_names_exist():
    text = "".join(page.read_text() for page in PAGES)
    named = re.findall(r"(?<![\w/])(?:scripts|examples|deploy|tests)/[\w./]*\w", text)
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize(("words", "quoted"), commands("allocbench"))
def test_a_command_runs_or_if_it_needs_a_gpu_parses(here, checkout, words, quoted):
    if words[0] in NEED_A_GPU and "--print-env" not in words:
        group = typer.main.get_command(command_line.app)
        with group.commands[words[0]].make_context(words[0], words[1:]) as parsed:
            assert parsed.args == []
        return
    for theirs, ours in OURS.items():
        words = [word.replace(theirs, ours) for word in words]
    if "--serve" in words:  # which would never return; the report's own tests fetch from it
        words.remove("--serve")
        for path in checkout.glob("results/*/*-*"):
            if "aca33bdd" not in path.name:  # one small run is enough, and far quicker
                path.unlink()
    code = 3 if quoted.startswith("INCONCLUSIVE") else 0
    printed = " ".join(here(*words, expect=code).stdout.split())
    pieces = [re.escape(" ".join(piece.split())) for piece in quoted.split("...")]
    assert re.search(".*".join(pieces), printed), printed


def test_the_manuals_python_session(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    session = dict(FENCE.findall((ROOT / "docs/python.md").read_text()))["pycon"]
    examples = doctest.DocTestParser().get_doctest(session, {}, "python.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "fewer", "run_id"),
    [("spread", "", b"49db9e97"), ("calibrate", " --splits 2", b"d55433ab")],
)
def test_a_script_for_the_figures_runs(checkout, script, fewer, run_id):
    ((words, _),) = (each.values for each in commands(f"python scripts/{script}.py"))
    line = f"{sys.executable} scripts/{script}.py {' '.join(words)}{fewer}"
    assert run_id in subprocess.check_output(["bash", "-c", line], cwd=checkout)


@pytest.mark.slow
@pytest.mark.parametrize(("words", "quoted"), commands("asv compare"))
def test_asv_compares_the_recorded_runs(checkout, words, quoted):
    command = [sys.executable, "-m", "asv", "compare", *words]
    assert b"hot_load" in subprocess.check_output(command, cwd=checkout)


def test_the_manuals_plugin_signatures_work(cli):
    declared = re.findall(r'^extern "C" .*(?=;)', (ROOT / "docs/extending.md").read_text(), re.M)
    (cli.folder / "pool.cpp").write_text(f"""
        #include <stddef.h>
        using cudaStream_t = struct CUstream_st*;
        extern "C" int cuMemAlloc_v2(void**, size_t), cuMemFree_v2(void*);
        {declared[0]} {{ void* block; return cuMemAlloc_v2(&block, nbytes) ? nullptr : block; }}
        {declared[1]} {{ cuMemFree_v2(block); }}
    """)
    driver = cli.driver(devices=1)
    build = ["c++", "-shared", "-fPIC", "pool.cpp", f"{driver[1]}/libcuda.so.1", "-o", "pool.so"]
    subprocess.run(build, cwd=cli.folder, check=True)
    (result,) = cli.measure(*driver, "-s", "churn:pattern=bursts", "-a", "plugin:path=pool.so")
    assert result["status"] == "ok"


def test_the_manuals_allocator_runs_in_the_manuals_suite(cli):
    allocator, suite = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S
    )
    packages = cli.folder / "packages"
    packages.mkdir()
    (cli.folder / "one_block.py").write_text(suite)
    (packages / "my_package.py").write_text(allocator)
    (info := packages / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[allocators.backends]\nrounded = my_package:Rounded\n")
    options = ["-s", "one_block.py:block_bytes=50MiB", "-a", "rounded:unit=48MiB"]
    (result,) = cli.measure(*cli.driver(devices=1), *options, PYTHONPATH=str(packages))
    assert result["metrics"]["peak_bytes"]["value"] == 96 << 20
    assert result["notes"]["call_path"] == "python"


def test_the_manuals_service_code_runs(cli):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/allocators.md").read_text(), re.S)
    code += "assert allocators.Spec.parse('async-pool').probe(0) is None"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(cli.driver()[1])}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_a_traces_path_may_be_text(tmp_path):
    traces.write(traces.Trace.of_model("test", [5]), path := str(tmp_path / "a.trace"))
    assert traces.read(path).peak_bytes == 5
