"""Runs NVIDIA's nvbandwidth and RMM's replay benchmark, and reads what they print."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accuracy_parts.readings import Failed
from accuracy_parts.rig import last_words, run_program
from allocators.sizes import MiB
from allocbench.traces import Trace

NVBANDWIDTH_TESTS = {
    "h2d": ("host_to_device_memcpy_ce",),
    "d2h": ("device_to_host_memcpy_ce",),
    # Each of these two reports one direction, while a copy the other way keeps the link busy.
    "both": ("host_to_device_bidirectional_memcpy_ce", "device_to_host_bidirectional_memcpy_ce"),
    "kernel-read": ("host_to_device_memcpy_sm",),
    "kernel-write": ("device_to_host_memcpy_sm",),
}
"""By the `work` of the transfers suite. A work's rate is the sum of its tests' rates."""

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


def nvbandwidth(path: Path, tests: Sequence[str], nbytes: int) -> dict[str, float | Failed]:
    # Its default is the mean of 16 copies in a row, and the suite's statistic is the median of
    # single ones. It inherits the CPUs that the workers use, so it needn't choose its own.
    options = ("--bufferSize", nbytes // MiB, "--loopCount", 1, "--testSamples", 5)
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    output = run_program(
        *(path, "--json", "--disableAffinity", *options, "--testcase", *tests),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": first_gpu},
        check=False,  # after an error it still prints the tests that it finished
    )
    rates = parse_nvbandwidth(output, tests)
    unreached = [test for test in tests if test not in rates]
    return rates | nvbandwidth(path, unreached, nbytes) if unreached else rates


def parse_nvbandwidth(output: str, tests: Sequence[str]) -> dict[str, float | Failed]:
    """GB/s by test, for the first GPU. Tests after one that ended the program are left out."""
    try:
        report = json.JSONDecoder().raw_decode(output, output.index("{"))[0]["nvbandwidth"]
    except (ValueError, KeyError):
        return dict.fromkeys(tests, Failed(last_words(output)))
    listed = {test["name"]: test for test in report.get("testcases", ())}

    def rate(name: str) -> float | Failed:
        test = listed.get(name, {})
        cell = str(test.get("bandwidth_matrix", [[""]])[0][0])
        if test.get("status") == "Passed" and re.fullmatch(r"[\d.e+]+", cell) and float(cell):
            return float(cell)
        why = test.get("error") or report.get("error")
        return Failed(last_words(why) if why else f"no figure; status: {test.get('status')}")

    reached = [name for name in tests if name in listed]
    return {name: rate(name) for name in reached or tests}


class Replayed(NamedTuple):
    seconds: float
    """The mean of the fastest turn's passes. The first of them starts from an empty pool."""
    passes: int


def write_rmm_log(trace: Trace, path: Path) -> None:
    """On one thread and the default stream, with an address of its own for each block."""
    sizes = trace.sizes.tolist()
    rows = (
        f"1,00:00:00.000000,{'free' if frees else 'allocate'},{block + 1:#x},{sizes[block]},0\n"
        for block, frees in trace.events[["block", "frees"]].tolist()
    )
    path.write_text("Thread,Time,Action,Pointer,Size,Stream\n" + "".join(rows))


def rmm_replay(path: Path, trace: Trace, folder: Path) -> Replayed:
    log, report = folder / "replay.csv", folder / "replay.json"
    write_rmm_log(trace, log)
    report.write_text("")
    # With no --resource it would run them all, managed memory too. Its pool starts empty.
    options = ("--resource", "pool", f"--benchmark_out={report}", "--benchmark_out_format=json")
    # Without the warm-up, CUDA's start would fill the first turn, and each would have one pass.
    turns = [f"--benchmark_{x}" for x in ("repetitions=8", "min_time=0.05", "min_warmup_time=0.01")]
    output = run_program(path, "--file", log, *options, *turns)
    return parse_rmm_replay(output, report.read_text(), len(trace.events))


def parse_rmm_replay(output: str, report: str, calls: int) -> Replayed:
    """`report` is Google Benchmark's JSON. The program exits with 0 even if it has failed."""
    try:
        runs = (r for r in json.loads(report)["benchmarks"] if "aggregate_name" not in r)
        run = min((r for r in runs if r["name"].startswith("Pool")), key=lambda r: r["real_time"])
        replayed = Replayed(run["real_time"] * _SECONDS[run["time_unit"]], run["iterations"])
    except (ValueError, KeyError):
        raise Failed(last_words(output)) from None
    # Versions of Google Benchmark differ in whether they divide the time by the threads.
    if not re.search(rf"^Total Events: {calls}$", output, re.MULTILINE) or run["threads"] != 1:
        raise Failed(f"it did not play {calls} calls on one thread: {last_words(output)}")
    return replayed
