"""`allocbench nightly --slurm`: its options, and how the others are passed on to each node."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from allocbench.cli import options
from allocbench.cli.measuring_options import MeasuringOptions
from allocbench.errors import Refusal

_FOR_THE_SUBMITTER = ("textfile", "out", "no_report")


@dataclass(frozen=True)
class FleetOptions:
    nodes: Annotated[
        list[str] | None,
        Option(
            "--slurm", metavar="NODES", help="Run on each of these nodes, such as gpu[01-04],gpu9."
        ),
    ] = None
    partition: Annotated[
        str | None, Option("--partition", metavar="NAME", help="For Slurm's jobs.")
    ] = None
    account: Annotated[
        str | None, Option("--account", metavar="NAME", help="For Slurm's jobs.")
    ] = None
    gpus: Annotated[
        int,
        Option(
            "--gpus", metavar="N", min=0, help="GPUs to ask for and use; 0 if Slurm counts none."
        ),
    ] = 1
    shared: Annotated[bool, Option("--shared", help="Let other Slurm jobs run on the node.")] = (
        False
    )
    sbatch: Annotated[
        list[str] | None,
        Option("--sbatch", metavar="OPTION", help="One more for sbatch, as in --sbatch=--qos=low."),
    ] = None
    pending: Annotated[
        str, Option("--pending", metavar="TIME", help="Cancel a job that hasn't started by then.")
    ] = "2h"
    time_limit: Annotated[
        str | None,
        Option(
            "--time-limit", metavar="TIME", help="Of each job; by default, from rounds and --wait."
        ),
    ] = None
    file_wait: Annotated[
        str, Option("--file-wait", metavar="TIME", help="How long a job's result may take to show.")
    ] = "90s"


_NAMES = [each.name for each in fields(FleetOptions)]


def refuse_misplaced(context: Context) -> None:
    """For a night without --slurm."""
    if misplaced := sorted(flag for name, flag in options.typed(context).items() if name in _NAMES):
        raise Refusal(f"{misplaced[0]} goes with --slurm")


def _for_the_nodes(context: Context) -> list[str]:
    """The arguments that give each node what the user typed."""
    arguments = []
    for name, flag in options.typed(context).items():
        if name not in (*_NAMES, *_FOR_THE_SUBMITTER):
            value = context.params[name]
            values = value if isinstance(value, list | tuple) else [value]
            arguments += [flag if each is True else f"{flag}={each}" for each in values]
    return arguments


def run_fleet(
    context: Context,
    given: MeasuringOptions,
    slurm: FleetOptions,
    wait_seconds: float,
    textfile: Path | None,
    keep_days: int | None,
) -> int:
    """Runs a night on each node, sums them up, and returns the worst exit code."""
    from allocbench.nightly.fleet import Fleet, time_limit_seconds
    from allocbench.nightly.slurm import SlurmOptions
    from allocbench.store.nights import worst_exit
    from allocbench.text import document

    if given.host is not None:
        raise Refusal("--host can't be given with --slurm, which names each host after its node")
    request = given.request("standard")
    replace(request, workload_path=None).check()  # the file may be on the nodes only
    if slurm.time_limit is None:
        limit = time_limit_seconds(request, wait_seconds)
    else:
        limit = options.parse_duration(slurm.time_limit, "--time-limit")
    job = SlurmOptions(
        pending_seconds=options.parse_duration(slurm.pending, "--pending"),
        limit_seconds=limit,
        gpus=slurm.gpus,
        shared=slurm.shared,
        partition=slurm.partition,
        account=slurm.account,
        extra=slurm.sbatch or (),
    )
    file_wait_seconds = options.parse_duration(slurm.file_wait, "--file-wait")
    arguments = _for_the_nodes(context)
    if slurm.gpus and "gpus" in options.typed(context) and given.devices is None:
        # An exclusive job gets every GPU of its node, whatever it asks for.
        arguments.append(f"--devices={','.join(map(str, range(slurm.gpus)))}")
    fleet = Fleet(given.results, arguments, file_wait_seconds)
    fleet.run(slurm.nodes or [], job, textfile)
    document.show(fleet.document())
    fleet.publish(textfile)
    if keep_days is not None:
        fleet.prune_logs(keep_days)
    return worst_exit(fleet.nights.values())
