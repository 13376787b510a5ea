"""`allocbench nightly`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from allocbench.cli import options, slurm
from allocbench.cli.measuring_options import MeasuringOptions
from allocbench.text.messages import LOG


def nightly(
    context: typer.Context,
    given: MeasuringOptions,
    *,
    wait: Annotated[
        str, Option("--wait", metavar="TIME", help="How long to wait for a busy GPU.")
    ] = "30m",
    textfile: Annotated[
        Path | None, Option("--textfile", metavar="FILE", help="Where Prometheus looks.")
    ] = None,
    keep_days: Annotated[
        int | None,
        Option("--keep-days", metavar="N", min=0, max=36500, help="Delete this host's older runs."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            "--out", metavar="DIR", help="For the report; by default `report`, beside --results."
        ),
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Don't rebuild the report.")] = False,
    fleet: slurm.FleetOptions,
    fleet_tag: Annotated[str | None, Option("--fleet-tag", hidden=True)] = None,
) -> None:
    """The unattended job: run the standard profile, and compare with the host's baseline.

    With --slurm, do that on each named node, and sum them up.
    """
    from allocbench.nightly import night, upkeep
    from allocbench.runner.measuring import RunOptions
    from allocbench.store.opening import open_history
    from allocbench.text import document
    from allocbench.text.units import count

    request, rule, results = given.request("standard"), given.rule(), given.results
    wait_seconds = options.parse_duration(wait, "--wait")
    if fleet.nodes:
        code = slurm.run_fleet(context, given, fleet, wait_seconds, textfile, keep_days)
    else:
        slurm.refuse_misplaced(context)
        where = RunOptions(
            results,
            given.host or "",
            given.allow_busy,
            wait_seconds,
            needs_gpu=True,
            resume=given.resume,
        )
        tonight, summary = night.nightly(request, where, rule, textfile, fleet_tag)
        document.show(summary)
        code = tonight.exit_code
        if keep_days is not None:
            deleted = upkeep.prune(open_history(results), where.host, keep_days)
            LOG.info(f"Deleted {count(deleted, 'run')} older than {count(keep_days, 'day')}.")
    if not (no_report or fleet_tag):  # a fleet's report is built once, by the submitter
        _rebuild_report(results, out or results.absolute().parent / "report")
    raise typer.Exit(code)


def _rebuild_report(results: Path, out: Path) -> None:
    """The night's verdict stands whatever becomes of its report."""
    try:
        from allocbench.report.building import build_report

        LOG.info(f"The report is {build_report(results, out)}")
    except Exception as error:
        LOG.warning(f"The report was not rebuilt: {error}")
