"""`allocbench run`."""

from typing import Annotated

import typer
from typer import Option

from allocbench.cli import options
from allocbench.cli.measuring_options import MeasuringOptions


def run(
    context: typer.Context,
    given: MeasuringOptions,
    pythons: Annotated[
        list[str] | None,
        Option("--python", metavar="PYTHON", help="Measure with this environment's libraries."),
    ] = None,
    old: Annotated[
        str | None, Option("--old", metavar="SPEC", help="An allocator or a build to compare with.")
    ] = None,
    new: Annotated[
        str | None, Option("--new", metavar="SPEC", help="The one to judge against --old.")
    ] = None,
) -> None:
    """Measure, record through asv, and say what to deploy for each kind of work.

    The profile is quick, or standard with --program, unless one is named. `allocbench doctor` lists
    the suites and the allocators. With several of --driver or of --python, or with --old and --new,
    end with the verdict on each against the first.
    """
    from allocbench import api
    from allocbench.report import run_text
    from allocbench.text import document, terminal
    from allocbench.verdict import documents

    rule, typed = given.rule(), options.typed(context)
    measured = api.run(
        given.suites or (),
        given.allocators or (),
        profile=given.profile,
        extra_allocators=given.extra or (),
        without=given.without or (),
        workload=given.workload,
        devices=options.parse_devices(given.devices),
        drivers=given.drivers or (),
        pythons=pythons or (),
        old=old,
        new=new,
        program=given.program,
        tries=given.tries or (),
        metrics=given.metrics or (),
        higher=given.higher or (),
        same=given.same,
        ready=given.ready,
        load=given.load,
        rounds=given.rounds,
        steady_rounds=given.steady_rounds,
        timeout=given.timeout,
        resume=given.resume,
        host=given.host,
        allow_busy=given.allow_busy,
        results=given.results,
        **{k: getattr(rule, k) for k in ("margin", "limit", "system_limit") if k in typed},
    )
    runs = [each.latest for each in measured]
    for each in runs:
        run_text.print_run(each)
        terminal.say()
    document.show(documents.verdicts([each.comparisons[0] for each in measured.verdicts], runs))
    raise typer.Exit(measured.exit_code)
