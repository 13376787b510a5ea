"""The options that say how to run and read a user's program, for `trial`, `run` and `nightly`."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option


@dataclass(frozen=True)
class ProgramOptions:
    tries: Annotated[
        list[str] | None,
        Option("--try", metavar="'NAME: VAR=VALUE'", help="One more candidate: these variables."),
    ] = None
    metrics: Annotated[
        list[str] | None,
        Option("--metric", metavar="NAME=REGEX", help="A number in the output. The first decides."),
    ] = None
    higher: Annotated[
        list[str] | None,
        Option("--higher", metavar="NAME", help="This metric is better when higher."),
    ] = None
    same: Annotated[
        str | None,
        Option("--same", metavar="REGEX", help="The part of the output that must not change."),
    ] = None
    ready: Annotated[
        str | None,
        Option("--ready", metavar="REGEX|URL", help="What shows that a server is ready."),
    ] = None
    load: Annotated[
        str | None, Option("--load", metavar="COMMAND", help="What to run against a ready server.")
    ] = None
