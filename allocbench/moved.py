"""Keeps every released import path and name working, through one table of old and new ones."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MODULES = {
    "analysis": "",
    "analysis.changes": "verdict.changes",
    "analysis.choosing": "advice.choosing",
    "analysis.clearing": "verdict.clearing",
    "analysis.defaults": "verdict.defaults",
    "analysis.diagnosis": "runner.diagnosis",
    "analysis.differences": "verdict.differences",
    "analysis.findings": "verdict.findings",
    "analysis.outcomes": "verdict.outcomes",
    "analysis.ranking": "results.ranking results.call_paths",
    "analysis.shifts": "verdict.shifts",
    "analysis.statistics": "results.statistics",
    "analysis.verdict": "verdict.comparison",
    "cli.advising": "cli.recommend cli.record",
    "cli.measuring": "cli.run cli.doctor",
    "cli.reading": "cli.show cli.compare cli.accept cli.inspect",
    "cli.reporting": "cli.report",
    "measure.backlog": "workloads.backlog",
    "measure.ballast": "workloads.ballast",
    "measure.driver_queries": "host.driver_queries",
    "measure.exclusive": "host.exclusive",
    "measure.forks": "host.forks",
    "measure.growth": "workloads.growth",
    "measure.growth.base": "workloads.growth.base",
    "measure.growth.schedule": "workloads.growth.steps",
    "measure.growth.strategies": "workloads.growth.strategies",
    "measure.host": "host.machine host.drivers host.links",
    "measure.keeper": "",
    "measure.model": "workloads.weights",
    "measure.noise": "host.noise",
    "measure.nvml": "host.nvml",
    "measure.parent": "host.fork_server",
    "measure.plan": "runner.plan",
    "measure.playback": "workloads.playback workloads.playback_calls",
    "measure.probes": "host.probes",
    "measure.program": "measure.sequence",
    "measure.request": "runner.request",
    "measure.routes": "workloads.routes",
    "measure.schedule": "runner.schedule",
    "measure.serving": "workloads.serving",
    "measure.stream_reuse": "workloads.stream_reuse",
    "measure.system": "host.system",
    "measure.weave": "measure.batch",
    "report.asv_scripts": "asv_bridge.scripts",
    "report.checkup": "runner.checkup",
    "report.comparisons": "verdict.documents",
    "report.document": "text.document",
    "report.export": "results.export",
    "report.fleet": "nightly.summary",
    "report.inspection": "memory.inspection",
    "report.page": "",
    "report.page.advice": "advice.answer_page",
    "report.page.answer": "report.answer",
    "report.page.blocks": "report.blocks",
    "report.page.copies": "report.copies",
    "report.page.curves": "report.curves",
    "report.page.drivers": "report.drivers",
    "report.page.findings": "report.suite_results",
    "report.page.fleet": "report.trends",
    "report.page.index": "report.index",
    "report.page.palette": "report.palette",
    "report.page.plots": "report.plots",
    "report.page.times": "report.times",
    "report.progress": "runner.progress",
    "report.prometheus": "nightly.prometheus",
    "report.recommendation": "advice.recommendation",
    "report.run_tables": "results.run_tables",
    "report.snippets": "frameworks.base",
    "report.terminal": "text.terminal",
    "report.units": "text.units text.plain results.labels",
    "report.widths": "text.widths",
    "store.saving": "saving",
    "store.asv_plugin": "asv_bridge.plugin",
    "store.baselines": "nightly.baselines",
    "store.published": "report.published",
    "traces.describe": "memory.summary",
    "traces.formats": "traces.reading",
    "traces.gguf_file": "traces.formats.gguf_file",
    "traces.gguf_header": "traces.formats.gguf_header",
    "traces.json_stream": "traces.formats.json_stream",
    "traces.onnx_file": "traces.formats.onnx_file",
    "traces.protobuf_wire": "traces.formats.protobuf_wire",
    "traces.rmm_log": "traces.formats.rmm_log",
    "traces.rmm_rows": "traces.formats.rmm_rows",
    "traces.safetensors_file": "traces.formats.safetensors_file",
    "traces.safetensors_index": "traces.formats.safetensors_file",
    "traces.table": "traces.formats.table",
    "traces.table_cells": "traces.formats.table_cells",
    "traces.torch_profiler": "traces.formats.torch_profiler",
    "traces.torch_snapshot": "traces.formats.torch_snapshot",
    "traces.trace_file": "traces.formats.trace_file",
    "traces.unpickler": "traces.formats.unpickler",
    "workflows": "",
    "workflows.answering": "advice.answering",
    "workflows.asv_reader": "",
    "workflows.asv_record": "asv_bridge.run_record asv_bridge.plugin",
    "workflows.asv_site": "asv_bridge.publishing",
    "workflows.comparing": "verdict.comparing",
    "workflows.doctor": "runner.doctor",
    "workflows.evidence": "verdict.evidence",
    "workflows.fleet": "nightly.fleet",
    "workflows.measuring": "runner.measuring",
    "workflows.nightly": "nightly.night",
    "workflows.page_contents": "report.contents",
    "workflows.parallel": "verdict.parallel",
    "workflows.question": "advice.question",
    "workflows.recommending": "advice.recommending",
    "workflows.recorder": "launch.hooks launch.hooks.cupy_hook",
    "workflows.recorder_exits": "launch.hooks.exits",
    "workflows.recording": "launch.recording",
    "workflows.reporting": "report.building",
    "workflows.resuming": "runner.resuming",
    "workflows.running": "runner.running",
    "workflows.searching": "advice.searching",
    "workflows.slurm": "nightly.slurm",
    "workflows.stored": "store.opening",
    "workflows.stored_answer": "advice.stored_answer",
    "workflows.supervision": "launch.supervision",
    "workflows.tracking": "runner.tracking asv_bridge.catalogue",
    "workflows.upkeep": "nightly.upkeep",
}
"""For each old module, those that now hold its names. It may also still exist, with the rest."""

NAMES = {
    "advice.choosing:Trial": "Candidate",
    "advice.recommendation:Source": "Provenance",
    "host.forks:Outcome": "TaskResult",
    "measure.batch:Weave": "BatchBuilder",
    "measure.sequence:Program": "OpSequence",
    "measure.timing:warm_k": "warm_exponent",
    "measure.worker:Site": "WorkerConfig",
    "nightly.slurm:Job": "SlurmJob",
    "nightly.slurm:Terms": "SlurmOptions",
    "report.drivers:Trial": "DriverComparison",
    "report.suite_results:Findings": "SuiteResults",
    "runner.measuring:Occasion": "RunOptions",
    "runner.schedule:Side": "DriverRun",
    "store.history:Entry": "StoredRun",
    "workloads.growth.steps:Schedule": "GrowthSteps",
    "workloads.routes:Passage": "PeerCopy",
    "workloads.weights:Model": "ModelLoader",
    "workloads.weights:copy_k": "copy_exponent",
}
"""For each old name, in the module that now holds it, the new one."""

ARGUMENTS = {
    "measure.timing:Figures.batch": {"k": "cpu_exponent"},
    "measure.timing:Figures.sliced_batch": {"k": "cpu_exponent"},
    "measure.timing:Figures.time": {"k": "cpu_exponent"},
    "measure.sequence:run_together": {"programs": "sequences"},
    "runner.request:Request.__init__": {"workload": "workload_path"},
    "store.run:Row.__init__": {"workload": "workload_hash"},
    "store.run:Value._replace": {"k": "cpu_exponent"},
    "store.run:Value.__new__": {"k": "cpu_exponent"},
}
"""For each function, its old and new keywords. A constructor's are also its class's attributes."""

_PREFIX = "allocbench."
_RENAMING = {key.partition(":")[0] for key in (*NAMES, *ARGUMENTS)}


def _old_name(module: ModuleType, name: str) -> Any:
    """The `__getattr__` of a module that has lost names."""
    path = module.__name__.removeprefix(_PREFIX)
    if new := NAMES.get(f"{path}:{name}"):
        return getattr(module, new)
    heirs = (importlib.import_module(_PREFIX + each) for each in MODULES.get(path, "").split())
    if name == "__all__" and not hasattr(module, "__file__"):
        return [each for heir in heirs for each in _public_names(heir)]
    if not name.startswith("__"):
        for heir in heirs:
            if name in vars(heir) or f"{heir.__name__.removeprefix(_PREFIX)}:{name}" in NAMES:
                return getattr(heir, name)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def _public_names(module: ModuleType) -> list[str]:
    here = module.__name__.removeprefix(_PREFIX) + ":"
    old = [key.removeprefix(here) for key in NAMES if key.startswith(here)]
    return old + [name for name in vars(module) if not name.startswith("_")]


def _accepting(method: Callable[..., Any], renamed: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return method(*arguments, **{renamed.get(key, key): v for key, v in keywords.items()})

    old, signature = {new: key for key, new in renamed.items()}, inspect.signature(method)
    parameters = [
        each.replace(name=old.get(key, key)) for key, each in signature.parameters.items()
    ]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def _alias(new: str) -> property:
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


def _add_old_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_old_name, module)
    for key, renamed in ARGUMENTS.items():
        path, _, member = key.partition(":")
        if _PREFIX + path == module.__name__:
            name, _, method = member.rpartition(".")
            kind = getattr(module, name) if name else module
            setattr(kind, method, _accepting(getattr(kind, method), renamed))
            for old, new in renamed.items() if method.startswith("__") else ():
                setattr(kind, old, _alias(new))


class _Loader:
    """Runs a module's own code, if it still has any, and then gives it its old names."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._own:
            self._own.exec_module(module)
        _add_old_names(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        short = name.removeprefix(_PREFIX)
        if short == name or (short not in MODULES and short not in _RENAMING):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # a folder that holds only caches has no origin
            is_package = any(each.startswith(f"{short}.") for each in MODULES)
            spec = ModuleSpec(name, None, is_package=is_package)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
