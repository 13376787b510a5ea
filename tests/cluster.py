"""A real Slurm, in a network namespace of its own that has nothing but loopback.

Nodes n1 and n2 have a daemon each. `off` is down, `drained` is drained, and `aside` is in a
partition that starts no jobs. A job's environment is changed by the `export` lines of the file
NODE.env in the folder that it was submitted from.
"""

import os
import shlex
import shutil
import socket
import subprocess

from commands import wait_for

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.2)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
GresTypes=gpu
TaskProlog={folder}/prolog
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
NodeName=DEFAULT CPUs=1 Gres=gpu:1
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.2 Port=7001
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.2 Port=7002
NodeName=off NodeHostname={host} NodeAddr=127.0.0.2 Port=7003 State=DOWN Reason="no power"
NodeName=drained NodeHostname={host} NodeAddr=127.0.0.2 Port=7004 State=DRAIN Reason="new fans"
NodeName=aside NodeHostname={host} NodeAddr=127.0.0.2 Port=7005
PartitionName=main Nodes=n1,n2,off,drained Default=YES
PartitionName=closed Nodes=n2,aside State=DOWN
"""


def why_not():
    for tool in ("slurmctld", "slurmd", "ip", "unshare", "nsenter", *CLIENTS):
        if not shutil.which(tool, path=PATH):
            return f"{tool} is not installed; .ci/install-tools installs it"
    if os.geteuid() or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        return "needs root, and the right to make a network namespace"
    return None


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{folder}/bin:{PATH}"}
        self._processes = []

    def start(self):
        host = socket.gethostname().partition(".")[0]
        (self.folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=self.folder))
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        self._script("prolog", 'cat "$SLURM_SUBMIT_DIR/$SLURMD_NODENAME.env" 2>/dev/null || true')
        # The resolver gives no IPv4 address while 127.0.0.1 is the only one.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
        controller = self._spawn(
            "slurmctld", "unshare", "-n", "sh", "-c", f"{network} && exec slurmctld -D"
        )
        wait_for((self.folder / "slurmctld.pid").exists)
        inside = ["nsenter", f"--net=/proc/{controller.pid}/ns/net"]
        for tool in CLIENTS:
            command = shlex.join([*inside, shutil.which(tool, path=PATH)])
            self._script(f"bin/{tool}", f'exec {command} "$@"')
        for node in ("n1", "n2"):
            self._spawn(node, *inside, "slurmd", "-D", "-N", node)
        wait_for(lambda: self("sinfo", "-hN", "-pmain", "-nn1,n2", "-o%T") == ["idle", "idle"])

    def __call__(self, *command):
        """The lines that a client prints."""
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=30)
        return done.stdout.splitlines()

    def jobs(self):
        """The states of the jobs that haven't ended."""
        return self("squeue", "-h", "-o%T")

    def clear(self):
        if ids := self("squeue", "-h", "-o%i"):
            self("scancel", *ids)
            wait_for(lambda: not self.jobs())

    def stop(self):
        for process in reversed(self._processes):
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _script(self, name, line):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)

    def _spawn(self, name, *command):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        self._processes.append(process)
        return process
