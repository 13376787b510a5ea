"""`allocbench exec`."""

from typing import Annotated

import typer
from typer import Option

from allocbench.cli import options
from allocbench.errors import Refusal


def exec(
    allocator: Annotated[
        str,
        Option("--allocator", "-a", metavar="SPEC", help="Such as best-fit or torch:roundup=4."),
    ],
    command: Annotated[list[str] | None, options.COMMAND] = None,
    framework: Annotated[
        str | None,
        Option("--framework", metavar="NAME", help="Set this framework's own allocator instead."),
    ] = None,
    driver: options.OneDriver = None,
    print_env: Annotated[
        bool, Option("--print-env", help="Print the variables that do the same, and run nothing.")
    ] = False,
) -> None:
    """Run an unmodified CUDA program on another allocator, and exit as it does."""
    from allocbench.launch import executing

    if print_env:
        print(executing.variables_for(allocator, framework, driver), end="")
    elif command:
        raise typer.Exit(executing.execute(command, allocator, framework, driver))
    else:
        raise Refusal("name the program after --, or ask for --print-env")
