"""A night on each of several Slurm nodes, summed up from the results folder that they share."""

import os
import secrets
import shlex
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from allocbench import saving
from allocbench.errors import Refusal
from allocbench.nightly import pooling, prometheus, slurm
from allocbench.nightly import summary as fleet_report
from allocbench.runner.request import Request
from allocbench.store import files
from allocbench.store.nights import Night
from allocbench.text.document import Document, markdown
from allocbench.text.messages import LOG
from allocbench.verdict.comparison import CONFIRMING_ROUNDS

SUMMARY_NAME = "fleet.md"
LOG_FOLDER = ".slurm"
_ROUND_SECONDS = 12 * 60
"""An allowance for the standard profile's round of about 50 processes."""
_LOG_LINES, _LOG_BYTES = 10, 4096


def time_limit_seconds(request: Request, wait_seconds: float) -> float:
    """Allows for a night that waits as long as it may, and then finds every row suspect."""
    rounds = (request.round_count + CONFIRMING_ROUNDS) * max(1, len(request.drivers))
    return wait_seconds + rounds * _ROUND_SECONDS


def _new_tag() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


@dataclass
class Fleet:
    """One night of a fleet. Each job repeats `tag` in its result, which no earlier night can."""

    results: Path
    arguments: list[str]
    """For each node's `nightly`."""
    file_wait_seconds: float
    tag: str = field(default_factory=_new_tag)
    nights: dict[str, Night] = field(default_factory=dict)
    log_ends: dict[str, list[str]] = field(default_factory=dict)

    def run(
        self, host_lists: list[str], options: slurm.SlurmOptions, textfile: Path | None = None
    ) -> None:
        """Runs a night on each node. Whatever stops it, the textfile won't show the one before."""
        if textfile:
            saving.check_writable(textfile, file=True)
        nodes = host_lists  # as good a label as there is, until Slurm has expanded them
        try:
            slurm.check_installed()
            nodes = [*map(files.check_host_name, slurm.expand(host_lists))]
            self._gather(nodes, options)
        except BaseException as error:
            why = str(error) if isinstance(error, Exception) else "the fleet's night was stopped"
            for node in nodes:
                self.nights.setdefault(node, self._not_run(node, why))
            with suppress(Refusal):
                self._export(textfile)
            raise

    def _gather(self, nodes: list[str], options: slurm.SlurmOptions) -> None:
        saving.check_writable(self.results)
        files.ignore_shared_files(self.results)
        saving.write_whole(self.results / LOG_FOLDER / ".gitignore", b"*\n")
        unusable = slurm.unusable_nodes(options.clusters)
        with slurm.queue(f"allocbench-{self.tag}", options) as queue:
            jobs, began = self._submit(queue, nodes, unusable), time.monotonic()
            while jobs:
                time.sleep(min(30, 0.5 + (time.monotonic() - began) / 20))
                queue.poll()
                jobs = {node: job for node, job in jobs.items() if not self._collect(node, job)}
        self.nights = pooling.together({node: self.nights[node] for node in nodes}, self.results)

    def document(self, everything: bool = False) -> Document:
        nights = list(self.nights.values())
        return fleet_report.document(nights, self.log_ends, self.tag, everything)

    def publish(self, textfile: Path | None) -> None:
        try:
            text = markdown(self.document(everything=True))
            saving.write_whole(self.results / SUMMARY_NAME, text.encode())
        finally:
            self._export(textfile)

    def _export(self, textfile: Path | None) -> None:
        if textfile:
            saving.write_whole(textfile, prometheus.textfile(*self.nights.values()).encode())

    def prune_logs(self, days: int) -> None:
        for log in (self.results / LOG_FOLDER).glob("*.log"):
            with suppress(OSError):
                if self.tag not in log.name and log.stat().st_mtime < time.time() - days * 86400:
                    log.unlink()

    def _submit(
        self, queue: slurm.Queue, nodes: list[str], unusable: dict[str, str]
    ) -> dict[str, slurm.SlurmJob]:
        jobs = {}
        for node in nodes:
            try:
                if node in unusable:
                    raise Refusal(f"the node is {unusable[node]}")
                jobs[node] = queue.submit(node, self._script(node))
                LOG.info(f"{node}: Slurm job {jobs[node].id}, with its log in {self._log(node)}")
            except Refusal as error:
                self._lose(node, str(error))
        return jobs

    def _log(self, node: str) -> Path:
        return self.results / LOG_FOLDER / f"{self.tag}-{node}.log"

    def _script(self, node: str) -> str:
        command = [sys.executable, "-Pm", "allocbench", "nightly", *self.arguments]
        command += [f"--host={node}", f"--fleet-tag={self.tag}"]
        return (
            "#!/bin/sh\n"
            f"exec >{shlex.quote(str(self._log(node).absolute()))} 2>&1\n"
            f"cd {shlex.quote(os.getcwd())} && {shlex.join(command)}\n"
            'status=$?; echo "Exit status $status."; exit $status\n'
        )

    def _collect(self, node: str, job: slurm.SlurmJob) -> bool:
        """Takes a job's result. Returns False while the job runs, or its result may yet show."""
        if job.ended is None:
            return False
        night = Night.load(self.results, node)
        if night and night.fleet_tag == self.tag:
            self._settle(night)
            if night.exit_code == 0 and job.state != "COMPLETED":
                self.log_ends[node] = [f"{job.fate}, after its result.", *self._log_end(node)]
        elif job.given_up and job.state == "CANCELLED":
            self._lose(node, job.fate)
        elif time.monotonic() < job.ended + self.file_wait_seconds:
            return False
        else:
            self._lose(node, f"{job.fate}, and left no result")
            self.log_ends[node] = self._log_end(node)
        return True

    def _settle(self, night: Night) -> None:
        self.nights[night.host] = night
        LOG.info(f"{night.host}: {night.outcome}")

    def _lose(self, node: str, why: str) -> None:
        """Counts a node as not run. Its own folder is left alone, as that has one writer."""
        self._settle(self._not_run(node, why))

    def _not_run(self, node: str, why: str) -> Night:
        return Night.not_run(node, why).after(Night.load(self.results, node))

    def _log_end(self, node: str) -> list[str]:
        try:
            with self._log(node).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
                lines = log.read().decode(errors="replace").splitlines()
        except OSError:
            return [f"There is no log: the job never began, or {node} can't write {self.results}."]
        return [line for line in lines if line.strip()][-_LOG_LINES:] or ["The log is empty."]
