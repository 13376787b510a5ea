"""The manual's code runs, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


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
    shutil.copytree(ROOT / "allocbench", packages / "allocbench")
    shutil.copytree(ROOT / "benchmarks", packages / "allocbench" / "benchmarks")
    (packages / "allocbench" / "benchmarks" / "one_block.py").write_text(suite)
    (packages / "my_package.py").write_text(allocator)
    (info := packages / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[allocators.backends]\nrounded = my_package:Rounded\n")
    options = ["-s", "one_block", "-a", "rounded:unit=48MiB"]
    (result,) = cli.measure(*cli.driver(devices=1), *options, PYTHONPATH=str(packages))
    assert result["metrics"]["peak_bytes"]["value"] == 96 << 20
    assert result["notes"]["call_path"] == "python"
