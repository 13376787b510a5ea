"""Has asv record a finished run, from any folder and without touching the user's own asv set-up."""

from __future__ import annotations

import importlib
import json
import os
import re
import site
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from allocbench.errors import Refusal
from allocbench.measure.suite import suites
from allocbench.runner.tracking import RUN_VARIABLE, benchmark_name, known_case
from allocbench.store.run import Run, Status
from allocbench.store.saving import write_whole, writing

CONFIGURATION: dict[str, Any] = {
    "version": 1,
    "project": "allocbench",
    "dvcs": "allocbench",
    "environment_type": "allocbench",
    "plugins": [".allocbench.asv_bridge.plugin"],
    "launch_method": "forkserver",
    "branches": ["runs"],
}
"""What the checkout's asv.conf.json has too, apart from its folders."""

_READER = ".allocbench.asv_bridge.reader"
_SOME_FAILED = 2


def call_asv(
    results: Path,
    output: Path,
    arguments: list[str],
    machine: dict[str, str] | None = None,
    plugins: Sequence[str] = (),
    **variables: str,
) -> None:
    """Runs asv on the runs in `results`, with its own files in `output`."""
    with tempfile.TemporaryDirectory(prefix="allocbench-asv-") as home:
        folders = {
            "repo": str(results.resolve()),
            "results_dir": str(output.resolve()),
            "benchmark_dir": importlib.import_module("allocbench.benchmarks").__path__[0],
            "env_dir": f"{home}/env",
        }
        configuration = CONFIGURATION | folders | {"plugins": [*CONFIGURATION["plugins"], *plugins]}
        Path(home, "asv.conf.json").write_text(json.dumps(configuration))
        machines: dict[str, Any] = {machine["machine"]: machine} if machine else {}
        Path(home, ".asv-machine.json").write_text(json.dumps(machines | {"version": 1}))
        done = subprocess.run(
            [sys.executable, "-Pm", "asv", *arguments],
            cwd=home,
            env=os.environ | {"HOME": home, "PYTHONUSERBASE": site.getuserbase(), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    if done.returncode not in (0, _SOME_FAILED):
        last_words = done.stdout.strip().rpartition("\n")[2].strip("· ")
        raise Refusal(f"asv {arguments[0]} failed: {last_words}")


def record(results: Path, path: Path, run: Run) -> bool:
    """False if the run has nothing for asv: only the user's own specs, settings or workloads."""
    if not (selection := _selection(run)):
        return False
    # A change in any field starts a new series, which is right for these and for nothing else.
    machine = {
        "machine": run.facts.host,
        "gpu": run.facts.gpu or "none",
        "devices": ",".join(map(str, run.environment["devices"])) or "none",
    }
    arguments = ["run", f"--machine={run.facts.host}", f"--set-commit-hash={run.facts.id}"]
    arguments += ["--record-samples", *(f"--bench={pattern}" for pattern in selection)]
    # asv writes in place, and a file that it left half written would stop `asv publish`.
    with writing(results), tempfile.TemporaryDirectory(prefix="allocbench-asv-") as scratch:
        variables = {RUN_VARIABLE: str(path.resolve())}
        call_asv(results, Path(scratch), arguments, machine, [_READER], **variables)
        made = list(Path(scratch, run.facts.host).glob("*.json"))
        if not any(file.name.startswith(run.facts.id[:8]) for file in made):
            raise Refusal("asv wrote no result")
        write_whole(results / "benchmarks.json", Path(scratch, "benchmarks.json").read_bytes())
        for file in sorted(made, key=lambda file: file.name != "machine.json"):
            write_whole(path.with_name(file.name), file.read_bytes())
    return True


def _selection(run: Run) -> list[str]:
    """A pattern for each benchmark, so that asv asks for no value that isn't there."""
    chosen: dict[str, list[str]] = {}
    for row in run.rows:
        if row.status is not Status.SKIPPED and (case := known_case(row)):
            suite = suites()[row.suite]
            for metric in row.values() or suite.metrics:
                if hasattr(suite, f"track_{metric}"):
                    name = benchmark_name(suite, metric)
                    chosen.setdefault(name, []).append(re.escape(f"({row.allocator!r}, {case!r})"))
    return [f"^{re.escape(name)}(?:{'|'.join(values)})$" for name, values in chosen.items()]
