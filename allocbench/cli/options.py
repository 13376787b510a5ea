"""The options that several commands share, and their parsers."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from allocbench.errors import Refusal
from allocbench.verdict import defaults

if TYPE_CHECKING:
    from allocbench.verdict.changes import Rule

DEFAULT_RESULTS = Path("results")
DEFAULT_MARGIN, DEFAULT_LIMIT, DEFAULT_SYSTEM_LIMIT = map(
    "{:.0%}".format, (defaults.MARGIN, defaults.LIMIT, defaults.SYSTEM_LIMIT)
)

Results = Annotated[Path, Option("--results", metavar="DIR", help="Where runs are kept.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
AnswerPage = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Also write the answer as a page.")
]
COMMAND = Argument(metavar="-- COMMAND", help="The program and its arguments.", show_default=False)
Command = Annotated[list[str], COMMAND]
Devices = Annotated[
    str | None, Option("--devices", metavar="0,1", help="The GPUs to use; by default, all.")
]
OneDriver = Annotated[
    str | None, Option("--driver", metavar="DIR", help="A folder with another libcuda.so.1.")
]
Timeout = Annotated[
    int | None,
    Option("--timeout", metavar="SECONDS", min=1, max=86400, help="The deadline of each worker."),
]
AllowBusy = Annotated[
    bool, Option("--allow-busy", help="Measure beside other processes, and mark the run disturbed.")
]
Margin = Annotated[
    str,
    Option("--margin", metavar="PERCENT", help="A metric fails if it is surely worse than this."),
]
Limit = Annotated[
    str, Option("--limit", metavar="PERCENT", help="The slowdown that a pass must rule out.")
]
SystemLimit = Annotated[
    str,
    Option("--system-limit", metavar="PERCENT", help="The same, for work in the operating system."),
]

_SECONDS = {"s": 1, "m": 60, "h": 3600}


def share(text: str, option: str) -> float:
    if not (found := re.fullmatch(r"\+?(\d{1,4}(\.\d+)?) ?%", text.strip())):
        raise Refusal(f"{option} {text!r} is not a percentage, such as 5%")
    return float(found[1]) / 100


def parse_rule(margin: str, limit: str, system_limit: str) -> "Rule":
    from allocbench.verdict.changes import Rule

    return Rule(
        share(margin, "--margin"), share(limit, "--limit"), share(system_limit, "--system-limit")
    )


def parse_duration(text: str, option: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smh]?)", text.strip())):
        raise Refusal(f"{option} {text!r} is not a time, such as 90s, 30m or 2h")
    return float(found[1]) * _SECONDS[found[2] or "s"]


def parse_devices(text: str | None) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    for part in parts:
        if not (part.isascii() and part.isdecimal()):
            raise Refusal(f"unknown device {part!r}; give CUDA's numbers, as in --devices 0,1")
    return [int(part) for part in parts]


def typed(context: Context) -> dict[str, str]:
    """The flag of each parameter that is on the command line, by the parameter's name."""
    return {
        str(each.name): each.opts[0]
        for each in context.command.params
        if getattr(context.get_parameter_source(str(each.name)), "name", "") == "COMMANDLINE"
    }


def at_most_one(**flags: bool) -> None:
    if len(given := [f"--{name}" for name, on in flags.items() if on]) > 1:
        raise Refusal(f"{' and '.join(given)} can't be given together")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
