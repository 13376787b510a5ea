"""Backends whose libraries start only on a real driver, as far as they can be tried without one."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from commands import hot_load, statuses

import allocators
from allocators import OutOfMemory, Unsupported
from allocators.backends import rmm_cpp
from allocators.sizes import GiB, MiB

needs_nvcc = pytest.mark.skipif(
    not (shutil.which("nvcc") and find_spec("librmm")), reason="needs nvcc and RMM"
)
NEW = ("rmm-async", "rmm-pool:build=cpp", "torch-pinned", "host-pool", "best-fit")


def built_pool(library):
    """In a child, as RMM's libraries stay loaded."""
    with mock.patch.object(rmm_cpp, "build", return_value=library):
        with pytest.raises(OutOfMemory, match="starting RMM's pool"):
            rmm_cpp.CppPool(2 * GiB, None)
        pool = rmm_cpp.CppPool(0, MiB)
    blocks = [pool.allocate(MiB // 2, 4096) for _ in range(2)]
    with pytest.raises(OutOfMemory):
        pool.allocate(1, 4096)
    with pytest.raises(RuntimeError, match="allocating 1 bytes: no such stream"):
        pool.allocate(1, 0)
    pool.free(blocks[1], MiB // 2, 4096)
    blocks.append(pool.allocate(1, 8192))
    pool.close()
    return blocks


def test_the_cpp_pool_passes_on_sizes_streams_and_errors(on_standin, tmp_path):
    headers = Path(__file__).parents[1] / "fakes/librmm_headers"
    options = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-fsanitize=undefined", "-shared"]
    options += [
        "-fno-sanitize-recover",
        "-fPIC",
        f"-I{headers}",
        f"-I{allocators.include_folder()}",
    ]
    subprocess.run(["c++", *options, rmm_cpp.SOURCE, "-o", tmp_path / "pool.so"], check=True)
    assert on_standin(built_pool, tmp_path / "pool.so") == [4096, 4096 + MiB // 2, 8192 + MiB // 2]


@needs_nvcc
@pytest.mark.slow
def test_the_cpp_pool_builds_once_and_without_the_wheels_logging(monkeypatch):
    message, wheel = b"[A][stream", Path(find_spec("rmm").origin).parent
    if not any(message in path.read_bytes() for path in wheel.rglob("*.so")):
        pytest.skip("this wheel doesn't log")
    assert message not in (library := rmm_cpp.build()).read_bytes()
    monkeypatch.delattr(rmm_cpp, "_compile")
    assert rmm_cpp.build() == library


@pytest.mark.skipif(not find_spec("librmm"), reason="needs RMM")
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "needs CUDA's nvcc, which is neither on PATH nor in"),
        ("echo In file >&2; echo 'a.h:1: error: no' >&2; exit 1", "this librmm: a.h:1: error: no"),
    ],
)
def test_a_build_that_fails_says_why(monkeypatch, tmp_path, script, reason):
    for name in ("PATH", "CUDA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    if script:
        (tmp_path / "nvcc").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvcc").chmod(0o755)
    with pytest.raises(Unsupported, match=reason):
        rmm_cpp.build()
    assert not list(tmp_path.glob("allocbench/*"))


def pinned_by_torch():
    """PyTorch's part is played by tensors over our own cache of pinned memory."""
    cache = allocators.create("host-caching:upstream=pinned")

    class Tensor:
        def __init__(self, nbytes, dtype, pin_memory):
            assert (dtype, pin_memory) == ("uint8", True)
            self.block = 0, 0
            try:
                self.block = cache.allocate(nbytes), nbytes
            except OutOfMemory:
                raise RuntimeError("CUDA error: out of memory") from None

        def data_ptr(self):
            return self.block[0]

        def __del__(self):
            cache.free(*self.block)

    parts = {"_C": SimpleNamespace(_host_emptyCache=cache.trim), "cuda": mock.Mock()}
    sys.modules["torch"] = SimpleNamespace(empty=Tensor, uint8="uint8", **parts)
    with allocators.create("torch-pinned") as allocator:
        first, second = (allocator.allocate(4 * MiB) for _ in range(2))
        with pytest.raises(OutOfMemory):
            allocator.allocate(4 * MiB)
        allocator.free(first, 4 * MiB)
        allocator.free(second, 4 * MiB)
    return first != second, allocators.create("pinned").allocate(8 * MiB) != 0


def test_torch_pinned_keeps_its_tensors_and_empties_the_cache(on_standin):
    assert on_standin(pinned_by_torch, pin_limit=8 * MiB) == (True, True)


def test_what_cannot_start_is_skipped_with_its_reason(cli):
    results = cli.measure(*cli.driver(devices=1, no_host_pools=True), *hot_load(cli, *NEW))
    assert statuses(results) == dict.fromkeys(NEW, "skipped") | {"best-fit": "ok"}
    assert "no pools of host memory" in results[3]["reason"]
    assert results[1]["memory"] is None  # it was never given a process


@pytest.mark.gpu
def test_they_all_run_on_a_real_gpu(cli):
    specs = [spec for spec in NEW if spec != "torch-pinned" or find_spec("torch")]
    results = cli.measure(*hot_load(cli, *specs))
    assert statuses(results) == dict.fromkeys(specs, "ok"), results
    assert results[1]["notes"]["call_path"] == "native"


def test_the_cpu_waits_for_a_host_pools_blocks(cli, any_driver):
    suites = ["churn:pattern=streams,allocations=40", "transfers:max_bytes=4MiB"]
    suites += ["hot_swap:service=saturated,requests=10"]
    options = [*hot_load(cli, "host-pool"), *(f"-s{suite}" for suite in suites)]
    results = cli.measure(*any_driver, *options)
    assert [result["status"] for result in results] == ["ok"] * 4, results
