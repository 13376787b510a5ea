"""Makes one Trace from the logs of a recorded command, and says what is missing from it.

Each process leaves files named `PID-IMAGE.SUFFIX`. `driver_log` reads the one from the library in
front of the driver, and `hook_logs` those from the hooks in Python. An `allocbench exec` inside the
command has a subfolder.
"""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from allocators.sizes import MiB, format_size
from allocbench.text.plain import printable
from allocbench.text.units import count
from allocbench.traces import hook_logs, limits
from allocbench.traces.building import counted
from allocbench.traces.driver_calls import Kind
from allocbench.traces.driver_log import DriverCalls, DriverLog
from allocbench.traces.pairing import from_calls
from allocbench.traces.reshaping import side_by_side
from allocbench.traces.trace import Trace, TraceError

FORMAT = "driver"
_STEM = re.compile(r"[0-9]+-[0-9]+(?=\.)")
_MOST_NAMED, _MOST_WARNINGS = 8, 200
_LATE_SECONDS = 1
_WHOLE_SHARE = 0.99  # a few blocks come before a history starts, or after its last save
_USUAL_EXTRA_BYTES, _USUAL_EXTRA_REQUESTS = 256 * MiB, 1000
"""What the libraries of linear algebra take for themselves."""
_NOTHING = (
    "the program made no GPU allocation that we could see; one that loads the driver with "
    "RTLD_DEEPBIND, or leaves the work to a container or a server, is out of our reach"
)


class NothingRecorded(TraceError):
    pass


class Session(NamedTuple):
    """What only the recording command knows. It is saved beside logs that have to be kept."""

    began: float
    """In seconds since the epoch; the next is on the monotonic clock."""
    began_ns: int
    seconds: float
    warnings: list[str]
    driver_folder: str = ""

    @classmethod
    def kept_in(cls, folder: Path) -> Self:
        """Where a full disk left no room for the file, the logs themselves tell the times."""
        if not _stems(folder):
            raise TraceError(f"{folder} holds no logs of `allocbench record`")
        try:
            return cls(*json.loads((folder / "session.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            began = min(path.stat().st_mtime for path in folder.iterdir())
            return cls(
                began, 0, 0.0, ["the length of the run was lost, and is taken from its calls"]
            )


class _Part(NamedTuple):
    """The calls that one allocator of one process got."""

    name: str
    pid: str
    trace: Trace


def gather(folder: Path, session: Session, pool_in: Callable[[list[str]], str | None]) -> Trace:
    """`pool_in` names the frameworks with a pool among a process's libraries."""
    stems = _stems(folder)
    gathering = _Gathering(folder, session, pool_in, len(stems))
    for stem in stems:
        gathering.add_process(stem)
    return gathering.joined()


def _with_subfolders(folder: Path) -> list[Path]:
    return [folder, *folder.glob("allocbench-*/**/")]


def _stems(folder: Path) -> list[Path]:
    """Lists what the paths of each process's files start with."""
    paths = (path for each in _with_subfolders(folder) for path in each.glob("*"))
    stems = {path.with_name(found[0]) for path in paths if (found := _STEM.match(path.name))}
    return sorted(stems, key=lambda each: [*map(int, each.name.split("-"))])


class _Gathering:
    def __init__(
        self,
        folder: Path,
        session: Session,
        pool_in: Callable[[list[str]], str | None],
        processes: int,
    ) -> None:
        self._folder, self._session, self._pool_in = folder, session, pool_in
        self._parts: list[_Part] = []
        self._pinned: list[_Part] = []
        self._timed: list[NDArray[np.void]] = []
        self._dropped = Counter[str]()
        self._remarks: dict[str, list[str]] = defaultdict(list)
        """The processes that each applies to."""
        self._calls_left = limits.CALLS
        self._ids = max(1, limits.IDS // (len(hook_logs.READERS) * processes + 1))
        self._has_unread_logs = False

    @property
    def _room(self) -> hook_logs.Room:
        return hook_logs.Room(max(0, self._calls_left), self._ids)

    def add_process(self, stem: Path) -> None:
        self._pid = stem.name.partition("-")[0]
        for problem in hook_logs.problems(stem):
            self._remark(problem)
        finer, saved = list[Trace](), hook_logs.last_saved(stem)
        for library, read in hook_logs.READERS.items():
            trace, is_unfinished = None, hook_logs.is_unfinished(stem, library)
            lacks = "what came after its last save" if library != "cupy" else ""
            with self._reading(library):
                trace = read(stem, self._session.began, self._room, self._remark)
            if library == "torch" and (not trace or is_unfinished):
                with self._reading("PyTorch's blocks"):
                    if coarse := self._tensors(stem, saved if trace else None):
                        trace, lacks, saved = coarse, "", math.inf
            elif library == "torch" and trace:
                self._look_for_gaps(stem, trace)
            if is_unfinished:
                kept = f"lacks {lacks}" if lacks else "has each call until then"
                self._remark(f"{library} left no end mark, as after a kill; its log {kept}")
            if trace and trace.allocations:
                self._keep(self._parts, library, trace)
                finer.append(trace)
        if (path := stem.with_suffix(".driver")).exists():
            with self._reading("the driver"):
                self._add_driver_calls(DriverLog.open(path), finer, saved)

    def joined(self) -> Trace:
        warnings = [*self._session.warnings, *self._said(), *counted(self._dropped)]
        if not all((each / "whole").exists() for each in _with_subfolders(self._folder)):
            warnings.insert(
                0, f"a process could not write its log in {self._folder.parent}, and is missing"
            )
        parts = self._parts or self._pinned
        if not parts:
            error = TraceError if self._has_unread_logs else NothingRecorded
            raise error(f"no trace was written: {'; '.join(warnings) or _NOTHING}")
        if not self._parts:
            warnings.append("the program took only pinned host memory, so the blocks are those")
        parts.sort(key=lambda part: -part.trace.peak_bytes)  # the largest keeps its device's number
        whole, numbers = side_by_side([part.trace for part in parts])
        warnings += _moves(parts, numbers)
        texts = (printable(each)[:500] for each in (*whole.warnings, *warnings))
        return self._with_times(replace(whole, warnings=tuple(texts)[:_MOST_WARNINGS]))

    def _tensors(self, stem: Path, saved: float | None) -> Trace | None:
        """Reads the coarser log of PyTorch's blocks, unless its history goes nearly as far."""
        if not (path := stem.with_suffix(".tensors")).exists():
            return None
        calls = (log := DriverLog.open(path)).read(self._room.calls)
        if saved and not (calls.timed["start_ns"] > self._soon_after(saved)).any():
            return None
        cut = f", and only its first {len(calls.timed):,} calls" * bool(
            log.error or log.calls > self._room.calls
        )
        self._remark(
            "PyTorch's own history was missing or old, so the trace has its blocks with rounded "
            f"sizes and no streams{cut}"
        )
        return from_calls("torch", self._room.fitted(calls.device, self._remark))

    def _look_for_gaps(self, stem: Path, history: Trace) -> None:
        """PyTorch's C++ code can turn the history off behind the hook's back."""
        if (path := stem.with_suffix(".tensors")).exists():
            reported = DriverLog.open(path).allocations.total()
            if history.allocations < reported * _WHOLE_SHARE:
                self._remark(
                    f"PyTorch's history has only {history.allocations:,} of its {reported:,} "
                    "allocations"
                )

    def _soon_after(self, saved: float) -> float:
        """Turns the time of a hook's last save into the log's nanoseconds, with some allowance."""
        return self._session.began_ns + (saved + _LATE_SECONDS - self._session.began) * 1e9

    def _add_driver_calls(self, log: DriverLog, finer: list[Trace], saved: float) -> None:
        room = min(self._room.calls // 2, limits.CALLS - sum(map(len, self._timed)))
        calls, libraries = log.read(room), log.libraries
        self._timed.append(calls.timed)
        remark = self._remark if not finer else lambda text: None
        pinned, trace = (
            from_calls(FORMAT, self._room.fitted(each, remark))
            for each in (calls.pinned, calls.device)
        )
        self._keep(self._pinned, "pinned memory", pinned)
        if log.refused and not log.served:
            self._remark("our library printed a warning, and may have missed calls")
        if log.error:
            self._remark(f"the driver's later calls were not recorded: {os.strerror(log.error)}")
        if log.calls > room:
            self._remark(
                f"only the first {room:,} of the driver's {log.calls:,} calls fit in a trace"
            )
        wanted = self._session.driver_folder
        loaded = [
            Path(each).parent for each in libraries if Path(each).name.startswith("libcuda.so")
        ]
        if wanted and loaded and Path(wanted) not in loaded:
            self._remark(
                f"the driver in {loaded[0]} was loaded, and not the one that --driver names"
            )
        if finer:
            return self._look_for_missed(trace, calls, finer, saved)
        is_plain = log.allocations.keys() <= {Kind.PLAIN, Kind.PITCHED, Kind.PINNED, Kind.ARRAY}
        trace = replace(trace, allocator="cuda-malloc") if is_plain and not log.served else trace
        self._keep(self._parts, "the driver", trace)
        self._dropped += calls.dropped
        if not log.ended:
            self._remark("the log has no end mark, as after a kill; it has every call until then")
        if log.captures and trace.allocations:
            self._remark("CUDA graphs were captured; what one allocates counts only once")
        if trace.allocations and (pool := self._pool_in(libraries)):
            self._remark(
                f"{pool} was loaded and no finer record was made, so where it pools memory the "
                "trace shows only the pool growing (our hooks for PyTorch, CuPy and RMM need "
                "Python, without -E, -I or -S)"
            )

    def _look_for_missed(
        self, trace: Trace, calls: DriverCalls, finer: list[Trace], saved: float
    ) -> None:
        """The driver sees all that a process takes, and so what the hooks in Python did not."""
        known = sum(each.reserved_bytes or 2 * each.peak_bytes for each in finer)
        if trace.peak_bytes > known + _USUAL_EXTRA_BYTES:
            self._remark(
                f"the driver gave up to {format_size(trace.peak_bytes)}, more than the recorded "
                "blocks explain; the rest was a pool's reserve, or went to unrecorded code"
            )
        timed = calls.timed
        requests = int(((timed["kind"] <= Kind.PITCHED) & (timed["frees"] == 0)).sum())
        if requests > sum(each.allocations for each in finer) + _USUAL_EXTRA_REQUESTS:
            self._remark(
                f"the driver got {requests:,} requests, more than the recorded ones explain; "
                "the rest came from unrecorded code"
            )
        late = timed["size"][(timed["start_ns"] > self._soon_after(saved)) & (timed["frees"] == 0)]
        if late.any() and self._session.began_ns:
            self._remark(
                f"the driver gave {format_size(int(late.sum()))} after the last recorded call, "
                "which the trace lacks"
            )

    def _with_times(self, trace: Trace) -> Trace:
        if not sum(map(len, self._timed)):
            return trace
        for name in ("stream", "thread"):
            offset = 0
            for calls in filter(len, self._timed):
                numbers = calls[name].astype(np.int64) + offset
                calls[name], offset = numbers % limits.IDS, numbers.max() + 1
        timed = np.concatenate(self._timed)
        timed = timed[np.argsort(timed["start_ns"], kind="stable")]
        first = int(timed["start_ns"][0])
        timed["start_ns"] -= min(self._session.began_ns or first, first)
        last = float((timed["start_ns"] + timed["nanoseconds"]).max() + 1) / 1e9
        return replace(trace, driver_calls=timed, run_seconds=max(self._session.seconds, last))

    def _keep(self, parts: list[_Part], name: str, trace: Trace) -> None:
        if trace.allocations:
            parts.append(_Part(name, self._pid, trace))
            self._calls_left -= len(trace.events)

    def _remark(self, text: str) -> None:
        self._remarks[text].append(self._pid)

    def _said(self) -> Iterator[str]:
        for text, pids in self._remarks.items():
            yield f"in process{'es' * (len(pids) > 1)} {_some(pids)}, {text}"

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        """A damaged log costs only its own calls."""
        try:
            yield
        except TraceError as error:
            self._has_unread_logs = True
            self._remark(f"the log of {name} is left out, as it {error}")


def _some(names: Iterable[str]) -> str:
    names = list(names)
    rest = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + rest


def _moves(parts: list[_Part], numbers: list[dict[int, int]]) -> list[str]:
    moves = [
        f"{new} is device {old} of {part.name} in process {part.pid}"
        for part, devices in zip(parts, numbers, strict=True)
        for old, new in devices.items()
        if old != new
    ]
    text = (
        f"{count(len(parts), 'allocator')} ran, and each has a device of its own in the trace, so "
        f"the peaks of those that shared a GPU add up: {_some(moves)}"
    )
    return [text] if moves else []
