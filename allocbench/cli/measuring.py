"""Commands that use the GPU."""

import typer

from allocbench.cli import options
from allocbench.cli.options import DEFAULT_RESULTS, Exit


def run(
    profile: options.Profile = None,
    suites: options.Suites = None,
    allocators: options.Allocators = None,
    extra: options.With = None,
    workload: options.Workload = None,
    devices: options.Devices = None,
    drivers: options.Drivers = None,
    rounds: options.Rounds = None,
    timeout: options.Timeout = None,
    host: options.HostName = None,
    allow_busy: options.AllowBusy = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Measure, record through asv, and print each suite's ranking."""
    from allocbench.measure.request import Request
    from allocbench.report.run_tables import print_run
    from allocbench.workflows.asv_record import record
    from allocbench.workflows.measuring import default_host_name, measurement

    request = Request(
        profile or "quick",
        suites or [],
        allocators or [],
        extra or [],
        workload,
        options.parse_devices(devices),
        drivers or [],
        rounds,
        timeout,
    )
    with measurement(request, results, host or default_host_name(), allow_busy) as underway:
        pass
    for file in underway.files:
        record(results, file.path, file.run)
        print_run(file.run)
    raise typer.Exit(Exit.FAILED if any(f.run.has_fault for f in underway.files) else Exit.DONE)


def doctor() -> None:
    """."""
