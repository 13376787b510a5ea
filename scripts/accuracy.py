"""Measures allocbench beside its peers and bare C loops, on the installed driver's first GPU.

    python scripts/accuracy.py [ROUNDS] [--nvbandwidth PATH] [--rmm-replay PATH] [--json FILE]
    python scripts/accuracy.py 8 --only h2d,d2h,call-async-pool

Our figures come from the real suites, in forked workers. Each round takes the checks in shuffled
order, and each figure right before or after its yardstick's. A row is judged on the median of the
rounds' ratios, since a shared host's speed moves from minute to minute. The bare loops need `c++`.

- Transfers. Every side moves one size, times single moves between events, and takes their median.
  For both at once, the suite and the bare loop divide all bytes by the time until the slower
  direction ends. nvbandwidth's figure is the sum of two tests, each of one direction while the
  other stays busy, so it is set against the suite's duplex figure, which is defined in that way.
  The bare loop launches the suite's kernels, so only nvbandwidth judges those.
- Calls. `churn` and the bare loop take turns in one worker, with the same calls on the same stream,
  and each on a new allocator. Both times are adjusted by the CPU reference.
- Replay. Both sides play the log on one thread and the default stream, from an empty pool, without
  its requests for 0 bytes, and free what it leaves live, which RMM's replay would leak from pass to
  pass. That program synchronises the stream after each call, so ours is `rmm-pool:build=cpp` in
  `replay:synchronize=true`. It also locks and looks each block up, which ours doesn't. It reports
  the mean of its passes, the first included, so ours is weighted so too. Neither can be adjusted
  for the CPU's speed, so each side's figure is its fastest of a few short turns.
- Pipeline. The row is the allocator and chunk size with the best median rate. The JSON has all.

A peer that is not given, or that fails, is replaced by the bare loop, and the row says which it
was. A measure that fails is left out of later rounds. The exit code is 1 if one failed, whatever
the targets say. `scripts/spread.py` gives the spread between the processes of a stored run.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from accuracy_parts import table
from accuracy_parts.checks import CHECKS, MEASURES, Check
from accuracy_parts.readings import Failed, Pair
from accuracy_parts.rig import SOURCES, Rig

from allocators import Spec
from allocators.settings import positive_size, whole
from allocators.sizes import MiB
from allocbench.errors import Refusal
from allocbench.host.machine import Host
from allocbench.measure.timing import repeats
from allocbench.saving import write_whole

Found = dict[str, list[Pair | Failed]]


def take(check: Check, rig: Rig, found: Found) -> None:
    """One round of the check's measures that are wanted and have not failed."""
    names = [
        name
        for name, *_ in check.measures
        if name in found and not any(isinstance(each, Failed) for each in found[name])
    ]
    if not names:
        return
    start, readings = time.monotonic(), []
    try:
        for reading in check.take(rig, names):
            readings.append(reading)
    except Exception as error:
        if not isinstance(error, Failed):
            traceback.print_exc()
            error = Failed(f"{type(error).__name__}: {error}")
        readings += [(name, error) for name in names if name not in dict(readings)]
    for name, reading in readings:
        found[name].append(reading)
        print(f"  {name}: {reading}", file=sys.stderr)
    print(f"{', '.join(names)} took {time.monotonic() - start:.1f} s", file=sys.stderr)


def measure(rig: Rig, options: argparse.Namespace) -> dict[str, Any]:
    found: Found = {name: [] for name in options.only}
    checks = [check for check in CHECKS if any(each.name in found for each in check.measures)]
    for allocator in {allocator for check in checks for allocator in check.allocators}:
        rig.forks.prepare(Spec.parse(allocator).traits)
    rig.forks.settle()
    start, rounds, driver = time.monotonic(), 0, rig.host.drivers[0]
    environment = rig.host.environment(driver)

    def report() -> dict[str, Any]:
        whole_report = {
            "gpu": rig.host.gpus[0].name,
            "driver": driver.library.version,
            "rounds": rounds,
            "seconds": time.monotonic() - start,
            "rows": [row for name in found for row in table.rows(MEASURES[name], found[name])],
            "notes": rig.notes,
            "environment": environment,
        }
        if options.json:
            try:
                write_whole(options.json, json.dumps(whole_report, indent=1).encode())
            except Refusal as refusal:
                rig.note(str(refusal))
        return whole_report

    with suppress(KeyboardInterrupt):  # what was measured is still worth its table
        for _ in repeats(options.seconds, most=options.rounds):
            for check in random.sample(checks, len(checks)):
                take(check, rig, found)
            rounds += 1
            report()
    return report()


def chosen(text: str) -> list[str]:
    """Whole names, or their first words: `call` chooses every `call-…`."""
    names = set()
    for part in text.split(","):
        if not (matches := {name for name in MEASURES if f"{name}-".startswith(f"{part}-")}):
            raise argparse.ArgumentTypeError(f"no {part!r} among {', '.join(MEASURES)}")
        names |= matches
    return [name for name in MEASURES if name in names]


def program(text: str) -> Path:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(text).absolute()


def whole_mebibytes(text: str) -> int:
    if (nbytes := positive_size(text)) % MiB:
        raise argparse.ArgumentTypeError("nvbandwidth takes only whole MiB")
    return nbytes


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rounds", type=whole(1), nargs="?", default=3, metavar="ROUNDS", help="3 by default")
    add("--only", type=chosen, default=list(MEASURES), metavar="NAMES", help=", ".join(MEASURES))
    add("--nvbandwidth", type=program, metavar="PATH", help="NVIDIA's nvbandwidth")
    add("--rmm-replay", type=program, metavar="PATH", help="RMM's C++ replay benchmark")
    add("--json", type=Path, metavar="FILE", help="is written after each round, with every pair")
    add("--seconds", type=float, default=float("inf"), help="start no round that would end later")
    add("--copy-size", type=whole_mebibytes, default=256 * MiB, metavar="SIZE", help="256MiB")
    add("--allow-busy", action="store_true", help="measure even if the GPU is in use")
    return parser.parse_args(arguments)


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    paths = (str(SOURCES.parent), os.environ.get("PYTHONPATH"))  # workers unpickle our tasks
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with (
        tempfile.TemporaryDirectory() as folder,
        Host.open([], [0]) as host,
        host.claim(options.allow_busy) as busy,
    ):
        site = host.worker_config(["core"])
        os.sched_setaffinity(0, site.cpus[0])  # so the yardsticks run on the workers' NUMA node
        peers = options.nvbandwidth, options.rmm_replay
        rig = Rig(host, site, Path(folder), options.copy_size, *peers)
        if busy:
            rig.note(f"Disturbed: {busy}")
        report = measure(rig, options)
        print(table.as_markdown(report), end="", flush=True)
    return int(any(row["result"] in ("failed", "not measured") for row in report["rows"]))


if __name__ == "__main__":
    try:
        sys.exit(main(parse(sys.argv[1:])))
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(2)
