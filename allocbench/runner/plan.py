"""Turns a request into rows, and into the jobs that will fill them."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from allocators import Memory, Unsupported
from allocators.sizes import GiB, format_size
from allocbench.errors import Refusal
from allocbench.host import system
from allocbench.host.machine import Host
from allocbench.measure.suite import Case, Footprint, Setup, Suite
from allocbench.measure.timing import REFERENCE_VERSION
from allocbench.measure.worker import Job
from allocbench.runner import program_suite
from allocbench.runner.request import Request
from allocbench.store.run import SAME_DEVICE, Row
from allocbench.traces import Trace

NO_DRIVER = "no NVIDIA driver is installed"


@dataclass
class Plan:
    rows: list[Row] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)


def plugin_hashes(jobs: Sequence[Job]) -> dict[str, str]:
    """Hashes each plugin's library as it is now, by the allocator's spec."""
    paths = {job.setup.allocator: job.setup.traits.plugin for job in jobs}
    return {spec: system.file_digest(path) for spec, path in paths.items() if path}


class Planner:
    def __init__(self, request: Request, host: Host, traces: Sequence[Trace] = ()) -> None:
        """`traces` are already read, and take the place of the request's file."""
        self._request, self._host = request, host
        self._trace, self._others = traces[0] if traces else request.trace, tuple(traces[1:])
        self._plan = Plan()
        self._too_big: list[str] = []

    def plan(self) -> Plan:
        for suite, settings in self._request.chosen_suites:
            for allocator in self._request.allocators_for(suite, bool(self._host.devices)):
                file = self._request.suite_files.get(suite.name)
                with file.explaining() if file else nullcontext():
                    self._add(suite, self._setup(suite, allocator, settings))
        if self._too_big and not self._plan.jobs:
            raise Refusal(self._too_big[0])
        if program := (request := self._request).own_program:
            specs, first = request.allocators + request.extra_allocators, len(self._plan.rows)
            rows, jobs = program_suite.plan(
                program, specs, not request.old, self._host, request.timeout, first
            )
            self._plan.rows += rows
            self._plan.jobs += jobs
        return self._plan

    def _setup(self, suite: Suite, allocator: str, settings: Mapping[str, Any]) -> Setup:
        workload = self._trace if suite.takes_workload else None
        setup = Setup(
            allocator,
            settings,
            workload,
            most_host_bytes=system.memory_bytes() // 2,
            is_standard=self._request.profile == "standard" and not self._request.allocators,
        )
        if suite.uses_all_lanes:
            return replace(setup, devices=self._host.devices, links=self._host.links)
        lanes = len(workload.peaks) if workload and suite.follows_devices else 1
        return replace(setup, devices=self._host.devices[:lanes], other_models=self._others)

    def _add(self, suite: Suite, setup: Setup) -> None:
        rows = self._plan.rows
        try:
            _check_host(suite, setup)
            memory, cases = setup.traits.memory, suite.cases(setup)
            if reason := self._host.why_not_built(setup.spec):
                raise Unsupported(reason)
        except Unsupported as error:
            rows.append(self._row(suite, setup, Case()))
            rows[-1].skipped = str(error)
            return
        processes: dict[int | str, dict[int, Case]] = {}
        for index, case in enumerate(cases, len(rows)):
            rows.append(row := self._row(suite, setup, case))
            row.memory = memory.value
            if suite.is_steady(setup, case) and not setup.workload:  # the user's file may vary more
                row.rounds = self._request.fewer_rounds
            row.skipped = self._misfit(suite, setup, suite.footprint(setup, case))
            if not row.skipped:
                alone = case.alone or not setup.traits.resets
                processes.setdefault(index if alone else case.group, {})[index] = case
        for shared in processes.values():
            ordered = dict(sorted(shared.items(), key=lambda item: item[1].last))
            deadline = self._request.timeout or _deadline(suite, setup, shared.values())
            file = self._request.suite_files.get(suite.name)
            self._plan.jobs.append(Job(suite.name, setup, ordered, deadline, file))

    def _row(self, suite: Suite, setup: Setup, case: Case) -> Row:
        params = {**setup.settings, **case.params}
        if odd := [
            key for key, each in params.items() if type(each) not in (str, int, float, bool)
        ]:
            raise Refusal(f"{suite.name}'s {odd[0]} must be plain text or a plain number")
        if len(set(setup.devices)) < len(setup.devices):
            params["lanes"] = SAME_DEVICE
        work = [suite.name, suite.version, REFERENCE_VERSION, dict(params), len(setup.devices)]
        if setup.workload:
            params["workload"] = Path(str(self._request.workload_path)).name
            work.append(setup.workload.digest)
        digest = hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:12]
        return Row(suite.name, setup.allocator, params, digest, headline=case.headline)

    def _misfit(self, suite: Suite, setup: Setup, need: Footprint) -> str | None:
        """Says why a case doesn't fit in memory. If it is the user's file, the run is refused."""
        free = min((self._host.free_bytes[index] for index in setup.devices), default=0)
        on_device = need.device * max(map(setup.devices.count, setup.devices), default=0)
        on_host = need.host * (setup.traits.rounding if setup.traits.memory.on_host else 1)
        if on_device > free:
            reason = (
                f"{suite.name} needs {format_size(on_device)} of device memory, "
                f"and {format_size(free)} is free{suite.remedy(setup, max(free, 1) / on_device)}"
            )
            if setup.workload:
                raise Refusal(f"{self._request.workload_path} does not fit: {reason}")
        elif on_host > setup.most_host_bytes:
            verb = "take" if setup.traits.memory is Memory.PAGEABLE else "pin"
            reason = (
                f"{suite.name} would {verb} {format_size(on_host)} of host memory, "
                f"more than half of the host's {format_size(system.memory_bytes())}"
            )
        else:
            return None
        self._too_big.append(reason)
        return reason


def _deadline(suite: Suite, setup: Setup, cases: Collection[Case]) -> int:
    lanes, needs = len(setup.devices), [suite.footprint(setup, case) for case in cases]
    largest = max(need.device * lanes + need.host for need in needs)
    expected = sum(suite.expected_seconds(setup, case) for case in cases)
    return 60 + 10 * lanes + 15 * largest // GiB + int(2 * expected)


def why_not_here(suite: Suite, devices: tuple[int, ...]) -> str | None:
    if len(devices) >= suite.least_lanes:
        return None
    if not devices:
        return NO_DRIVER
    return f"needs {suite.least_lanes} GPUs, and has one; --devices 0,0 runs two lanes on it"


def _check_host(suite: Suite, setup: Setup) -> None:
    if reason := why_not_here(suite, setup.devices):
        raise Unsupported(reason)
    if not setup.devices and setup.traits.memory is not Memory.PAGEABLE:
        raise Unsupported(NO_DRIVER)
