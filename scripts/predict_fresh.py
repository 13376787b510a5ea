"""Tries the models, on a GPU, on the programs in fresh_programs/, which they were not fitted to.

Each program is recorded once on its default allocator. All predictions and their warnings are then
written to predictions.json, and only after that is each program run anew on two allocators. Prints
a Markdown table, and exits 1 unless nine of the ten are within 3% and any miss was warned of.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import run_snippets
from close_the_loop import ALLOCBENCH, RESERVED

import allocbench
from allocbench.advice.choosing import Goal
from allocbench.advice.modelled_answer import from_models
from allocbench.advice.question import Question
from allocbench.advice.workload import Workload
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.memory import remarks

FOLDER = Path(__file__).with_name("fresh_programs")
PROGRAMS = {
    "graphs": "torch",
    "run_ahead": "torch",
    "cudnn_benchmark": "torch",
    "cupy_streams": "cupy",
    "runs_out": "torch",
}
ALONE = ("run_ahead", "cudnn_benchmark")
"""Their calls depend on how fast the GPU is, so nothing else runs beside them."""
ALLOCATORS = {"torch": ("torch", "torch:expandable=true"), "cupy": ("cupy-pool", "rmm-pool")}
WITHIN, MISSES = 0.03, 1

_RUN = """
import runpy, {framework}
{before}
try:
    kept, ending = runpy.run_path({path!r}, run_name="__main__"), "ran"
except (MemoryError, getattr({framework}, "OutOfMemoryError", MemoryError)):
    ending = "failed"
{after}
"""


def run(name: str, allocator: str, before: str, after: str) -> str:
    """Runs a program under the allocator's snippet, and returns its last line."""
    framework, path = PROGRAMS[name], str(FOLDER / f"{name}.py")
    code = _RUN.format(framework=framework, path=path, before=before, after=after)
    done = run_snippets.run_python(FRAMEWORKS[framework].snippet(allocator), code)
    if done.returncode:
        raise RuntimeError(done.stderr[-1500:])
    return done.stdout.splitlines()[-1]


def record(name: str, out: Path) -> Path:
    """PyTorch saves its own snapshot, as docs/out-of-memory.md has it. CuPy needs `record`."""
    path = out / f"{name}.recorded"
    if PROGRAMS[name] == "torch":
        history = 'torch.cuda.memory._record_memory_history(stacks="python")'
        run(name, "torch", history, f"torch.cuda.memory._dump_snapshot({str(path)!r}); print()")
    else:
        command = [*ALLOCBENCH, "record", "-o", path, "--", sys.executable, FOLDER / f"{name}.py"]
        subprocess.run(command, check=True, stdout=sys.stderr, timeout=run_snippets.TIMEOUT_SECONDS)
    return path


def predict(name: str, path: Path) -> list[dict[str, Any]]:
    """The default's figure is `inspect`'s, and the other's is that of `recommend` with no GPU."""
    framework, trace = FRAMEWORKS[PROGRAMS[name]], allocbench.read_trace(path)
    default, other = ALLOCATORS[framework.name]
    question = Question(Workload.read([path]), Goal.MEMORY, framework).within_the_programs_limit()
    options = {each.allocator: each.peak_bytes for each in from_models(question).options}
    peaks = {default: trace.to_dict()["predicted_bytes"][default], other: options[other]}
    doubts = remarks.large_error(trace.predictions) + remarks.doubts(trace)
    return [
        {"allocator": spec, "peak": peak, "warnings": doubts + remarks.doubt_of_model(trace, spec)}
        for spec, peak in peaks.items()
    ]


def measure(name: str, allocator: str) -> tuple[int, str]:
    reserved = RESERVED[allocator.partition(":")[0]]
    nbytes, ending = run(name, allocator, "", f"print({reserved}, ending)").split()
    return int(nbytes), ending


def each_of(jobs: list[tuple[Any, ...]], work: Callable[..., Any]) -> dict[tuple[Any, ...], Any]:
    """Does the jobs, which start with a program's name. One that fails costs only its own rows."""

    def attempt(job: tuple[Any, ...]) -> Any:
        try:
            return work(*job)
        except Exception as error:
            print(f"{work.__name__}{job}: {error}", file=sys.stderr, flush=True)
            return None

    together = [job for job in jobs if job[0] not in ALONE]
    with ThreadPoolExecutor(len(jobs) or 1) as pool:
        found = dict(zip(together, pool.map(attempt, together), strict=True))
    return {job: found[job] if job in found else attempt(job) for job in jobs}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.replace("%", "%%"))
    parser.add_argument("out", type=Path, help="a folder for the recordings and the predictions")
    (out := parser.parse_args().out).mkdir(parents=True, exist_ok=True)
    recorded = each_of([(name, out) for name in PROGRAMS], record)
    made = each_of([(name, path) for (name, _), path in recorded.items() if path], predict)
    rows = [{"program": name, **row} for (name, _), two in made.items() for row in two or ()]
    (out / "predictions.json").write_text(json.dumps(rows, indent=1))

    measured = each_of([(row["program"], row["allocator"]) for row in rows], measure)
    print("| Program | Allocator | Predicted, bytes | Reserved, bytes | Error | Warned |")
    print("| --- | --- | ---: | ---: | ---: | --- |")
    hits = unwarned = 0
    for row, found in zip(rows, measured.values(), strict=True):
        figures = "no figure |"
        if found:
            error = row["peak"] / found[0] - 1
            hits += abs(error) <= WITHIN
            unwarned += abs(error) > WITHIN and not row["warnings"]
            figures = f"{found[0]:,}{', then out of memory' * (found[1] != 'ran')} | {error:+.2%}"
        names = f"`{row['program']}.py` | `{row['allocator']}`"
        print(f"| {names} | {row['peak']:,} | {figures} | {'yes' if row['warnings'] else 'no'} |")
    total = 2 * len(PROGRAMS)
    print(f"\n{hits} of {total} are within {WITHIN:.0%}; misses not warned of: {unwarned}.")
    return hits >= total - MISSES and not unwarned


if __name__ == "__main__":
    sys.exit(not main())
