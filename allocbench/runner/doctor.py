"""Finds out what can run on this host, by real calls in throw-away processes."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import allocators
from allocators import Memory, Spec, SpecError, Unsupported
from allocbench.errors import Refusal
from allocbench.host import noise, nvml, probes
from allocbench.host.exclusive import Busy
from allocbench.host.machine import Host
from allocbench.measure import worker
from allocbench.measure.suite import suites
from allocbench.results import conclusions
from allocbench.runner.diagnosis import diagnose
from allocbench.runner.measuring import new_run
from allocbench.runner.plan import NO_DRIVER, Plan, Planner, why_not_here
from allocbench.runner.request import Request
from allocbench.store.run import Sample

_LINKS_SECONDS = 30
_BUILT_HERE = ("rmm-pool:build=cpp",)


def examine(driver: str | None, devices: list[int] | None) -> dict[str, Any]:
    """Describes the host, and tries each allocator and probe. Another process on the GPU is only
    reported, but beside a measurement in progress no call is made on the GPU."""
    with Host.open([driver] if driver else [], devices) as host, ExitStack() as stack:
        library, locked = host.drivers[0].library, None
        try:
            busy = stack.enter_context(host.claim(allow_busy=True))
        except Busy as error:
            busy = locked = str(error)
        answers = {} if locked else host.probe(host.drivers[0], host.worker_config(probes.KERNELS))
        return {
            "host": {
                "gpu": host.gpus[host.devices[0]].name if library else None,
                "driver": library and library.version,
                "kernel_driver": library and nvml.kernel_driver(),
                **host.environment(host.drivers[0]),
            },
            "allocators": _allocators(host, locked),
            "suites": {
                name: _answer(why_not_here(suite, host.devices)) for name, suite in suites().items()
            },
            "probes": probes.to_stored(answers),
            "diagnosis": diagnose(answers),
            "links": {"devices": [], "apart": []} if locked else _links(host),
            "noise": [*filter(None, [busy]), *noise.sources(host)],
        }


def _links(host: Host) -> dict[str, Any]:
    """Takes one round of the suite `links`, and stores nothing."""
    request, driver = Request(suites=["links"]), host.drivers[0]
    try:
        plan = Planner(request, host).plan()
    except Refusal:  # a device is full, or gives no context
        plan = Plan()
    run = new_run(request, plan, host, driver, "doctor", "doctor")
    for job in plan.jobs:
        task = partial(worker.measure, job, host.worker_config(["core"]))
        outcome = driver.forks.run(task, _LINKS_SECONDS, job.setup.traits)
        for index in job.cases:
            run.rows[index].skipped = outcome.failure  # for those that it did not reach
        for sample in outcome.results:
            if isinstance(sample, Sample):
                run.rows[sample.row].samples.append(sample)
    devices = [
        {"index": row.params["device"], "problem": row.outcome[1], **row.notes}
        | {name: value.value for name, (value,) in row.values().items()}
        for row in run.rows
        if "device" in row.params
    ]
    return {"devices": devices, "apart": conclusions.devices_apart(run)}


def _answer(reason: str | None) -> dict[str, Any]:
    return {"available": reason is None, "reason": reason}


def _allocators(host: Host, locked: str | None) -> dict[str, dict[str, Any]]:
    reasons: dict[str, str | None] = {}
    forks, to_try = host.drivers[0].forks, []
    for name in (*allocators.names(), *_BUILT_HERE):
        try:
            spec = Spec.parse(name)
        except (SpecError, Unsupported) as error:
            reasons[name] = str(error)
            continue
        if not host.devices and spec.traits.memory is not Memory.PAGEABLE:
            reasons[name] = NO_DRIVER
        elif spec.traits.memory is Memory.MANAGED:
            reasons[name] = "not tried: it runs only when named"
        elif locked:
            reasons[name] = f"not tried: {locked}"
        else:
            reasons[name] = None
            forks.prepare(spec.traits)
            to_try.append(spec)
    for spec in to_try:
        reasons[spec.text] = host.drivers[0].why_not(spec.text, host.devices)
    return {name: _answer(reason) for name, reason in reasons.items()}
