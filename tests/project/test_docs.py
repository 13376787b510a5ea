"""The manual's code runs, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from allocbench import traces

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda p: p.name
)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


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
