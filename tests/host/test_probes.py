import pytest
import standin

from allocbench.host.machine import Host
from allocbench.host.probes import KERNELS, PROBES, run_probes
from allocbench.runner.diagnosis import diagnose

USUAL_NO = {"free-without-waiting.cuda-malloc", "copy-into-kernel-heap"}
USUAL_NO_WITH_PEERS = USUAL_NO | {"default-pool.starts-open-to-peers"}


def probe(drivers, devices=None, seconds=30):
    with Host.open(drivers, devices) as host:
        return run_probes(host.drivers[0].forks, host.devices, host.worker_config(KERNELS), seconds)


@pytest.fixture
def probe_standin(tmp_path):
    def run(seconds=30, **config):
        return probe([str(standin.install(tmp_path, **config))], seconds=seconds)

    return run


def having(result, probes):
    return {name for name, answer in probes.items() if answer.result == result}


def pool_copies(state, *kinds):
    return {f"pool-copy.peers-{state}.{kind}" for kind in kinds}


def test_one_healthy_gpu(any_driver):
    probes = probe(any_driver[1:], [0, 0])
    assert list(probes) == list(PROBES)
    assert having("no", probes) == USUAL_NO, probes
    assert having("yes", probes) == {
        *("pools", "vmm", "host-registration", "free-without-waiting.pool"),
        *pool_copies("off", "same-device", "h2d", "d2h", "peer-api", "staged"),
    }
    assert {probes[name].detail for name in having("n/a", probes)} == {"needs two GPUs"}
    first, second = diagnose(probes)
    assert "cudaFree waits" in first
    assert "a kernel must fill it" in second


def test_healthy_peers(probe_standin):
    probes = probe_standin(devices=3)
    assert having("no", probes) == USUAL_NO_WITH_PEERS
    assert not having("n/a", probes)
    assert probes["default-pool.starts-open-to-peers"].detail.count(">") == 6
    assert "11.2" not in " ".join(diagnose(probes))


def test_a_first_gpu_with_no_peer_among_others_that_have_one(tmp_path):
    probes = probe([str(standin.install(tmp_path, devices=3, peer_group=2))], [2, 0, 1])
    closed = pool_copies("off", "across-devices", "other-context")
    assert having("no", probes) == USUAL_NO_WITH_PEERS | closed
    assert having("n/a", probes) == {name for name in PROBES if ".peers-on." in name}
    assert "work with peer access off: " in " ".join(diagnose(probes))


def test_the_pool_copy_fault_is_named_with_the_routes_that_work(probe_standin):
    probes = probe_standin(pool_copy_fault=1)
    broken = pool_copies("on", "same-device", "across-devices", "h2d", "d2h", "other-context")
    assert having("no", probes) == USUAL_NO_WITH_PEERS | broken
    fault, routes, *_ = diagnose(probes)
    assert "CUDA 11.2" in fault
    assert "cudaMemcpyPeerAsync, staging buffers" in routes
    assert "H2D" not in routes


def test_the_workaround_is_advised_where_it_is_enough(probe_standin):
    fault, advice, *_ = diagnose(probe_standin(pool_copy_fault="context"))
    assert "CUDA 11.2" in fault
    assert "context current" in advice


def test_the_limit_on_peers_is_no_fault(probe_standin):
    probes = probe_standin(devices=3, most_peers=1)
    assert having("no", probes) == USUAL_NO_WITH_PEERS
    assert "peer-copy" in having("n/a", probes)
    assert all("too many peers" in probes[name].detail for name in having("n/a", probes))


def test_missing_features(probe_standin):
    probes = probe_standin(no_pools=True, no_vmm=True, no_host_register=True, peers=False)
    assert having("no", probes) == USUAL_NO | {"pools", "vmm", "host-registration"}
    assert having("yes", probes) == {"peer-copy"}
    assert "Memory pools don't work" in diagnose(probes)[0]


def test_a_copy_that_writes_nothing_is_not_taken_for_the_pool_fault(probe_standin):
    probes = probe_standin(drop_copies="peer")
    crossing = ("across-devices", "peer-api", "staged")
    broken = {"peer-copy"} | pool_copies("on", *crossing) | pool_copies("off", *crossing)
    assert having("no", probes) == USUAL_NO_WITH_PEERS | broken
    text = " ".join(diagnose(probes))
    assert "the bytes are wrong" in text
    assert "11.2" not in text


def test_a_crash_or_a_hang_costs_its_own_probe(probe_standin):
    probes = probe_standin(seconds=3, devices=1, crash="cuMemCreate", hang="cuMemHostRegister")
    assert having("no", probes) == USUAL_NO | {"vmm", "host-registration"}
    assert "died of" in probes["vmm"].detail
    assert probes["host-registration"].detail == "no answer in 3 s"


def test_a_broken_context_is_not_used_again(probe_standin):
    probes = probe_standin(devices=1, fail="cuCtxSynchronize:700@3,cuMemAllocFromPoolAsync:700@4")
    assert having("no", probes) == USUAL_NO


def test_a_driver_that_gives_no_context_answers_nothing(probe_standin):
    assert having("n/a", probe_standin(fail="cuDevicePrimaryCtxRetain:46")) == set(PROBES)
