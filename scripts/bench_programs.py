"""Measures `exec`, `record` and `best-fit` on a GPU, for docs/figures.md. It needs nvcc.

python scripts/bench_programs.py [TRACE...]
"""

import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import allocators
import allocbench
from allocators.sizes import format_size
from allocbench.launch.deployment import deployment

ROOT = Path(__file__).parents[1]
ROUNDS = 3
SPECS = [
    "cuda-malloc",
    "best-fit",
    "best-fit:free=deferred",
    "async-pool:release=max",
    "host-caching",
]
FIGURES = {"thrust_batches": r"batches: ([\d.]+)", "swap_server": r"p99: ([\d.]+)"}


def build(folder: Path) -> None:
    examples = (ROOT / "examples" / f"{name}.cu" for name in FIGURES)
    commands = [
        ["nvcc", "-O2", "-arch=native", each, "-o", folder / each.stem] for each in examples
    ]
    source, headers = ROOT / "scripts/call_cost.cpp", f"-I{allocators.include_folder()}"
    commands.append(
        ["c++", "-O2", "-std=c++17", headers, source, "-ldl", "-o", folder / "call_cost"]
    )
    with ThreadPoolExecutor() as pool:
        list(pool.map(subprocess.check_call, commands))


def spread(values: list[float]) -> str:
    return f"{median(values):.4g} ({min(values):.4g}–{max(values):.4g})"


def programs(folder: Path) -> None:
    for name, pattern in FIGURES.items():
        outputs, samples = set(), {spec: ([], []) for spec in SPECS}
        for _ in range(ROUNDS):
            for spec in random.sample(SPECS, len(SPECS)):
                settings = (f"{key}={value}" for key, value in deployment(spec).variables.items())
                began = time.monotonic()
                done = run("env", *settings, folder / name)
                samples[spec][0].append(time.monotonic() - began)
                samples[spec][1].append(float(re.search(pattern, done.stderr)[1]))
                outputs.add(done.stdout)
        print(f"{name}: {len(outputs)} distinct outputs; whole process in s, and {pattern} in ms")
        for spec, (seconds, figures) in samples.items():
            print(f"| `{spec}` | {spread(seconds)} | {spread(figures)} |")


def calls(folder: Path) -> None:
    record = [sys.executable, "-m", "allocbench", "record", "-o", folder / "cost.trace", "--"]
    pairs = [
        [
            re.findall(r"([\d.]+) ns", run(*head, folder / "call_cost").stdout)
            for head in ([], record)
        ]
        for _ in range(3)
    ]
    print("best-fit, ns a warm call:", spread([float(plain[0]) for plain, _ in pairs]))
    print("recording adds, ns a call:", spread([float(b[1]) - float(a[1]) for a, b in pairs]))


def traces(folder: Path, paths: list[str]) -> None:
    specs = ["best-fit", "async-pool:release=max"]
    for path in (None, *paths):
        run = allocbench.run(
            "replay", specs, workload=path, rounds=1 if path else 8, results=folder
        )
        for row in run.to_dict()["results"]:
            figures = {name: each["value"] for name, each in row["metrics"].items()}
            held = figures.get("peak_bytes", 0)
            times = ", ".join(f"{k} {v:.3g}" for k, v in figures.items() if not k.endswith("bytes"))
            print(
                f"| {Path(path or 'default').name} | `{row['allocator']}` | {row['status']} | "
                f"{format_size(held)} |",
                times,
            )


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch))
        calls(Path(scratch))
        traces(Path(scratch), sys.argv[1:])
        programs(Path(scratch))
