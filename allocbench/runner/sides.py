"""The sides of a measurement: one for each driver, each environment, or each of two allocators."""

from dataclasses import dataclass, replace
from typing import Any

from allocators.settings import name_of
from allocbench.host.drivers import Driver
from allocbench.host.environments import Environment
from allocbench.host.machine import Host
from allocbench.runner.plan import Plan, Planner
from allocbench.runner.request import Request
from allocbench.store.run import PROGRAM, OnTrial
from allocbench.text.messages import LOG

LIBRARY_ALLOCATORS = {"rmm": "rmm-pool", "cupy": "cupy-pool", "torch": "torch"}
"""By module: the allocator that stands for a library, unless the user names the allocators."""


@dataclass(frozen=True)
class PlannedSide:
    driver: Driver
    plan: Plan
    on_trial: OnTrial = OnTrial.DRIVER
    name: str = ""


def plan_sides(request: Request, host: Host) -> list[PlannedSide]:
    """Plans each side, the old one first."""
    if request.pythons:
        return _library_sides(request, host)
    if request.old and request.new:
        driver, specs = host.drivers[0], (request.old.strip(), request.new.strip())
        plans = [_plan(request, host, allocators=[spec]) for spec in specs]
        return [
            PlannedSide(driver, plan, OnTrial.ALLOCATOR, spec)
            for plan, spec in zip(plans, specs, strict=True)
        ]
    plan = Planner(request, host).plan()
    return [PlannedSide(driver, plan) for driver in host.drivers]


def _plan(request: Request, host: Host, **changes: Any) -> Plan:
    traces = [request.trace] if request.trace else []
    return Planner(replace(request, **changes), host, traces).plan()


def _release(environment: Environment, module: str) -> str | None:
    """Names the distribution and version that give a module, such as `rmm-cu13 26.10.0`."""
    found = environment.libraries.items()
    return next((f"{name} {v}" for name, v in found if name.partition("-")[0] == module), None)


def _library_sides(request: Request, host: Host) -> list[PlannedSide]:
    environments = host.environments
    releases = {
        module: [_release(e, module) for e in environments] for module in LIBRARY_ALLOCATORS
    }
    differing = [module for module, each in releases.items() if len(set(each)) > 1]
    # Two builds of a library may have one version.
    wanted = [module for module in differing or releases if all(releases[module])]
    added = (
        []
        if request.allocators or request.program
        else [LIBRARY_ALLOCATORS[module] for module in wanted]
    )
    plan = _plan(request, host, extra_allocators=request.extra_allocators + added)

    used = {module for job in plan.jobs for module in job.setup.traits.libraries}
    used.update(differing if request.program else ())
    for module in differing:
        if module not in used:
            LOG.warning(f"The environments differ in {module}, which no chosen allocator uses.")
    _check_sides(plan, host, differing, request.allocators + request.extra_allocators + added)

    judged = [releases[module] for module in differing if module in used]
    names = [", ".join(filter(None, each)) for each in zip(*judged, strict=True)]
    if len(set(names)) < len(environments):
        names = [environment.python for environment in environments]
    return [
        PlannedSide(driver, plan, OnTrial.LIBRARIES, name)
        for driver, name in zip(host.drivers, names, strict=True)
    ]


def _check_sides(plan: Plan, host: Host, differing: list[str], asked_for: list[str]) -> None:
    """Refuses what would leave a library unjudged, or would blame it for not being installed. One
    that is installed on a new side and fails there is for the verdict."""
    planned = {job.setup.allocator: job.setup.traits for job in plan.jobs if job.suite != PROGRAM}
    for driver, environment in zip(host.drivers, host.environments, strict=True):
        for spec, traits in planned.items():
            if name_of(spec) not in environment.allocators:
                raise environment.refusal(f"the package that adds {name_of(spec)} is not installed")
            matters = spec in asked_for or set(traits.libraries).intersection(differing)
            absent = not all(_release(environment, module) for module in traits.libraries)
            if traits.libraries and matters and (absent or driver is host.drivers[0]):
                reason = driver.why_not(spec, host.devices)
                if reason:
                    advice = f"mend that, or leave it out with --without {name_of(spec)}"
                    raise environment.refusal(f"{spec} can't run there ({reason}); {advice}")
