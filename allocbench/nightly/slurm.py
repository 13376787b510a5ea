"""One Slurm job on each of several nodes. States come from squeue, as sacct needs a database."""

import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from allocbench.errors import Refusal
from allocbench.text.terminal import tell

_ANSWER_SECONDS = 120
_ENDING_SECONDS = 600
"""A process that is stuck in the driver can keep a job from ending for good."""
_UNUSABLE = ("down", "drain", "fail", "inval")
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


def _call(*command: str, script: str = "") -> str:
    # A user's default filters would hide our jobs, which would then look finished.
    filters = ("SQUEUE_", "SCANCEL_", "SINFO_")
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(script),
            capture_output=True,
            timeout=_ANSWER_SECONDS,
            env={name: text for name, text in os.environ.items() if not name.startswith(filters)},
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"{command[0]} gave no answer in {_ANSWER_SECONDS} s") from None
    except OSError as error:
        raise Refusal(f"can't run {command[0]}: {error.strerror}") from error
    if done.returncode:
        words = "; ".join(done.stderr.decode(errors="replace").strip().splitlines())
        raise Refusal(words or f"{command[0]} exited with {done.returncode}")
    return done.stdout.decode(errors="replace")


def _listing(*command: str) -> dict[str, tuple[str, str]]:
    """A state and its reason by name, from a command that prints those three fields."""
    lines = (line.split("|", 2) for line in _call(*command, "--all", "--noheader").splitlines())
    return {fields[0]: (fields[1], fields[2]) for fields in lines if len(fields) == 3}


def _with_reason(state: str, reason: str) -> str:
    return state if reason.lower() in ("", "none") else f"{state} ({reason})"


def check_installed() -> None:
    for tool in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
        if not shutil.which(tool):
            raise Refusal(f"--slurm needs {tool}, which is not on PATH; run this on a login node")


def expand(host_lists: Iterable[str]) -> list[str]:
    nodes = []
    for text in host_lists:
        fits = re.fullmatch(r"\w([\w.,-]|\[\d+([,-]\d+)*\])*", text, re.ASCII)
        if not (names := fits and _call("scontrol", "show", "hostnames", text).split()):
            raise Refusal(f"--slurm {text!r} is not a host list, such as gpu[01-04],gpu9")
        nodes += names
    return list(dict.fromkeys(nodes))


def _on(cluster: str) -> list[str]:
    """The option that sends a command to a cluster. The local one has no name."""
    return [f"--clusters={cluster}"] if cluster else []


def unusable_nodes(clusters: Sequence[str] = ()) -> dict[str, str]:
    """Each with its state. Slurm would accept a job for such a node, and leave it pending."""
    try:
        nodes = _listing("sinfo", "--Node", "--format=%N|%T|%E", *_on(",".join(clusters)))
    except Refusal:
        return {}  # sbatch gets its chance, and says what is wrong
    return {node: _with_reason(*how) for node, how in nodes.items() if how[0].startswith(_UNUSABLE)}


@dataclass(frozen=True)
class SlurmOptions:
    """What each job asks for, and how long it is given."""

    pending_seconds: float
    limit_seconds: float
    gpus: int
    shared: bool
    partition: str | None
    account: str | None
    extra: Sequence[str]

    def __post_init__(self) -> None:
        if not self.limit_seconds:  # which Slurm would read as no limit
            raise Refusal("--time-limit must be more than 0")
        for argument in self.extra:
            if not re.match(r"--?\w", argument):  # sbatch would take it for the script
                raise Refusal(f"--sbatch {argument!r} is not an option, such as --sbatch=--qos=low")
            if re.match(r"-t|--time(=|$)", argument):
                raise Refusal("give the jobs' time limit with --time-limit, not through --sbatch")

    @property
    def clusters(self) -> list[str]:
        """Those that sbatch is told to choose from. Slurm's other commands don't hear of it."""
        named = [re.fullmatch(r"(?:-M\s*|--clusters?=)(.+)", each) for each in self.extra]
        texts = [os.environ.get("SBATCH_CLUSTERS", ""), *(found[1] for found in named if found)]
        return [name for name in texts[-1].split(",") if name]

    def arguments(self) -> list[str]:
        wanted = {
            f"--time={math.ceil(self.limit_seconds / 60)}": True,
            f"--gres=gpu:{self.gpus}": self.gpus,
            "--exclusive": not self.shared,
            f"--partition={self.partition}": self.partition,
            f"--account={self.account}": self.account,
        }
        return [*(argument for argument, applies in wanted.items() if applies), *self.extra]


@dataclass
class SlurmJob:
    """Times are this process's `time.monotonic()`, so no node's clock matters."""

    id: str
    deadline: float
    cluster: str = ""
    """Ids are unique only within one."""
    state: str = "PENDING"
    reason: str = ""
    was_running: bool = False
    given_up: str | None = None
    ended: float | None = None

    @property
    def fate(self) -> str:
        how = self.given_up or f"ended as {_with_reason(self.state, self.reason)}"
        return f"Slurm job {self.id} {how}"


class Queue:
    """Our jobs share a name that no other job has."""

    def __init__(self, name: str, terms: SlurmOptions) -> None:
        self._name, self._terms = name, terms
        self._jobs: list[SlurmJob] = []
        self._silent: set[str] = set()

    def submit(self, node: str, script: str) -> SlurmJob:
        """The script keeps its own log: Slurm would read % and \\ in a path as patterns."""
        fixed = [f"--job-name={self._name}", f"--nodelist={node}", "--nodes=1", "--no-requeue"]
        fixed += ["--parsable", "--output=/dev/null"]
        answer = _call("sbatch", *self._terms.arguments(), *fixed, script=script)
        if not (found := re.search(r"^(\d+)(?:;(.*))?$", answer, re.MULTILINE)):
            raise Refusal("sbatch gave no job id")
        deadline = time.monotonic() + self._terms.pending_seconds
        self._jobs.append(SlurmJob(found[1], deadline, found[2] or ""))
        return self._jobs[-1]

    def poll(self) -> None:
        """Every job ends in bounded time, even if the controller never answers again."""
        answers = {each: self._states(each) for each in {job.cluster for job in self._jobs}}
        now = time.monotonic()
        for job in (job for job in self._jobs if job.ended is None):
            if (states := answers[job.cluster]) is None:
                if now > job.deadline + self._terms.limit_seconds * (not job.was_running):
                    job.given_up, job.ended = "was given up, as Slurm no longer answers", now
            elif job.id in states:
                job.state, job.reason = states[job.id]
                self._advance(job, now)
            else:
                job.given_up = job.given_up or "left the queue in an unknown state"
                job.ended = now

    def cancel_all(self) -> None:
        """Cancels by name, on each cluster that has a job or that sbatch could have chosen."""
        clusters = {*self._terms.clusters, *(job.cluster for job in self._jobs)} - {"all"}
        for cluster in sorted(clusters) or [""]:
            command = ["scancel", *_on(cluster), f"--name={self._name}"]
            try:
                _call(*command)
            except Refusal as error:
                tell(f"Jobs may be left, which `{shlex.join(command)}` would end: {error}")

    def _states(self, cluster: str) -> dict[str, tuple[str, str]] | None:
        ours = [*_on(cluster), f"--name={self._name}", "--states=all"]
        try:
            states = _listing("squeue", *ours, "--format=%i|%T|%r")
        except Refusal as error:
            if cluster not in self._silent:
                tell(f"Still waiting, though Slurm doesn't answer: {error}")
            self._silent.add(cluster)
            return None
        self._silent.discard(cluster)
        return states

    def _advance(self, job: SlurmJob, now: float) -> None:
        if job.state in _ENDED:
            job.ended = now
            return
        if job.state != "PENDING" and not job.was_running:
            job.was_running, job.given_up = True, None
            job.deadline = now + self._terms.limit_seconds + _ENDING_SECONDS
        if job.state == "COMPLETING":
            job.deadline = min(job.deadline, now + _ENDING_SECONDS)
        if now < job.deadline:
            return
        job.given_up = f"was cancelled, still {_with_reason(job.state, job.reason)} at its deadline"
        if job.was_running or now > job.deadline + _ENDING_SECONDS:
            job.ended = now
        with suppress(Refusal):  # a job that has started this moment is left to run
            _call("scancel", *_on(job.cluster), *(() if job.ended else ["--state=PENDING"]), job.id)


@contextmanager
def queue(name: str, terms: SlurmOptions) -> Iterator[Queue]:
    """However the block ends, no job is left: not even one whose id sbatch never told us."""
    made = Queue(name, terms)
    try:
        yield made
    finally:
        handlers = {n: signal.signal(n, signal.SIG_IGN) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            made.cancel_all()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
