"""The unattended job, on this host or on a Slurm cluster's nodes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS
from allocbench.cli.run import parse_request
from allocbench.errors import Refusal

if TYPE_CHECKING:
    from allocbench.runner.request import Request

Wait = Annotated[str, Option("--wait", metavar="TIME", help="How long to wait for a busy GPU.")]
Textfile = Annotated[
    Path | None, Option("--textfile", metavar="FILE", help="Where Prometheus looks.")
]
KeepDays = Annotated[
    int | None,
    Option("--keep-days", metavar="N", min=0, max=36500, help="Delete this host's older runs."),
]
Out = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="For the report; by default `report`, beside --results."),
]
NoReport = Annotated[bool, Option("--no-report", help="Don't rebuild the report.")]
Nodes = Annotated[
    list[str] | None,
    Option("--slurm", metavar="NODES", help="Run on each of these nodes, such as gpu[01-04],gpu9."),
]
Partition = Annotated[str | None, Option("--partition", metavar="NAME", help="For Slurm's jobs.")]
Account = Annotated[str | None, Option("--account", metavar="NAME", help="For Slurm's jobs.")]
Gpus = Annotated[
    int, Option("--gpus", metavar="N", min=0, help="GPUs a job asks for; 0 if Slurm counts none.")
]
Shared = Annotated[bool, Option("--shared", help="Let other Slurm jobs run on the node.")]
Sbatch = Annotated[
    list[str] | None,
    Option("--sbatch", metavar="OPTION", help="One more for sbatch, as in --sbatch=--qos=low."),
]
Pending = Annotated[
    str, Option("--pending", metavar="TIME", help="Cancel a job that hasn't started by then.")
]
TimeLimit = Annotated[
    str | None,
    Option("--time-limit", metavar="TIME", help="Of each job; by default, from rounds and --wait."),
]
FileWait = Annotated[
    str, Option("--file-wait", metavar="TIME", help="How long a job's result may take to show.")
]

_FOR_SLURM = {
    "--slurm",
    "--partition",
    "--account",
    "--gpus",
    "--shared",
    "--sbatch",
    "--pending",
    "--time-limit",
    "--file-wait",
}


def nightly(
    context: typer.Context,
    profile: options.Profile = None,
    suites: options.Suites = None,
    allocators: options.Allocators = None,
    extra: options.With = None,
    without: options.Without = None,
    workload: options.Workload = None,
    devices: options.Devices = None,
    drivers: options.Drivers = None,
    rounds: options.Rounds = None,
    timeout: options.Timeout = None,
    resume: options.Resume = False,
    host: options.HostName = None,
    allow_busy: options.AllowBusy = False,
    margin: options.Margin = options.DEFAULT_MARGIN,
    limit: options.Limit = options.DEFAULT_LIMIT,
    system_limit: options.SystemLimit = options.DEFAULT_SYSTEM_LIMIT,
    results: options.Results = DEFAULT_RESULTS,
    wait: Wait = "30m",
    textfile: Textfile = None,
    keep_days: KeepDays = None,
    out: Out = None,
    no_report: NoReport = False,
    nodes: Nodes = None,
    partition: Partition = None,
    account: Account = None,
    gpus: Gpus = 1,
    shared: Shared = False,
    sbatch: Sbatch = None,
    pending: Pending = "2h",
    time_limit: TimeLimit = None,
    file_wait: FileWait = "90s",
    fleet_tag: Annotated[str | None, Option("--fleet-tag", hidden=True)] = None,
) -> None:
    """The unattended job: run the standard profile, and compare with the host's baseline.

    With --slurm, do that on each named node, and sum them up.
    """
    from allocbench.nightly import upkeep
    from allocbench.nightly.night import nightly as one_night
    from allocbench.runner.measuring import RunOptions, default_host_name
    from allocbench.store.opening import open_history
    from allocbench.text import document, terminal, units

    request = parse_request(context, "standard")
    rule = options.parse_rule(margin, limit, system_limit)
    wait_seconds = options.parse_duration(wait, "--wait")

    def end(code: int) -> typer.Exit:
        if not (no_report or fleet_tag):  # a fleet's report is built once, by the submitter
            _rebuild_report(results, out or results.absolute().parent / "report")
        return typer.Exit(code)

    if nodes:
        raise end(_on_slurm(context, request, wait_seconds, results, textfile))
    if misplaced := sorted(_given(context).keys() & _FOR_SLURM):
        raise Refusal(f"{misplaced[0]} goes with --slurm")
    occasion = RunOptions(
        results,
        host or default_host_name(),
        allow_busy,
        wait_seconds,
        needs_gpu=True,
        resume=resume,
    )
    night, summary = one_night(request, occasion, rule, textfile, fleet_tag)
    document.show(summary)
    if keep_days is not None:
        deleted = upkeep.prune(open_history(results), occasion.host, keep_days)
        terminal.tell(
            f"Deleted {units.count(deleted, 'run')} older than {units.count(keep_days, 'day')}."
        )
    raise end(night.exit_code)


def _rebuild_report(results: Path, out: Path) -> None:
    """The night's verdict stands whatever becomes of its report."""
    from allocbench.text.terminal import tell

    try:
        from allocbench.report.building import build_report

        tell(f"The report is {build_report(results, out)}")
    except Exception as error:
        tell(f"The report was not rebuilt: {error}")


def _given(context: typer.Context) -> dict[str, list[str]]:
    """Each option that the user typed, with the arguments that would give it again."""
    given, typed = {}, options.typed(context)
    for parameter in context.command.params:
        if parameter.name in typed:
            option, value = parameter.opts[0], context.params[str(parameter.name)]
            values = value if isinstance(value, list | tuple) else [value]
            given[option] = [option if each is True else f"{option}={each}" for each in values]
    return given


def _on_slurm(
    context: typer.Context,
    request: Request,
    wait_seconds: float,
    results: Path,
    textfile: Path | None,
) -> int:
    from allocbench.nightly.fleet import Fleet, time_limit_seconds
    from allocbench.nightly.slurm import SlurmOptions
    from allocbench.store.nights import worst_exit
    from allocbench.text import document

    values, given = context.params, _given(context)
    if "--host" in given:
        raise Refusal("--host can't be given with --slurm, which names each host after its node")
    replace(request, workload_path=None).check()  # the file may be on the nodes only
    if values["time_limit"] is None:
        limit = time_limit_seconds(request, wait_seconds)
    else:
        limit = options.parse_duration(values["time_limit"], "--time-limit")
    terms = SlurmOptions(
        pending_seconds=options.parse_duration(values["pending"], "--pending"),
        limit_seconds=limit,
        gpus=values["gpus"],
        shared=values["shared"],
        partition=values["partition"],
        account=values["account"],
        extra=values["sbatch"] or (),
    )
    kept_here = _FOR_SLURM | {"--textfile", "--out", "--no-report"}
    arguments = [each for option in given if option not in kept_here for each in given[option]]
    fleet = Fleet(results, arguments, options.parse_duration(values["file_wait"], "--file-wait"))
    fleet.run(values["nodes"], terms, textfile)
    document.show(fleet.document())
    fleet.publish(textfile)
    if values["keep_days"] is not None:
        fleet.prune_logs(values["keep_days"])
    return worst_exit(fleet.nights.values())
