"""A user's own suite, from a file."""

import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
SUITE = re.findall(r"```python\n(.*?)```", MANUAL, re.S)[1]


def test_it_is_shown_and_reported_without_its_file(cli):
    (path := cli.folder / "mine.py").write_text(SUITE, encoding="utf-8-sig", newline="\r\n")
    cli("run", "-s", path, "-a", "cuda-malloc", "-a", "slab", "--rounds", 1, *cli.driver(devices=1))
    path.unlink()
    assert "How long does the first large block take?" in cli("show").stdout
    cli("report", "--out", "site")
    assert "Allocating one block" in (cli.folder / "site/index.html").read_text()


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("absent.py", None, "absent.py can't be read"),
        ("churn.py", SUITE, "has the name of a built-in suite"),
        ("empty.py", "", "defines no subclass"),
        (
            "broken.py",
            "import allocbench.suite as ab\nab.Nope",
            "broken.py, line 2: AttributeError",
        ),
        ("syntax.py", "def (", "SyntaxError"),
        (
            "typo.py",
            SUITE.replace('("allocate",)', '("alocate",)'),
            "must be a tuple of its metrics",
        ),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(here, name, source, message):
    if source is not None:
        (here.folder / name).write_text(source)
    assert message in here.refusal("run", "-s", name)
