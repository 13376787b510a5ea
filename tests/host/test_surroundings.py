"""What MPS, a container, a scheduler and Arm hosts show of the machine."""

import os
import socket
from dataclasses import replace

import pytest
from commands import hot_load
from made_up import make_run

from allocators import CudaError
from allocators.sizes import GiB, MiB
from allocbench.host import driver_queries, noise, nvml, system, watch
from allocbench.host.driver_queries import Gpu
from allocbench.nightly import baselines
from allocbench.runner.measuring import default_host_name
from allocbench.store.history import History
from allocbench.verdict.differences import alike

GPU = Gpu(0, "Made-up GPU", "1-2", "0000:01:00.0", 80 * GiB, "sm_90", False, {})
SERVER = "/usr/bin/nvidia-cuda-mps-server"


@pytest.fixture
def files(monkeypatch):
    """The only files of /proc and /sys that there are."""
    found = {}
    monkeypatch.setattr(system, "read_setting", found.get)
    return found


@pytest.fixture
def look(monkeypatch, files):
    """`look(gpu, **answers)` is the check before a run, with NVML's functions answering so."""
    monkeypatch.setattr(watch.time, "sleep", lambda seconds: None)

    def call(gpu=GPU, **answers):
        questions = ("computing_processes", "mps_clients", "drawing_processes", "process_name")
        for name in (*questions, "used_bytes", "utilisation_percent"):
            monkeypatch.setattr(nvml, name, lambda _, name=name: answers.get(name))
        return watch.Watch({0: gpu}).other_work()

    return call


def test_a_night_under_mps_starts_a_baseline_unless_the_server_has_a_client(cli):
    (cli.folder / "busy").write_text("77")
    mps = {"STANDIN_BUSY_FILE": "busy", "STANDIN_MPS_SERVER": "77", "STANDIN_LOAD": "0"}
    night = ["nightly", "--no-report", "--wait=0", "--host=h", *cli.driver(devices=1), "--rounds=1"]
    cli(*night, *hot_load(cli, "slab"), **mps)
    (first,) = baselines.current(History(cli.results), "h")
    (gpu,) = first.load().environment["gpus"]
    assert (gpu["mps"], gpu["uuid"][:18]) == (True, "7374616e-642d-696e")

    (cli.folder / "clients").write_text("4242")
    assert "GPU 0 (pid 4242)" in cli.refusal(*night, STANDIN_MPS_FILE="clients", **mps)


def test_the_mps_server_is_known_by_its_name_or_by_cudas_word(look, files):
    assert "pid 7" in look(computing_processes=[7])
    assert look(computing_processes=[7], process_name=SERVER, used_bytes=GiB) is None
    assert look(computing_processes=[7], process_name=SERVER, mps_clients=[os.getpid()]) is None
    assert "90% busy" in look(computing_processes=[7], process_name=SERVER, utilisation_percent=90)
    client = replace(GPU, mps=True)
    assert look(client, computing_processes=[7]) is None
    assert "pid 8" in look(client, computing_processes=[7, 8])
    assert "pid 7" in look(client, computing_processes=[7], process_name="python")
    files["/proc/7/cmdline"] = "nvidia-cuda-mps-server\0"
    assert look(computing_processes=[7]) is None


def test_an_idle_process_in_another_container_is_found_by_its_memory(cli):
    line = cli.refusal("run", *cli.driver(devices=1), STANDIN_HIDDEN_BYTES=str(GiB))
    assert "a process that NVML doesn't list holds 1 GiB of GPU 0" in line


def test_memory_that_has_a_harmless_holder_is_no_other_process(look, files):
    assert "holds 1 GiB" in look(computing_processes=[], used_bytes=GiB)
    assert look(used_bytes=4 * MiB) is None
    assert look(used_bytes=GiB, drawing_processes=[9]) is None
    assert look(used_bytes=GiB, computing_processes=[os.getpid()]) is None
    assert look(replace(GPU, coherent=True), used_bytes=GiB) is None
    files["/proc/self/maps"] = "7f00-7f10 rw-s 0 00:05 12 /dev/nvidia-uvm"
    assert look(used_bytes=GiB) is None


@pytest.mark.parametrize("coherent", [False, True])
def test_file_caches_in_a_gh200s_memory_are_not_blamed_on_a_process(look, coherent):
    look()
    watching = watch.Watch({0: replace(GPU, coherent=coherent)})
    assert watching.disturbance("driver", {0: 70 * GiB}) is None
    assert (watching.disturbance("driver", {0: 60 * GiB}) is None) == coherent


@pytest.mark.parametrize("knows", [True, False])
def test_cuda_says_which_gpus_are_coherent_or_under_mps(on_standin, knows):
    assert on_standin(_described_as_a_gh200, knows) == (False, knows, knows)


def _described_as_a_gh200(knows):
    from allocators import cuda

    class Gh200(cuda.Device):
        def attribute(self, name):
            if name in ("NUMA_CONFIG", "MPS_ENABLED") and not knows:
                raise CudaError("cuDeviceGetAttribute: CUDA_ERROR_INVALID_VALUE", 1)
            return super().attribute(name) or name in ("NUMA_CONFIG", "MPS_ENABLED")

    gpu = driver_queries._describe_gpu(Gh200(0), [])
    return gpu.integrated, gpu.coherent, gpu.mps


def test_doctor_says_what_it_cannot_watch(look, monkeypatch):
    look(computing_processes=[])
    monkeypatch.setattr(system, "sees_only_own_processes", lambda: True)
    host = type("Host", (), {"gpus": {0: replace(GPU, coherent=True, mps=True)}})
    text = " ".join(noise.sources(host))
    assert all(words in text for words in ("this container", "file caches", "under MPS"))


@pytest.mark.parametrize(
    ("name", "uuids", "expected"),
    [
        ("gpu01.example.org", ["GPU-0a1b2c3d-4e"], "gpu01"),
        ("3f9c0de1a2b4", ["GPU-ffffffff-00", "GPU-0a1b2c3d-4e"], "gpu-0a1b2c3d"),
        ("77aa0de1a2b4", [], "container"),
    ],
)
def test_a_container_is_named_after_its_gpu(monkeypatch, name, uuids, expected):
    monkeypatch.setattr(socket, "gethostname", lambda: name)
    monkeypatch.setattr(nvml, "uuids", lambda: uuids)
    assert default_host_name() == expected


def test_a_night_in_a_container_is_stored_under_its_gpu(cli):
    (cli.folder / "sitecustomize.py").write_text(
        "import secrets, socket; socket.gethostname = lambda: secrets.token_hex(6)"
    )
    night = ["nightly", "--no-report", *cli.driver(devices=1), "--rounds=1", *hot_load(cli, "slab")]
    cli(*night, PYTHONPATH=str(cli.folder))
    assert History(cli.results).hosts == ["gpu-7374616e"]


@pytest.mark.parametrize(
    ("groups", "limit"),
    [
        ("4:memory:/slurm/uid_0/job_7/step_batch\n0::/", "memory/slurm/uid_0/job_7/{v1}"),
        ("5:cpu:/a\n4:hugetlb,memory:/job:7", "hugetlb,memory/job:7/{v1}"),
        ("4:memory:/docker/3f9c", "memory/{v1}"),
        ("0::/system.slice/job_7/step_batch", "system.slice/job_7/memory.max"),
        ("0::/", "memory.max"),
    ],
)
def test_a_memory_limit_is_found_at_any_level_of_either_hierarchy(files, groups, limit):
    files["/proc/self/cgroup"] = groups
    files["/sys/fs/cgroup/memory/memory.limit_in_bytes"] = str(2**63 - 4096)
    files["/sys/fs/cgroup/system.slice/job_7/step_batch/memory.max"] = "max"
    assert system.memory_bytes() > GiB
    files["/sys/fs/cgroup/" + limit.format(v1="memory.limit_in_bytes")] = str(GiB)
    assert system.memory_bytes() == GiB


def arm(*parts):
    core = "processor\t: 0\nCPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: {}\n"
    return "\n".join(map(core.format, parts))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (arm("0xd4f", "0xd4f"), "aarch64 Neoverse-V2"),
        ("model name\t: ARMv8 Processor rev 1 (v8l)\n" + arm("0xd0c"), "aarch64 Neoverse-N1"),
        (arm("0xd87", "0xd85"), "aarch64 0x41:0xd85 + 0x41:0xd87"),
        ("model name\t: Some Xeon\n", "Some Xeon"),
    ],
)
def test_arm_cpus_are_told_apart(files, text, name):
    files["/proc/cpuinfo"] = text
    assert system.cpu_model() == name


@pytest.mark.parametrize(
    ("stored", "same"), [("aarch64", True), ("aarch64 Neoverse-N1", False), ("Some Xeon", False)]
)
def test_a_baseline_that_does_not_name_its_arm_cores_still_serves(stored, same):
    old, new = (make_run(environment={"cpu": cpu}) for cpu in (stored, "aarch64 Neoverse-V2"))
    assert alike(old, new) == same
