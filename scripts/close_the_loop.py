"""Checks on a GPU that `recommend` tells the truth. Exits 1 if any check misses.

    python scripts/close_the_loop.py [--out DIR] [gpt2] [torch] [cupy] [snippets]

gpt2      `recommend` answers on the recorded training run in 3 minutes, and its replay through
          PyTorch is within 1% of what that run reserved.
torch,    The example is recorded and run with the recommended configuration, and its allocator
cupy      reserves within 3% of the prediction. A miss also runs it on the other backends.
snippets  Every kind of snippet runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import run_snippets

from allocators import Spec
from allocbench.frameworks.base import Snippet
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.traces.reshaping import shipped_trace

ROOT = Path(__file__).resolve().parents[1]
ALLOCBENCH = [sys.executable, "-m", "allocbench"]

RESERVED = {
    "torch": "torch.cuda.max_memory_reserved()",
    "cupy-pool": "cupy.get_default_memory_pool().total_bytes()",
    "async-pool": "runtime.memPoolGetAttribute(runtime.deviceGetDefaultMemPool(0), "
    "runtime.cudaMemPoolAttrReservedMemHigh)",
    "rmm-pool": "rmm.mr.get_per_device_resource(0).pool_size()",
    "rmm-binning": "rmm.mr.get_per_device_resource(0).get_upstream().pool_size()",
    "rmm-arena": "{size}",
}
"""The allocator's own count of its peak, in the names that its snippet imports."""


def recommend(trace: Path, answer: Path, *options: str) -> dict[str, Any]:
    with answer.open("w") as file:
        code = subprocess.call([*ALLOCBENCH, "recommend", trace, "--json", *options], stdout=file)
    if code > 1:
        raise RuntimeError(f"recommend exited with {code}")
    found = json.loads(answer.read_text())
    for option in found["options"]:
        print("  {allocator:42} {seconds:10.6f} s {peak_bytes:16,} bytes".format(**option))
    for each in found["ruled_out"]:
        if each["status"] not in ("outranked", "not-tried", "not-deployable"):
            print("  {allocator:42} {status}: {reason}".format(**each))
    print(f"  choice {found['choice']['allocator']} on {found['source']['gpu']}; {found['gain']}")
    print(f"  smallest limit {found['smallest_limit_bytes']}; {found['notes']}")
    return found


def within(share: float, predicted: int, real: int) -> bool:
    error = predicted / real - 1
    print(f"  predicted {predicted:,} bytes, reserved {real:,}: {error:+.2%}, limit {share:.0%}")
    return abs(error) <= share


def gpt2(out: Path) -> bool:
    began = time.monotonic()
    answer = recommend(ROOT / "tests/traces/data/gpt2_train.pickle.gz", out / "gpt2.json")
    print(f"  answered in {(seconds := time.monotonic() - began):.0f} s, limit 180")
    peaks = {option["allocator"]: option["peak_bytes"] for option in answer["options"]}
    return within(0.01, peaks["torch"], shipped_trace().reserved_bytes) and seconds <= 180


def program(framework: str) -> Path:
    return ROOT / "examples" / f"{framework}_service.py"


def record(framework: str, out: Path) -> Path:
    trace = out / f"{framework}.trace"
    command = [*ALLOCBENCH, "record", "-o", trace, "--", sys.executable, program(framework)]
    subprocess.run(command, check=True)
    return trace


def reserved(framework: str, allocator: str, printed: Snippet, blocking: bool = False) -> int:
    """By the example under that snippet. `blocking` makes the host wait for each kernel."""
    spec = Spec.parse(allocator)
    if blocking:
        setting = "import os; os.environ['CUDA_LAUNCH_BLOCKING'] = '1'"
        setting = "export CUDA_LAUNCH_BLOCKING=1" if printed.language == "shell" else setting
        printed = replace(printed, code=f"{setting}\n{printed.code}")
    lines = [
        f"import runpy, {framework}",
        f"runpy.run_path({str(program(framework))!r}, run_name='__main__')",
        f"print({RESERVED[spec.name].format(**spec.settings)})",
    ]
    done = run_snippets.run_python(printed, "\n".join(lines))
    if done.returncode:
        raise RuntimeError(done.stderr[-1000:])
    return int(done.stdout.split()[-1])


def explain(framework: str, answer: dict[str, Any]) -> None:
    """Shows whether a miss is one backend's, and whether it comes from frees that wait for kernels,
    of which a replay has none."""
    firsts = {Spec.parse(each["allocator"]).name: each for each in reversed(answer["options"])}
    runs = [(answer["choice"], True), *((firsts[n], False) for n in RESERVED if n in firsts)]

    def line(option: dict[str, Any], blocking: bool) -> str:
        name = option["allocator"]
        try:
            real = f"{reserved(framework, name, FRAMEWORKS[framework].snippet(name), blocking):,}"
        except RuntimeError as error:
            real = f"nothing: {str(error)[-200:]}"
        label = name + ", blocking launches" * blocking
        return f"  {label:60} predicted {option['peak_bytes']:,}, reserved {real}"

    with ThreadPoolExecutor(3) as pool:
        print(*pool.map(line, *zip(*runs, strict=True)), sep="\n")


def example(framework: str, trace: Path) -> bool:
    answer = recommend(trace, trace.with_suffix(".json"), "--framework", framework, "--rounds", "3")
    choice, printed = answer["choice"], Snippet(**answer["snippets"][0])
    print(printed.code)
    passed = within(0.03, choice["peak_bytes"], reserved(framework, choice["allocator"], printed))
    if not passed:
        explain(framework, answer)
    return passed


CHECKS = {
    "snippets": (lambda out: run_snippets.outcomes(), run_snippets.report),
    "gpt2": (lambda out: out, gpt2),
    "torch": (partial(record, "torch"), partial(example, "torch")),
    "cupy": (partial(record, "cupy"), partial(example, "cupy")),
}
"""The part that can share the GPU, and the part that takes its result and needs the GPU alone."""


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__.replace("%", "%%"))
    parser.add_argument("checks", nargs="*", help="by default, all")
    parser.add_argument("--out", type=Path, help="keeps the traces and the answers")
    arguments, missed = parser.parse_args(), False
    if unknown := set(arguments.checks) - CHECKS.keys():
        parser.error(f"unknown check {min(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        (out := arguments.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        names = dict.fromkeys(arguments.checks or CHECKS)
        began = time.monotonic()
        with ThreadPoolExecutor(len(CHECKS)) as pool:
            shared = {name: pool.submit(CHECKS[name][0], out) for name in names}
        print(f"recording and snippets took {time.monotonic() - began:.0f} s")
        for name in names:
            print(f"{name}:")
            began = time.monotonic()
            try:
                passed = CHECKS[name][1](shared[name].result())
            except Exception as error:  # the other checks are still worth their GPU time
                print(f"  {error!r}")
                passed = False
            print(f"{name}: {'passed' if passed else 'MISSED'} in {time.monotonic() - began:.0f} s")
            missed |= not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
