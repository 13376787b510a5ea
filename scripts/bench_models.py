"""Measures `inspect` on long PyTorch snapshots, and exits 1 if it misses its targets.

A snapshot is the recorded GPT-2 training run repeated, with stack frames added.
Each is read and modelled in a fresh process, and the time includes Python's start.
"""

import argparse
import gzip
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDED = Path(__file__).resolve().parents[1] / "tests/traces/data/gpt2_train.pickle.gz"
ENTRIES = (200_000, 2_000_000)
SECONDS = 20
LINEAR_WITHIN = 1.5
"""How much more an entry may cost in the longest snapshot than in the shortest."""
FRAMES = 12


def write_snapshot(path: Path, entries: int) -> int:
    """Returns its allocations. Each repeat is the whole run, after which its blocks are freed."""
    snapshot = pickle.loads(gzip.decompress(RECORDED.read_bytes()))
    (first,) = snapshot["device_traces"]
    live = {}
    for entry in first:
        if entry["action"] == "alloc":
            live[entry["addr"]] = entry
        elif entry["action"] == "free_completed":
            del live[entry["addr"]]
    actions = ("free_requested", "free_completed")
    again = [entry | {"action": action} for entry in live.values() for action in actions]
    again += [entry for entry in first if entry["action"] != "segment_alloc"]
    frames = [{"filename": f"layer{n}.py", "line": n, "name": "forward"} for n in range(500)]
    history = [
        entry | {"frames": frames[entry["size"] % 487 :][:FRAMES], "time_us": 10**15 + at}
        for at, entry in enumerate(first + again * -(-(entries - len(first)) // len(again)))
    ]
    with path.open("wb") as file:
        pickle.dump(snapshot | {"device_traces": [history]}, file)
    return sum(entry["action"] == "alloc" for entry in history)


def measure(path: Path, entries: int, repeats: int) -> float:
    allocations, times = write_snapshot(path, entries), []
    for _ in range(repeats):
        start = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", "allocbench", "inspect", path, "--json"]
        )
        times.append(time.perf_counter() - start)
    found = json.loads(output)
    if found["allocations"] != allocations:
        sys.exit(f"read {found['allocations']} allocations, but wrote {allocations}")
    seconds, models = statistics.median(times), len(found["predicted_bytes"])
    megabytes = path.stat().st_size / 1e6
    print(f"{entries:>9,} entries, {megabytes:4.0f} MB, {models} models: {seconds:.1f} s")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="processes for each median")
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        short, long = (measure(Path(folder, "snapshot.pickle"), n, repeats) for n in ENTRIES)
    targets = {
        f"the long snapshot in {SECONDS} s": long <= SECONDS,
        "linear growth": long / short <= LINEAR_WITHIN * ENTRIES[1] / ENTRIES[0],
    }
    if missed := [target for target, met in targets.items() if not met]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
