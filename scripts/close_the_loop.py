"""Checks on a GPU that `recommend` tells the truth. Exits 1 if any check misses.

    python scripts/close_the_loop.py [--out DIR] [gpt2] [torch] [cupy] [snippets]

gpt2      `recommend` answers on the recorded training run in 3 minutes, and its replay through
          PyTorch is within 1% of what that run reserved.
torch,    The example is recorded and run with the recommended configuration, and its allocator
cupy      reserves within 3% of the prediction.
snippets  Every kind of snippet runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import run_snippets

from allocators import Spec
from allocbench.report.snippets import Snippet
from allocbench.traces.reshaping import shipped_trace

ROOT = Path(__file__).resolve().parents[1]
ALLOCBENCH = [sys.executable, "-m", "allocbench"]

RESERVED = {
    "torch": "torch.cuda.max_memory_reserved()",
    "cupy-pool": "cupy.get_default_memory_pool().total_bytes()",
    "async-pool": "runtime.memPoolGetAttribute(pool, runtime.cudaMemPoolAttrReservedMemHigh)",
    "rmm-pool": "resource.pool_size()",
    "rmm-binning": "resource.get_upstream().pool_size()",
    "rmm-arena": "{size}",
}
"""The allocator's own count of its peak, in the names that its snippet leaves behind."""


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


def example(framework: str, out: Path) -> bool:
    program, trace = ROOT / "examples" / f"{framework}_service.py", out / f"{framework}.trace"
    subprocess.run([*ALLOCBENCH, "record", "-o", trace, "--", sys.executable, program], check=True)
    answer = recommend(trace, out / f"{framework}.json", "--framework", framework, "--rounds", "3")
    spec, snippet = Spec.parse(answer["choice"]["allocator"]), Snippet(**answer["snippets"][0])
    print(snippet.code)
    code = f"import runpy, {framework}\nrunpy.run_path({str(program)!r}, run_name='__main__')\n"
    reserved = RESERVED[spec.name].format(**spec.settings)
    done = run_snippets.run_python(snippet, f"{code}print({reserved})")
    if done.returncode:
        raise RuntimeError(done.stderr[-1000:])
    return within(0.03, answer["choice"]["peak_bytes"], int(done.stdout.split()[-1]))


CHECKS = {
    "gpt2": gpt2,
    "torch": partial(example, "torch"),
    "cupy": partial(example, "cupy"),
    "snippets": lambda out: run_snippets.run_all(),
}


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
        for name in arguments.checks or CHECKS:
            print(f"{name}:")
            began = time.monotonic()
            try:
                passed = CHECKS[name](out)
            except Exception as error:  # the other checks are still worth their GPU time
                print(f"  {error!r}")
                passed = False
            print(f"{name}: {'passed' if passed else 'MISSED'} in {time.monotonic() - began:.0f} s")
            missed |= not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
