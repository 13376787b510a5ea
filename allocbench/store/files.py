"""Run files on disk. They only grow, and each line is on disk before the next sample starts."""

import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from allocbench.errors import Refusal
from allocbench.saving import write_whole, writing
from allocbench.store import format
from allocbench.store.levels import summarise
from allocbench.store.run import Facts, Run, Sample

RUN_SUFFIX = ".jsonl"  # asv would try to parse any *.json
BENCHMARKS_SUFFIX = ".benchmarks"
SUMMARY_SUFFIX = ".summary"
_CHANGING = b'"complete":'  # the facts before this stay as a run's first line has them
_SHARED_FILES = (
    b"# Any host may write these, so they would conflict.\n/benchmarks.json\n/fleet.md\n*.part\n"
)


class Unreadable(Refusal):
    def __init__(self, message: str, path: Path | str | None = None) -> None:
        super().__init__(message)
        self.path = Path(path) if path else None


def now(after: str | None = None) -> str:
    """The time in UTC. It is later than `after`, so that runs made together keep their order."""
    time = datetime.now(UTC)
    if after:
        time = max(time, datetime.fromisoformat(after) + timedelta(milliseconds=1))
    return time.isoformat(timespec="milliseconds")


def check_host_name(host: str) -> str:
    """Refuses a name that can't be a folder's, or the part before the @ in HOST@DRIVER."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", host, re.ASCII) or host.endswith(".json"):
        raise Refusal(f"host name {host!r} must be letters, digits, '.', '_' and '-'; use --host")
    return host


def ignore_shared_files(results: Path) -> None:
    if not (results / ".gitignore").exists():
        write_whole(results / ".gitignore", _SHARED_FILES)


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreadable(f"can't read {path}: {error.strerror}", path) from error
    except format.NewerFormat as error:
        raise Unreadable(f"can't read {path}: {error}", path) from error
    except format.MALFORMED as error:
        raise Unreadable(f"{path} is damaged, or is not a run file", path) from error


def read_run(path: Path) -> Run:
    """Reads a run or a summary. A damaged line costs its own samples, and leaves a warning."""
    with _reading(path):
        *lines, torn = path.read_bytes().split(b"\n")
        facts = format.decode_facts(json.loads((lines or [torn])[0]))
        run = format.decode_plan(facts, json.loads(lines[1]))
    for number, line in enumerate(lines[2:], 3):
        try:
            if line.strip():
                format.apply(run, json.loads(line))
        except format.MALFORMED:
            run.warnings.append(f"{path}: line {number} is damaged, and was left out")
    if torn.strip():
        run.warnings.append(f"{path}: the last line is half written, and was left out")
    return run


def _first_line(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(2048).partition(b"\n")[0]


def read_facts(path: str) -> tuple[Facts, bool, bool, str | None, list[str]]:
    """A run's facts, whether they came from a summary that is up to date, whether the run gave
    wrong data, its scope if that is at hand, and what in its file is damaged."""
    try:
        summary = _first_line(path.removesuffix(RUN_SUFFIX) + SUMMARY_SUFFIX)
        record = json.loads(summary)
        same_run = _first_line(path).partition(_CHANGING)[0] == summary.partition(_CHANGING)[0]
        if same_run and record["summarises_bytes"] == os.stat(path).st_size:
            facts = format.decode_facts(record)
            return facts, True, "wrong_data" in record, record.get("scope"), []
    except (OSError, format.NewerFormat, *format.MALFORMED):
        pass
    run = read_run(Path(path))
    return run.facts, False, run.has_wrong_data, run.scope, run.warnings


def checksum(path: Path) -> int:
    """The CRC-32 of all but a run's first line, which its summary repeats."""
    content = path.read_bytes()
    return zlib.crc32(memoryview(content)[content.find(b"\n") + 1 :])


def read_summary(path: Path) -> Run:
    """Reads a run's summary, unless the run has changed since without changing its size."""
    summary = path.with_suffix(SUMMARY_SUFFIX)
    with _reading(summary):
        noted = json.loads(_first_line(str(summary))).get("checksum")  # the first ones have none
        if noted not in (None, checksum(path)):
            raise Unreadable(f"{summary} is out of date", summary)
    return read_run(summary)


def write_summary(path: Path, run: Run) -> None:
    summary, rounds = summarise(run), defaultdict(list)
    for row in summary.rows:
        for sample in row.samples:
            rounds[sample.round].append(sample)
    head = format.encode_facts(run.facts)
    head |= {
        "summarises_bytes": path.stat().st_size,
        "checksum": checksum(path),
        "scope": run.scope,
    }
    records = (
        head | ({"wrong_data": True} if run.has_wrong_data else {}),
        format.encode_plan(summary),
        *(format.encode_samples(*each) for each in sorted(rounds.items())),
    )
    write_whole(path.with_suffix(SUMMARY_SUFFIX), b"".join(map(format.to_line, records)))


class RunFile:
    """A run that is being measured. `run` is always what a reader of the file would get."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = read_run(path)

    @classmethod
    def create(cls, results: Path, run: Run) -> Self:
        started = datetime.fromisoformat(run.facts.started)
        name = f"{started:%Y%m%dT%H%M%S}-{run.facts.id[:8]}{RUN_SUFFIX}"
        path = results / check_host_name(run.facts.host) / name
        records = (format.encode_facts(run.facts), format.encode_plan(run))
        write_whole(path, b"".join(map(format.to_line, records)))
        ignore_shared_files(results)
        return cls(path)

    def drop_torn_line(self) -> None:
        with writing(self.path):
            os.truncate(self.path, self.path.read_bytes().rfind(b"\n") + 1)
        self.run = read_run(self.path)

    def add_samples(self, round: int, samples: list[Sample], seconds: float) -> None:
        for sample in samples:  # notes and curves are kept from a row's first process only
            if self.run.rows[sample.row].samples:
                sample.notes, sample.curves = {}, {}
        self._append(format.encode_samples(round, samples) | {"seconds": float(f"{seconds:.3g}")})

    def mark_disturbed(self, reason: str) -> None:
        if not self.run.facts.disturbed:
            self._append({"disturbed": reason})

    def name_suspects(self, rows: list[int]) -> None:
        if self.run.suspects is None:
            self._append({"suspects": rows})

    def finish(self) -> None:
        self._append({"ended": now()})
        if not self.run.warnings:  # a summary would hide the damage
            write_summary(self.path, self.run)

    def _append(self, record: dict[str, Any]) -> None:
        line = format.to_line(record)
        with writing(self.path), self.path.open("ab") as file:
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        format.apply(self.run, json.loads(line))
