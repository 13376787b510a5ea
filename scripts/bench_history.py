"""Times `show` and `compare` on a year of nights from 10 hosts.

    python scripts/bench_history.py RUN.jsonl FOLDER

FOLDER is filled with copies of the run under made-up hosts, dates and drivers, unless it exists.
They are for measuring the tools, and say nothing about any GPU. Allow 3,650 times the run's size.
"""

import argparse
import secrets
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from allocbench.store import format
from allocbench.store.files import RUN_SUFFIX, SUMMARY_SUFFIX, checksum, read_run

HOSTS, NIGHTS = 10, 365
DRIVERS = ("570.1", "575.1", "580.1", "590.1")


def fill(source: Path, folder: Path) -> None:
    facts, scope = (run := read_run(source)).facts, run.scope
    body, summary = (
        path.read_bytes().partition(b"\n")[2]
        for path in (source, source.with_suffix(SUMMARY_SUFFIX))
    )
    for host in (f"host{number:02}" for number in range(HOSTS)):
        (folder / host).mkdir(parents=True)
        for night in range(NIGHTS):
            started = datetime.now(UTC) - timedelta(days=NIGHTS - night)
            driver, run_id = DRIVERS[night * len(DRIVERS) // NIGHTS], secrets.token_hex(20)
            made_up = replace(
                facts, id=run_id, group=run_id, host=host, started=started.isoformat()
            )
            made_up = replace(made_up, driver=driver, user_mode_only=False, profile="standard")
            head = format.encode_facts(made_up)
            path = folder / host / f"{started:%Y%m%dT%H%M%S}-{run_id[:8]}{RUN_SUFFIX}"
            size = path.write_bytes(format.to_line(head) + body)
            head |= {"summarises_bytes": size, "checksum": checksum(source), "scope": scope}
            path.with_suffix(SUMMARY_SUFFIX).write_bytes(format.to_line(head) + summary)


def seconds(command: str, folder: Path) -> float:
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "allocbench", *command.split(), "--results", str(folder)]
    done = subprocess.run(arguments, stdout=subprocess.DEVNULL)
    if done.returncode not in (0, 3):
        sys.exit(f"{command} exited with {done.returncode}")
    return time.perf_counter() - start


def main(source: Path, folder: Path) -> None:
    if not folder.exists():
        fill(source, folder)
    run_id = read_run(source).facts.id[:8]
    print(
        f"a run's files: {sum(p.stat().st_size for p in source.parent.glob(f'*{run_id}*')):,} bytes"
    )
    for command in ("show", "compare host03@580 host03@590", "compare 580 590"):
        print(f"{command}: {median(seconds(command, folder) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("source", type=Path, metavar="RUN.jsonl")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    main(**vars(parser.parse_args()))
