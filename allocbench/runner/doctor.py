"""Finds out what can run on this host, by real calls in throw-away processes."""

from contextlib import ExitStack
from typing import Any

import allocators
from allocators import Memory, Spec, SpecError, Unsupported
from allocbench.host import noise, nvml, probes
from allocbench.host.exclusive import Busy
from allocbench.host.machine import Host
from allocbench.measure.suite import suites
from allocbench.runner.diagnosis import diagnose
from allocbench.runner.plan import NO_DRIVER, why_not_here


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
            "noise": [*filter(None, [busy]), *noise.sources(host)],
        }


def _answer(reason: str | None) -> dict[str, Any]:
    return {"available": reason is None, "reason": reason}


def _allocators(host: Host, locked: str | None) -> dict[str, dict[str, Any]]:
    reasons: dict[str, str | None] = {}
    forks, to_try = host.drivers[0].forks, []
    for name in allocators.names():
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
