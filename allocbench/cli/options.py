"""Exit codes, and the options that several commands share."""

import json
from enum import IntEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from allocbench.errors import Refusal


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    INCONCLUSIVE = 3


DEFAULT_RESULTS = Path("results")

Results = Annotated[Path, Option("--results", metavar="DIR", help="Where runs are kept.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Profile = Annotated[
    str | None,
    Option("--profile", metavar="quick|standard", help="What to measure, and how often."),
]
Suites = Annotated[
    list[str] | None,
    Option("--suite", "-s", metavar="SUITE", help="A suite, as NAME or NAME:key=value,..."),
]
Allocators = Annotated[
    list[str] | None,
    Option("--allocator", "-a", metavar="SPEC", help="Replaces the profile's allocators."),
]
With = Annotated[
    list[str] | None, Option("--with", metavar="SPEC", help="Adds to the profile's allocators.")
]
Workload = Annotated[
    str | None, Option("--workload", metavar="FILE", help="Your model or trace, in place of ours.")
]
Devices = Annotated[
    str | None, Option("--devices", metavar="0,1", help="The GPUs to use; by default, all.")
]
Drivers = Annotated[
    list[str] | None,
    Option("--driver", metavar="DIR", help="A folder with another libcuda.so.1, or 'system'."),
]
Rounds = Annotated[
    int | None, Option("--rounds", metavar="N", min=1, max=1000, help="Processes for each figure.")
]
Timeout = Annotated[
    int | None,
    Option("--timeout", metavar="SECONDS", min=1, max=86400, help="The deadline of each worker."),
]
HostName = Annotated[
    str | None, Option("--host", metavar="NAME", help="Store under this name, not the host's own.")
]
AllowBusy = Annotated[
    bool, Option("--allow-busy", help="Measure beside other processes, and mark the run disturbed.")
]


def parse_devices(text: str | None) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    for part in parts:
        if not (part.isascii() and part.isdecimal()):
            raise Refusal(f"unknown device {part!r}; give CUDA's numbers, as in --devices 0,1")
    return [int(part) for part in parts]


def at_most_one(**flags: bool) -> None:
    if len(given := [f"--{name}" for name, on in flags.items() if on]) > 1:
        raise Refusal(f"{' and '.join(given)} can't be given together")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
