"""What all commands share, and mistakes that a newcomer makes."""

import re
import shlex
from importlib import metadata
from pathlib import Path

import pytest
import typer

from allocbench.cli import app
from allocbench.errors import Refusal
from allocbench.measure import suite

RESULTS = Path(__file__).parents[2] / "results"
STORED = min(RESULTS.glob("reference-standard/*.jsonl"))


def test_the_version_and_the_short_help(cli):
    assert cli("--version").stdout == f"allocbench {metadata.version('allocbench')}\n"
    commands = cli("-h").stdout.partition("Commands:\n")[2].splitlines()
    assert len(commands) == 12
    assert [line for line in commands if line.endswith("...")] == []


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_each_commands_help_has_examples_that_parse_and_no_python(here, name):
    text = here(name, "--help").stdout
    assert not re.search(r"[<>{}]", text)
    examples = re.findall(rf"^ +allocbench {name}(.*)", text.partition("Example")[2], re.M)
    assert examples
    for example in examples:
        typer.main.get_command(app).commands[name].make_context(name, shlex.split(example))


def test_a_terminal_without_unicode_gets_escapes(cli):
    assert "\\xb5s" in cli("show", STORED, PYTHONIOENCODING="ascii").stdout


def test_a_recorded_programs_options_are_its_own(cli):
    done = cli("record", "-o", "out.trace", "sh", "-c", 'echo "$0"; exit 7', "--port", expect=7)
    assert done.stdout == "--port\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", STORED], "is a stored run; print it with `allocbench show`"),
        (["compare", "580", "580", "--results", RESULTS], "both 580"),
        (["show", "nope", "--results", RESULTS], "choose from reference-"),
    ],
)
def test_mistakes_are_named(cli, arguments, message):
    assert message in cli.refusal(*arguments)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", None, "does not declare its version"),
        ("ranked_by", "warm_load", "ranked_by must be a tuple of its metrics"),
        ("columns", ("unlaod",), "columns must be a tuple of its metrics, not .'unlaod'"),
    ],
)
def test_a_suite_that_is_declared_wrongly_is_refused(monkeypatch, key, value, message):
    monkeypatch.setattr(type(suite.suites()["hot_load"]), key, value)
    with pytest.raises(Refusal, match=message):
        suite.suites.__wrapped__()
