"""The one list of options that `run` and `nightly` take."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from allocbench.cli import options
from allocbench.cli.program_options import ProgramOptions

if TYPE_CHECKING:
    from allocbench.runner.request import Request
    from allocbench.verdict.changes import Rule


@dataclass(frozen=True)
class MeasuringOptions(ProgramOptions):
    profile: Annotated[
        str | None,
        Option("--profile", metavar="quick|standard", help="What to measure, and how often."),
    ] = None
    suites: Annotated[
        list[str] | None,
        Option("--suite", "-s", metavar="SUITE", help="NAME or FILE.py, then any :key=value,..."),
    ] = None
    allocators: Annotated[
        list[str] | None,
        Option("--allocator", "-a", metavar="SPEC", help="Replaces the profile's allocators."),
    ] = None
    extra: Annotated[
        list[str] | None, Option("--with", metavar="SPEC", help="Adds to the profile's allocators.")
    ] = None
    without: Annotated[
        list[str] | None,
        Option("--without", metavar="NAME", help="Leaves out an allocator, whatever its settings."),
    ] = None
    program: Annotated[
        str | None,
        Option("--program", metavar="'COMMAND'", help="Your own program, as the suite `program`."),
    ] = None
    workload: Annotated[
        str | None,
        Option("--workload", metavar="FILE", help="Your model or trace, in place of ours."),
    ] = None
    devices: options.Devices = None
    drivers: Annotated[
        list[str] | None,
        Option("--driver", metavar="DIR", help="A folder with another libcuda.so.1, or 'system'."),
    ] = None
    rounds: Annotated[
        int | None,
        Option("--rounds", metavar="N", min=1, max=1000, help="Processes for each figure."),
    ] = None
    steady_rounds: Annotated[
        int | None,
        Option(
            "--steady-rounds",
            metavar="N",
            min=2,
            max=1000,
            help="Fewer, for rows that vary little.",
        ),
    ] = None
    timeout: options.Timeout = None
    resume: Annotated[
        bool, Option("--resume", help="Finish this host's latest unfinished run.")
    ] = False
    host: Annotated[
        str | None,
        Option("--host", metavar="NAME", help="Store under this name, not the host's own."),
    ] = None
    allow_busy: options.AllowBusy = False
    margin: options.Margin = options.DEFAULT_MARGIN
    limit: options.Limit = options.DEFAULT_LIMIT
    system_limit: options.SystemLimit = options.DEFAULT_SYSTEM_LIMIT
    results: options.Results = options.DEFAULT_RESULTS

    def request(self, usual_profile: str) -> "Request":
        from allocbench.runner.program_suite import stored_options
        from allocbench.runner.request import Request

        lists = (self.tries or [], self.metrics or [], self.higher or [])
        return Request(
            profile=self.profile or usual_profile,
            suites=self.suites or [],
            allocators=self.allocators or [],
            extra_allocators=self.extra or [],
            workload_path=self.workload,
            devices=options.parse_devices(self.devices),
            drivers=self.drivers or [],
            rounds=self.rounds,
            steady_rounds=self.steady_rounds,
            timeout=self.timeout,
            left_out=self.without or [],
            program=stored_options(self.program, *lists, self.same, self.ready, self.load),
        )

    def rule(self) -> "Rule":
        return options.parse_rule(self.margin, self.limit, self.system_limit)
