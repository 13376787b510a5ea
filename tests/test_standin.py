"""The stand-in driver is as strict as it claims, and each of its faults can be switched on.

A driver starts once in a process, so each scenario runs in a child of its own. The children are
forked from this file, run as a script, to pay for importing `cuda.bindings` only once.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import pytest
import standin

MiB = 1 << 20
SCENARIOS = {}
cu = None  # cuda.bindings.driver, in the children only


def scenario(dies_of=0, **config):
    """Register a function to run against a stand-in with these settings."""

    def register(function):
        name = "-".join([function.__name__, *(f"{k}={v}" for k, v in config.items())])
        SCENARIOS[name] = (function, config, -dies_of)
        return function

    return register


def ok(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) == 2 else result[1:]


def error(result):
    return result[0].name.removeprefix("CUDA_ERROR_")


def start():
    """Return a context for each device, with the first one current."""
    ok(cu.cuInit(0))
    contexts = [ok(cu.cuDevicePrimaryCtxRetain(i)) for i in range(ok(cu.cuDeviceGetCount()))]
    ok(cu.cuCtxSetCurrent(contexts[0]))
    return contexts


def stream():
    return ok(cu.cuStreamCreate(1))


def alloc(nbytes=64):
    return int(ok(cu.cuMemAlloc(nbytes)))


def pinned(nbytes=64):
    return int(ok(cu.cuMemHostAlloc(nbytes, 0)))


def used():
    free, total = ok(cu.cuMemGetInfo())
    return total - free


def read(pointer, nbytes=8):
    out = bytearray(nbytes)
    ok(cu.cuMemcpyDtoH(out, pointer, nbytes))
    return bytes(out)


def launch(name, on, *arguments):
    function = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(b"any")), name.encode()))
    parameters = (tuple(map(int, arguments)), (ctypes.c_uint64,) * len(arguments))
    return cu.cuLaunchKernel(function, 4, 1, 1, 64, 1, 1, 0, on, parameters, 0)


def fill(pointer, on=0):
    """Return how a kernel that writes to `pointer` ends."""
    ok(launch("fill", on, pointer, 64, 0))
    return error(cu.cuStreamSynchronize(on))


def wait(waiter, on):
    event = ok(cu.cuEventCreate(0))
    ok(cu.cuEventRecord(event, on))
    ok(cu.cuStreamWaitEvent(waiter, event, 0))


def on_device(description, device):
    description.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    description.location.id = device
    return description


def access(device):
    description = on_device(cu.CUmemAccessDesc(), device)
    description.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    return [description]


def vmm_properties():
    properties = on_device(cu.CUmemAllocationProp(), 0)
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    return properties


def seconds(call):
    began = time.perf_counter()
    ok(call())
    return time.perf_counter() - began


@scenario()
def needs_init_and_a_context():
    assert error(cu.cuDeviceGetCount()) == "NOT_INITIALIZED"
    ok(cu.cuInit(0))
    assert error(cu.cuMemAlloc(8)) == "INVALID_CONTEXT"
    start()
    seen = []
    thread = threading.Thread(target=lambda: seen.append(error(cu.cuMemAlloc(8))))
    thread.start()
    thread.join()
    assert seen == ["INVALID_CONTEXT"]
    if not (child := os.fork()):
        os._exit(cu.cuInit(0)[0])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


@scenario(devices=8, name="Other stand-in", cuda_version=12090, peers=0)
def describes_its_devices():
    contexts = start()
    assert ok(cu.cuDriverGetVersion()) == 12090
    assert ok(cu.cuDeviceGetName(64, 7)).startswith(b"Other stand-in\0")
    assert len({bytes(ok(cu.cuDeviceGetUuid(i)).bytes) for i in range(8)}) == 8
    assert not ok(cu.cuDeviceCanAccessPeer(0, 1))
    assert error(cu.cuCtxEnablePeerAccess(contexts[1], 0)) == "PEER_ACCESS_UNSUPPORTED"


@scenario()
def last_release_destroys_the_context():
    start()
    old = stream()
    alloc()
    ok(cu.cuDevicePrimaryCtxRelease(0))
    assert error(cu.cuMemAlloc(8)) == "CONTEXT_IS_DESTROYED"
    start()
    assert used() == 0
    assert error(cu.cuStreamQuery(old)) == "CONTEXT_IS_DESTROYED"


@scenario(memory=64 * MiB, pin_limit=MiB)
def accounts_for_memory():
    start()
    blocks = [alloc(1000) for _ in range(100)] + [alloc(3 * MiB)]
    assert used() == 6 * MiB
    assert error(cu.cuMemAlloc(60 * MiB)) == "OUT_OF_MEMORY"
    for block in blocks:
        ok(cu.cuMemFree(block))
    assert used() == 0
    pinned(MiB)
    assert error(cu.cuMemHostAlloc(1, 0)) == "OUT_OF_MEMORY"


@scenario()
def pinned_memory_is_resident():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    start()
    before = resident()
    alloc(2048 * MiB)
    host = pinned(32 * MiB)
    assert 30 * MiB < resident() - before < 40 * MiB
    ok(cu.cuMemFreeHost(host))
    assert resident() - before < 8 * MiB


@scenario()
def checks_bounds_and_frees():
    start()
    block, host = alloc(), pinned(128)
    assert error(cu.cuMemcpy(block, host, 65)) == "INVALID_VALUE"
    assert error(cu.cuMemFree(block + 8)) == "INVALID_VALUE"
    assert error(cu.cuMemFree(host)) == "INVALID_VALUE"
    ok(cu.cuMemFree(block))
    assert error(cu.cuMemFree(block)) == "INVALID_VALUE"
    assert error(cu.cuMemcpy(block, host, 8)) == "INVALID_VALUE"
    assert fill(block) == "ILLEGAL_ADDRESS"
    assert error(cu.cuMemAlloc(8)) == "ILLEGAL_ADDRESS"


@scenario()
def kernels_need_host_memory_registered():
    start()
    buffer = ctypes.create_string_buffer(64)
    address = ctypes.addressof(buffer)
    ok(cu.cuMemHostRegister(address, 64, 0))
    assert error(cu.cuMemHostRegister(address + 8, 8, 0)) == "HOST_MEMORY_ALREADY_REGISTERED"
    assert fill(address) == "CUDA_SUCCESS"
    assert all(buffer.raw)
    ok(cu.cuMemHostUnregister(address))
    assert fill(address) == "ILLEGAL_ADDRESS"


@scenario()
def a_missing_event_gives_wrong_data():
    start()
    block, wrong, writer, reader = alloc(), pinned(), stream(), stream()
    count = ctypes.c_uint64.from_address(wrong)
    ok(launch("fill", writer, block, 64, 0))
    for expected in (8, 0):
        count.value = 0
        ok(launch("check", reader, block, 64, 0, wrong))
        ok(cu.cuStreamSynchronize(reader))
        assert count.value == expected
        wait(reader, writer)


@scenario()
def the_legacy_stream_orders_blocking_streams_only():
    start()
    block = alloc()
    ok(cu.cuMemsetD8Async(block, 1, 8, stream()))
    assert read(block) == bytes(8)
    for value, on in enumerate([ok(cu.cuStreamCreate(0)), cu.CUstream(2)], 2):
        ok(cu.cuMemsetD8Async(block, value, 8, on))
        assert read(block) == bytes([value] * 8)


@scenario()
def only_pageable_memory_is_staged():
    start()
    block, on, host, pageable = alloc(), stream(), pinned(), bytearray(b"old!")
    ctypes.memmove(host, b"old!", 4)
    ok(cu.cuMemcpyHtoDAsync(block, pageable, 4, on))
    ok(cu.cuMemcpyHtoDAsync(block + 4, host, 4, on))
    pageable[:] = b"new!"
    ctypes.memmove(host, b"new!", 4)
    out = bytearray(8)
    ok(cu.cuMemcpyDtoHAsync(out, block, 8, on))
    assert out == b"old!new!"


@scenario()
def polling_makes_progress():
    start()
    on, began, ended = stream(), ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(0))
    ok(cu.cuEventRecord(began, on))
    ok(launch("spin", on, 100_000_000))
    ok(cu.cuEventRecord(ended, on))
    assert [error(cu.cuEventQuery(ended)) for _ in range(3)] == ["NOT_READY"] * 3
    while error(cu.cuEventQuery(ended)) == "NOT_READY":
        time.sleep(0.001)
    assert ok(cu.cuEventElapsedTime(began, ended)) >= 100


@scenario()
def only_a_synchronous_free_waits_for_a_running_kernel():
    context = start()[0]
    busy, other, block = stream(), stream(), alloc()
    began = time.perf_counter()
    ok(launch("spin", busy, 500_000_000))
    threading.Thread(
        target=lambda: (cu.cuCtxSetCurrent(context), cu.cuStreamSynchronize(busy))
    ).start()
    time.sleep(0.02)
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(64, other)), other))
    ok(cu.cuStreamSynchronize(other))
    assert error(cu.cuStreamQuery(busy)) == "NOT_READY"
    ok(cu.cuMemFree(block))
    assert time.perf_counter() - began >= 0.5


@scenario()
def events_and_functions_stay_in_their_context():
    contexts = start()
    first = stream()
    ok(cu.cuCtxSetCurrent(contexts[1]))
    assert error(cu.cuEventRecord(ok(cu.cuEventCreate(0)), first)) == "INVALID_HANDLE"
    assert error(launch("spin", first, 1)) == "INVALID_HANDLE"
    spin, second = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(b"any")), b"spin")), stream()
    ok(cu.cuCtxSetCurrent(contexts[0]))
    launched = cu.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, second, ((1,), (ctypes.c_uint64,)), 0)
    assert error(launched) == "INVALID_HANDLE"


@scenario(devices=4, peer_group=3, most_peers=1)
def peers_are_limited():
    contexts = start()
    assert [ok(cu.cuDeviceCanAccessPeer(0, peer)) for peer in range(4)] == [0, 1, 1, 0]
    assert [error(cu.cuCtxEnablePeerAccess(context, 0)) for context in contexts] == [
        "INVALID_CONTEXT",
        "CUDA_SUCCESS",
        "TOO_MANY_PEERS",
        "PEER_ACCESS_UNSUPPORTED",
    ]
    pool = ok(cu.cuDeviceGetDefaultMemPool(0))
    opened = [error(cu.cuMemPoolSetAccess(pool, access(peer), 1)) for peer in (1, 2, 3)]
    assert opened == ["CUDA_SUCCESS", "TOO_MANY_PEERS", "INVALID_DEVICE"]


@scenario()
def only_a_peer_copy_reaches_closed_pool_and_vmm_memory():
    contexts, page = start(), 2 * MiB
    pooled, pool = ok(cu.cuMemAllocAsync(64, 0)), ok(cu.cuDeviceGetDefaultMemPool(0))
    mapped = ok(cu.cuMemAddressReserve(page, 0, 0, 0))
    ok(cu.cuMemMap(mapped, page, 0, ok(cu.cuMemCreate(page, vmm_properties(), 0)), 0))
    ok(cu.cuMemSetAccess(mapped, page, access(0), 1))
    plain, home = alloc(), stream()
    ok(cu.cuCtxSynchronize())
    ok(cu.cuCtxSetCurrent(contexts[1]))
    target = alloc()
    ok(cu.cuMemcpyAsync(target, plain, 8, 0))
    ok(cu.cuCtxEnablePeerAccess(contexts[0], 0))
    for source in (pooled, mapped):
        assert error(cu.cuMemcpyAsync(target, source, 8, 0)) == "INVALID_VALUE"
        assert error(cu.cuMemcpyAsync(plain, source, 8, home)) == "INVALID_VALUE"
        ok(cu.cuMemcpyPeerAsync(target, contexts[1], source, contexts[0], 8, 0))
    ok(cu.cuMemPoolSetAccess(pool, access(1), 1))
    ok(cu.cuMemSetAccess(mapped, page, access(1), 1))
    for source in (pooled, mapped):
        ok(cu.cuMemcpyAsync(target, source, 8, 0))


@scenario()
def registered_memory_must_be_portable_for_another_device():
    contexts, buffers = start(), [ctypes.create_string_buffer(64) for _ in range(2)]
    portable, local = map(ctypes.addressof, buffers)
    ok(cu.cuMemHostRegister(portable, 64, cu.CU_MEMHOSTREGISTER_PORTABLE))
    ok(cu.cuMemHostRegister(local, 64, 0))
    allocated = pinned()
    ok(cu.cuCtxSetCurrent(contexts[1]))
    assert [*map(fill, (allocated, portable, local))] == ["CUDA_SUCCESS"] * 2 + ["ILLEGAL_ADDRESS"]


@scenario()
def peer_access_is_needed():
    contexts = start()
    block = alloc()
    ok(cu.cuCtxSetCurrent(contexts[1]))
    ok(cu.cuCtxEnablePeerAccess(contexts[0], 0))
    assert fill(block) == "CUDA_SUCCESS"
    ok(cu.cuCtxDisablePeerAccess(contexts[0]))
    assert fill(block) == "ILLEGAL_ADDRESS"


@scenario(devices=3)
def peer_access_does_not_open_a_pool():
    contexts = start()
    block = ok(cu.cuMemAllocAsync(64, 0))
    ok(cu.cuCtxSynchronize())
    ok(cu.cuMemPoolSetAccess(ok(cu.cuDeviceGetDefaultMemPool(0)), access(1), 1))
    for device, expected in [(1, "CUDA_SUCCESS"), (2, "ILLEGAL_ADDRESS")]:
        ok(cu.cuCtxSetCurrent(contexts[device]))
        ok(cu.cuCtxEnablePeerAccess(contexts[0], 0))
        assert fill(block) == expected


@scenario()
def pools_reuse_and_release():
    start()
    on, other, pool = stream(), stream(), ok(cu.cuDeviceGetDefaultMemPool(0))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(32 * MiB)))
    first = int(ok(cu.cuMemAllocAsync(64 * MiB, on)))
    ok(cu.cuMemFreeAsync(first, on))
    for where in (other, on):
        block = int(ok(cu.cuMemAllocAsync(64 * MiB, where)))
        assert (block == first) == (where is on)
        ok(cu.cuMemFreeAsync(block, where))
    assert used() == 128 * MiB
    ok(cu.cuCtxSynchronize())
    assert used() == 32 * MiB
    ok(cu.cuMemPoolTrimTo(pool, 0))
    assert used() == 0


@scenario(devices=3)
def pool_memory_lives_in_stream_order():
    for context, misuse in zip(start(), ["early use", "early free", "late use"], strict=True):
        ok(cu.cuCtxSetCurrent(context))
        on, other = stream(), stream()
        block = ok(cu.cuMemAllocAsync(64, on))
        if misuse == "late use":
            wait(other, on)
            ok(cu.cuMemsetD8Async(block, 1, 64, on))
        ok(
            launch("fill", other, block, 64, 0)
            if misuse == "early use"
            else cu.cuMemFreeAsync(block, other)
        )
        assert error(cu.cuCtxSynchronize()) == "ILLEGAL_ADDRESS", misuse


@scenario()
def vmm_needs_access_and_keeps_its_contents():
    start()
    page = 2 * MiB
    base = int(ok(cu.cuMemAddressReserve(2 * page, 0, 0, 0)))
    handle = ok(cu.cuMemCreate(page, vmm_properties(), 0))
    ok(cu.cuMemMap(base, page, 0, handle, 0))
    assert error(cu.cuMemsetD8(base, 7, 8)) == "INVALID_VALUE"
    ok(cu.cuMemSetAccess(base, page, access(0), 1))
    ok(cu.cuMemsetD8(base, 7, 8))
    ok(cu.cuCtxSynchronize())
    ok(cu.cuMemUnmap(base, page))
    ok(cu.cuMemMap(base + page, page, 0, handle, 0))
    ok(cu.cuMemRelease(handle))
    ok(cu.cuMemSetAccess(base + page, page, access(0), 1))
    assert (read(base + page), used()) == (bytes([7] * 8), page)
    assert error(cu.cuMemAddressFree(base, 2 * page)) == "INVALID_VALUE"
    ok(cu.cuMemUnmap(base + page, page))
    assert used() == 0
    assert fill(base) == "ILLEGAL_ADDRESS"


@scenario()
def managed_hints_have_both_abis():
    start()
    block = ctypes.c_uint64(int(ok(cu.cuMemAllocManaged(64, 1))))
    library, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(64)
    for version, device_1, device_5 in [(12000, 1, 5), (12020, 1 << 32 | 1, 5 << 32 | 1)]:
        advise = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 4)()
        library.cuGetProcAddress_v2(b"cuMemAdvise", ctypes.byref(advise), version, None, None)
        assert [advise(block, 64, 3, where) for where in (device_1, device_5)] == [0, 101]
    assert library.cuMemPrefetchAsync(block, size, -1, None) == 0
    assert library.cuMemPrefetchAsync_v2(block, size, ctypes.c_uint64(1), 0, None) == 0


@scenario(no_concurrent_managed=0b10)
def managed_hints_need_concurrent_access():
    contexts = start()
    block, size = ctypes.c_uint64(int(ok(cu.cuMemAllocManaged(64, 1)))), ctypes.c_size_t(64)
    library = ctypes.CDLL("libcuda.so.1")
    assert [ok(cu.cuDeviceGetAttribute(cu.CUdevice_attribute(89), i)) for i in (0, 1)] == [1, 0]
    assert [library.cuMemAdvise(block, size, 3, to) for to in (-1, 0, 1)] == [0, 0, 101]
    assert [library.cuMemPrefetchAsync(block, size, to, None) for to in (0, 1)] == [0, 101]
    ok(cu.cuCtxSetCurrent(contexts[1]))
    assert library.cuMemPrefetchAsync(block, size, 0, None) == 101


@scenario(no_pools=1, no_vmm=1, no_host_register=1)
def features_can_be_missing():
    start()
    for attribute in (99, 102, 115):
        assert ok(cu.cuDeviceGetAttribute(cu.CUdevice_attribute(attribute), 0)) == 0
    assert error(cu.cuMemAllocAsync(8, 0)) == "NOT_SUPPORTED"
    assert error(cu.cuMemCreate(2 * MiB, vmm_properties(), 0)) == "NOT_SUPPORTED"
    assert error(cu.cuMemHostRegister(bytearray(8), 8, 0)) == "NOT_SUPPORTED"


@scenario(pool_copy_fault=1)
@scenario(pool_copy_fault="context")
def pool_copies_fail_as_on_cuda_11_2():
    contexts = start()
    on, plain = stream(), alloc()
    pooled, other = (ok(cu.cuMemAllocAsync(64, on)) for _ in range(2))
    ok(cu.cuMemPoolSetAccess(ok(cu.cuDeviceGetDefaultMemPool(0)), access(1), 1))
    ok(cu.cuMemcpyAsync(pooled, plain, 8, on))
    ok(cu.cuCtxEnablePeerAccess(contexts[1], 0))
    mixed = "INVALID_VALUE" if os.environ["STANDIN_POOL_COPY_FAULT"] == "1" else "CUDA_SUCCESS"
    assert error(cu.cuMemcpyAsync(pooled, plain, 8, on)) == mixed
    assert error(cu.cuMemcpyHtoDAsync(pooled, pinned(), 8, on)) == mixed
    ok(cu.cuMemcpyAsync(pooled, other, 8, on))
    ok(cu.cuCtxSetCurrent(contexts[1]))
    assert error(cu.cuMemcpyAsync(pooled, other, 8, on)) == "INVALID_VALUE"
    ok(cu.cuMemcpyPeerAsync(pooled, contexts[0], plain, contexts[0], 8, on))


@scenario(drop_copies="all")
@scenario(drop_copies="peer")
@scenario(drop_copies="h2d")
@scenario(drop_copies="d2h")
@scenario(drop_copies="d2d")
def copies_can_write_nothing():
    contexts = start()
    source = alloc()
    ok(cu.cuMemsetD8(source, 1, 8))
    routes = {"h2d": (alloc(), pinned()), "d2h": (pinned(), source), "d2d": (alloc(), source)}
    ctypes.memset(routes["h2d"][1], 1, 8)
    ok(cu.cuCtxPushCurrent(contexts[1]))
    routes["peer"] = (alloc(), source)
    ok(cu.cuCtxPopCurrent())
    for route, (target, origin) in routes.items():
        ok(cu.cuMemcpyAsync(target, origin, 8, 0))
        ok(cu.cuCtxSynchronize())
        dropped = os.environ["STANDIN_DROP_COPIES"] in (route, "all")
        assert (ctypes.string_at(target, 8) == bytes(8)) == dropped


@scenario(slow="cuMemAlloc:30000", fail="cuMemAlloc:2@3,cuMemFree:999")
def calls_can_be_slow_or_fail():
    start()
    assert seconds(lambda: cu.cuMemAlloc(8)) >= 0.03
    assert error(cu.cuMemFree(alloc())) == "UNKNOWN"
    assert error(cu.cuMemAlloc(8)) == "OUT_OF_MEMORY"


@scenario(fail="cuInit:803")
def init_can_fail():
    assert error(cu.cuInit(0)) == "SYSTEM_DRIVER_MISMATCH"
    assert error(cu.cuDeviceGetCount()) == "NOT_INITIALIZED"


@scenario(dies_of=signal.SIGALRM, hang="cuMemAlloc")
@scenario(dies_of=signal.SIGSEGV, crash="cuMemAlloc")
def calls_can_hang_or_crash():
    start()
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    alloc()


def run_scenarios():
    """Print each scenario's exit code and output, as JSON."""
    global cu
    from cuda.bindings import driver as cu

    ok(cu.cuDriverGetVersion())
    outcomes = {}
    for name, (function, config, _) in SCENARIOS.items():
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.dup2(writer, 2)
            os.environ.update({f"STANDIN_{k.upper()}": str(v) for k, v in config.items()})
            signal.alarm(20)
            try:
                function()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            output = pipe.read()
        outcomes[name] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), output
    print(json.dumps(outcomes))


def python(library, *arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STANDIN_")}
    environment |= {"LD_LIBRARY_PATH": str(library), **variables}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(python(standin.build(), __file__))


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, outcomes):
    code, output = outcomes[name]
    assert code == SCENARIOS[name][2], output


def test_each_folder_has_its_own_settings_and_the_environment_wins(tmp_path):
    script = (
        "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); n = ctypes.c_int(); cuda.cuInit(0);"
        "cuda.cuDeviceGetCount(ctypes.byref(n)); print(n.value)"
    )
    old = standin.install(tmp_path / "old", "570.1", devices=3, peers=False)
    new = standin.install(tmp_path / "new")
    assert (old / "libcuda.so.1").resolve().name == "libcuda.so.570.1"
    assert [python(folder, "-c", script) for folder in (old, new)] == ["3", "2"]
    assert python(old, "-c", script, STANDIN_DEVICES="5") == "5"


@pytest.mark.parametrize("config", [{"devcies": 1}, {"name": "NVIDIA H100"}])
def test_install_refuses_bad_settings(tmp_path, config):
    with pytest.raises(ValueError, match="stand-in"):
        standin.install(tmp_path, **config)


def test_nvml(tmp_path):
    script = """
import os, pathlib, pynvml as nvml
nvml.nvmlInit()
device = nvml.nvmlDeviceGetHandleByUUID("GPU-7374616e-642d-696e-0000-000000000001")
pids = lambda: [process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(device)]
print(nvml.nvmlSystemGetDriverVersion(), pids())
pathlib.Path(os.environ["STANDIN_BUSY_FILE"]).write_text("12\\n34\\n")
print(pids(), nvml.nvmlDeviceGetUtilizationRates(device).gpu)
os.environ["STANDIN_NVML_DENY"] = "1"
try:
    nvml.nvmlDeviceGetMemoryInfo(device)
except nvml.NVMLError_NoPermission:
    print("denied")
"""
    output = python(standin.build_nvml(), "-c", script, STANDIN_BUSY_FILE=str(tmp_path / "busy"))
    assert output.splitlines() == ["580.0.1 []", "[12, 34] 100", "denied"]


def test_a_function_that_nvml_lacks_gives_no_answer(tmp_path):
    name = "libnvidia-ml.so.1"
    library = (standin.build_nvml() / name).read_bytes()
    (tmp_path / name).write_bytes(library.replace(b"RunningProcesses_v3", b"RunningProcesses_v0"))
    script = (
        "from allocbench.host import nvml; uuid = '7374616e-642d-696e-0000-000000000000';"
        "print(nvml.computing_processes(uuid), nvml.persistent(uuid))"
    )
    assert python(tmp_path, "-c", script) == "None True"


if __name__ == "__main__":
    run_scenarios()
