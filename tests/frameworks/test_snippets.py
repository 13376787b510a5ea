import importlib
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from allocators.sizes import GiB
from allocbench.frameworks.table import FRAMEWORKS, candidates

SNIPPETS = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "run_snippets.py"))


def snippet(framework, allocator):
    return FRAMEWORKS[framework].snippet(allocator)


def test_plain_candidates_come_first_and_sizes_need_a_peak():
    assert candidates(FRAMEWORKS["cupy"]) == [
        *("cuda-malloc", "cupy-pool", "async-pool", "async-pool:release=max"),
        *("rmm-pool", "rmm-binning"),
    ]
    assert candidates(FRAMEWORKS["rmm"], 2 * GiB)[-1] == "rmm-arena:size=3GiB"


def test_only_a_framework_that_reads_variables_has_an_environment():
    given = FRAMEWORKS["torch"].environment("torch:expandable=true")
    assert given["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"
    assert FRAMEWORKS["torch"].environment("rmm-pool") is None
    assert FRAMEWORKS["cupy"].environment("cupy-pool") is None


def test_snippets_carry_the_settings():
    assert snippet("torch", "torch:expandable=true,max_split=128MiB").code == (
        "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,max_split_size_mb:128\n"
    )
    pool = "PoolMemoryResource(rmm.mr.CudaMemoryResource(), 6 * 2**20, 1 * 2**30)"
    assert pool in snippet("cupy", "rmm-pool:initial=6MiB,max=1GiB").code
    assert snippet("cuda", "async-pool:opportunistic=false") is None
    assert snippet("torch", "cupy-pool") is None
    assert "never grows" in snippet("torch", "rmm-arena:size=1GiB").caveats[0]
    for allocator, each in SNIPPETS["kinds"]():
        if each.language == "python":
            compile(each.code, allocator, "exec")


@pytest.mark.parametrize(("predicted", "missed"), [(102, False), (104, True)])
def test_the_loop_is_closed_within_3_percent(tmp_path, monkeypatch, capsys, predicted, missed):
    """On a program that reserves 100 bytes if it was given the configuration."""
    monkeypatch.syspath_prepend(Path(SNIPPETS["__file__"]).parent)
    loop = importlib.import_module("close_the_loop")
    (program := tmp_path / "service.py").write_text(
        "import os, torch\n"
        "given = os.environ['PYTORCH_CUDA_ALLOC_CONF'] == 'expandable_segments:True'\n"
        "blocking = 'CUDA_LAUNCH_BLOCKING' in os.environ\n"
        "torch.cuda.max_memory_reserved = lambda: 100 * given - blocking"
    )
    choice = {"allocator": "torch:expandable=true", "peak_bytes": predicted}
    printed = asdict(snippet("torch", choice["allocator"]))
    answer = {"choice": choice, "options": [choice], "snippets": [printed]}
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "fakes"))
    monkeypatch.setattr(loop, "program", lambda framework: program)
    monkeypatch.setattr(loop, "recommend", lambda *arguments: answer)
    assert loop.example("torch", tmp_path / "torch.trace") is not missed
    assert ("reserved 99" in capsys.readouterr().out) is missed


class Libraries:
    """Stands for RMM, CuPy and PyTorch on a host of three GPUs, and notes what each GPU gets."""

    def __init__(self, monkeypatch):
        self.current, self.contexts, self.pools = 0, set(), {}
        self.mock = mock = MagicMock()
        for name in ("rmm", "rmm._cuda", "rmm.allocators.cupy", "rmm.allocators.torch"):
            monkeypatch.setitem(sys.modules, name, mock)
        for name in ("cupy", "cupy.cuda", "torch"):
            monkeypatch.setitem(sys.modules, name, mock)
        mock.gpu.getDeviceCount = lambda: 3
        mock.gpu.getDevice = mock.runtime.getDevice = lambda: self.current
        mock.gpu.setDevice = self.use
        mock.mr.PoolMemoryResource = mock.mr.CudaAsyncMemoryResource = lambda *_, **__: self.current
        mock.runtime.deviceGetDefaultMemPool = lambda device: device
        mock.runtime.memPoolSetAttribute = lambda pool, *_: self.pools.update({self.current: pool})
        mock.mr.set_per_device_resource = self.pools.__setitem__

    def use(self, device):
        self.current = device
        self.contexts.add(device)


@pytest.mark.parametrize("rank", [None, "2"])
@pytest.mark.parametrize(
    ("framework", "allocator"), [("rmm", "rmm-pool"), ("rmm", "async-pool"), ("torch", "rmm-pool")]
)
def test_rmm_gives_every_gpu_or_the_ranks_its_own_pool(monkeypatch, framework, allocator, rank):
    host = Libraries(monkeypatch)
    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": rank} if rank else {})
    exec(snippet(framework, allocator).code, {})
    if framework == "torch":
        assert not host.contexts
        host.mock.cuda._lazy_call.call_args.args[0]()
    devices = [2] if rank else [0, 1, 2]
    assert (host.pools, host.contexts) == ({each: each for each in devices}, set(devices))
    assert host.current == int(rank or 0)


@pytest.mark.parametrize("allocator", ["rmm-pool", "async-pool:release=max,prime=1GiB"])
def test_cupy_sets_up_each_gpu_once_when_it_is_used(monkeypatch, allocator):
    host = Libraries(monkeypatch)
    exec(snippet("cupy", allocator).code, {})
    assert not host.pools
    for device in (2, 1, 2):
        host.use(device)
        host.mock.cuda.set_allocator.call_args.args[0](512)
    assert host.pools == {1: 1, 2: 2}
    assert host.mock.cuda.malloc_async.call_count == (3 + 2) * ("prime" in allocator)


CPP = [snippet for _, snippet in SNIPPETS["kinds"]() if snippet.language == "cpp"]


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("nvcc") and find_spec("librmm")), reason="needs nvcc and RMM")
@pytest.mark.parametrize(
    "line", dict.fromkeys(each.build for each in CPP), ids=["cuda", "rmm", "best-fit"]
)
def test_the_cpp_builds_with_its_own_line(tmp_path, line):
    """Those that share a line make one program, because RMM's headers take seconds."""
    snippets = [each for each in CPP if each.build == line]
    codes = [*map(SNIPPETS["cpp_with_use"], snippets)]
    includes = [text for code in codes for text in code.splitlines() if text.startswith("#include")]
    parts = [f"namespace n{index} {{\n{code}}}" for index, code in enumerate(codes)]
    done = SNIPPETS["build"](snippets[0], tmp_path, "\n".join([*includes, *parts, "int main() {}"]))
    assert (done.returncode, done.stderr) == (0, "")
    subprocess.run([tmp_path / "app"], check=True)


FAKE_RUNTIME = """
#include <cstdio>
#include <cstdlib>
typedef void *cudaStream_t, *cudaEvent_t;
typedef int cudaError_t, cudaMemPool_t;
enum { cudaSuccess, cudaEventDisableTiming, cudaDevAttrMemoryPoolsSupported,
       cudaMemPoolAttrReleaseThreshold, cudaMemLocationTypeDevice,
       cudaMemAccessFlagsProtReadWrite };
struct cudaMemAccessDesc { struct { int type, id; } location; int flags; };
#define CALL(name, code) template <class... A> int name(A...) { return printf(#name " "), code; }
CALL(cudaMalloc, 0) CALL(cudaMallocAsync, 0) CALL(cudaFree, 1) CALL(cudaFreeAsync, 1)
CALL(cudaEventCreateWithFlags, 0) CALL(cudaEventRecord, 0) CALL(cudaStreamWaitEvent, 0)
CALL(cudaEventDestroy, 0)
const char* cudaGetErrorString(int) { return "it failed"; }
int cudaGetDeviceCount(int* count) { return *count = 2, 0; }
int cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 1, 0; }
int cudaDeviceGetAttribute(int* has, int, int at) { return *has = !at || getenv("POOLS"), 0; }
int cudaDeviceGetDefaultMemPool(int* pool, int device) { return *pool = device, 0; }
int cudaMemPoolSetAttribute(int pool, int, void*) { return printf("threshold%d ", pool), 0; }
int cudaMemPoolSetAccess(int pool, cudaMemAccessDesc* to, int) {
  return printf("open%d>%d ", pool, to->location.id), 0;
}
"""


@pytest.mark.slow
def test_the_drivers_pool_serves_every_gpu_falls_back_and_frees_without_throwing(tmp_path):
    (tmp_path / "cuda_runtime.h").write_text(FAKE_RUNTIME)
    use = "int main() { set_up_allocator(); deallocate(allocate(8, 0), 8, 0); }"
    (tmp_path / "app.cpp").write_text(snippet("cuda", "async-pool:release=max").code + use)
    subprocess.run(["c++", "-std=c++17", "-I.", "app.cpp", "-o", "app"], cwd=tmp_path, check=True)
    for variables, calls in (
        ({"POOLS": "1"}, "threshold0 open0>1 threshold1 open1>0 cudaMallocAsync cudaFreeAsync "),
        ({}, "cudaMalloc cudaFree "),
    ):
        done = subprocess.run([tmp_path / "app"], env=variables, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, calls, "deallocate: it failed\n")
