"""Specs, and what each backend promises beyond the contract."""

import ctypes
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from allocbench.benchmarks import hot_load

import allocators
from allocators import OutOfMemory, Spec, SpecError, TooManyPeers, Unsupported, cuda, native
from allocators.sizes import GiB, KiB, MiB, format_size, parse_size
from allocbench.measure.suite import suites


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("0", 0), ("2GiB", 2 * GiB), ("512MB", 512_000_000), ("1.5 kib", 1536), ("7B", 7)],
)
def test_sizes(text, nbytes):
    assert parse_size(text) == nbytes


def test_sizes_are_shown_in_three_digits():
    assert [*map(format_size, (0, 1023, 1536, 2 * GiB))] == ["0 B", "1023 B", "1.5 KiB", "2 GiB"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("slab:size", "has no value"),
        ("slab:size=1,size=2", "given twice"),
        ("slab:size=0", "at least 1 byte"),
        ("slab:size=-1", "not a size"),
        ("slab:size=1.5", "whole number of bytes"),
        ("slab:size=2G", "not a size"),
        ("cuda-malloc:size=1", "there are none"),
        ("host-caching:upstream=pined", "did you mean 'pinned'"),
        ("zero-copy:write_combined=ture", "did you mean 'true'"),
        ("rmm-pool:initial=2GiB,max=1GiB", "over its max"),
        ("rmm-binning:min_exponent=23", "over its max"),
        ("torch:backend=cudaMallocAsync,expandable=true", "ignores the setting 'expandable'"),
        ("plugin", "plugin needs its path, as in plugin:path="),
        ("plugin:path=absent.so", "no file 'absent.so'"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(SpecError, match=message):
        Spec.parse(spec)


def test_no_profile_has_managed_memory():
    named = {spec for suite in suites().values() for spec in suite.quick + suite.standard}
    assert not any(spec.startswith("managed") for spec in named)
    in_hot_load = {spec.partition(":")[0] for spec in suites()["hot_load"].standard}
    assert in_hot_load == set(allocators.names()) - set(hot_load.ONLY_WHEN_NAMED)


def reuse_by_stream():
    device = cuda.Device(0)
    first, second = device.create_stream(), device.create_stream()
    cache = allocators.create("host-caching")
    block = cache.allocate(1000, first)
    device.call("cuMemsetD8Async", block, 1, 1000, first)  # the stand-in leaves this pending
    cache.free(block, 1000, first)
    same_stream = cache.allocate(1024, first)
    cache.free(same_stream, 1024, first)
    too_early = cache.allocate(1000, second)
    device.call("cuStreamSynchronize", first)
    return same_stream == block, too_early == block, cache.allocate(1000, second) == block


def test_host_caching_moves_a_block_to_another_stream_only_when_it_is_done(on_standin):
    assert on_standin(reuse_by_stream) == (True, False, True)


def held_by(spec, sizes):
    device = cuda.Device(0)
    before, allocator = device.free_bytes(), allocators.create(spec)
    for size in sizes:
        allocator.free(allocator.allocate(size), size)
    device.synchronize()
    return (before - device.free_bytes()) // MiB


@pytest.mark.parametrize(
    ("spec", "sizes", "held"),
    [
        ("host-caching", [64 * MiB + 1], 72),
        ("host-caching", [40 * MiB, 48 * MiB, 64 * MiB], 64),  # flushes, and tries again
        ("host-caching:limit=10MiB", [8 * MiB, 4 * MiB], 8),
        ("async-pool", [MiB], 0),
        ("async-pool:release=max,prime=64MiB", [], 64),
        ("slab:size=64MiB", [MiB], 0),
        ("vmm:chunk=4MiB", [5 * MiB, 7 * MiB], 8),
    ],
)
def test_what_stays_held_on_a_device_of_100_mib(on_standin, spec, sizes, held):
    assert on_standin(held_by, spec, sizes, memory=100 * MiB) == held


def pool_access(spec):
    location = cuda.bindings().CUmemLocation()
    cuda.Device(1).locate(location)
    return int(cuda.call("cuMemPoolGetAccess", allocators.create(spec).pool, location))


@pytest.mark.parametrize(("spec", "access"), [("async-pool", 3), ("async-pool:peers=false", 0)])
def test_the_pool_is_opened_to_peers(on_standin, spec, access):
    assert on_standin(pool_access, spec) == access


def gives_a_block(spec, among):
    with suppress(TooManyPeers):
        allocator = Spec.parse(spec).create(cuda.Device(0, among))
        with suppress(TooManyPeers):
            allocator.allocate(KiB)
        return allocator.allocate(KiB) != 0  # not from a chunk that couldn't be opened
    return False


@pytest.mark.parametrize("name", ["async-pool", "vmm"])
@pytest.mark.parametrize(
    ("settings", "among", "works"),
    [("", None, False), ("", (0, 2, 2), True), (":peers=false", None, True)],
)
def test_memory_is_opened_only_to_the_peers_in_use(on_standin, name, settings, among, works):
    assert on_standin(gives_a_block, name + settings, among, devices=3, most_peers=1) == works


def uuids():
    return {cuda.Device(index).uuid for index in range(cuda.device_count())}


def test_mig_instances_have_their_own_uuids(on_standin):
    assert len(on_standin(uuids, mig=True)) == 2


def oversubscribe():
    first, second = allocators.create("managed"), allocators.create("managed")
    block = first.allocate(40 * MiB)
    with pytest.raises(OutOfMemory, match=r"hold 60 MiB .* is 50 MiB"):
        second.allocate(20 * MiB)
    first.free(block, 40 * MiB)
    return second.allocate(20 * MiB) != 0


def test_managed_memory_refuses_to_pass_half_of_the_device(on_standin):
    assert on_standin(oversubscribe, memory=100 * MiB)


def test_unsupported_is_not_out_of_memory(on_standin):
    with pytest.raises(Unsupported, match="NOT_SUPPORTED"):
        on_standin(held_by, "async-pool", [], no_pools=True)
    with pytest.raises(OutOfMemory):
        on_standin(held_by, "pinned", [2 * MiB], pin_limit=MiB)


def test_another_librarys_struct_can_be_called():
    owner = native.Malloc()
    foreign = native.Foreign(owner.address)
    ctypes.memset(pointer := foreign.allocate(KiB, 0), 7, KiB)
    assert ctypes.string_at(pointer, 2) == b"\7\7"
    foreign.free(pointer, KiB, 0)


def test_a_package_adds_a_backend(cli):
    (cli.folder / "mine.py").write_text(
        "from allocators.backends.pageable import Pageable\nclass Mine(Pageable): pass\n"
    )
    (info := cli.folder / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[allocators.backends]\nmine = mine:Mine\nbad = absent:Bad\n"
    )
    options = ["-shot_load", "--workload", cli.model([100]), "-amine", "-abad"]
    results = cli.measure(*cli.driver(), *options, PYTHONPATH=str(cli.folder))
    assert [result["status"] for result in results] == ["ok", "skipped"]


def test_the_library_needs_nothing_of_the_harness():
    program = (
        "import sys; before = set(sys.modules);"
        "import allocators as a; [a.Spec.parse(n) for n in a.names() if n != 'plugin'];"
        "new = {m.split('.')[0] for m in sys.modules.keys() - before};"
        "print(new & {'allocbench', 'numpy', 'cuda', 'rmm'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def run_example(cli, any_driver):
    example = Path(__file__).parents[2] / "examples" / "allocators_alone.py"
    environment = cli.env | ({"LD_LIBRARY_PATH": any_driver[1]} if any_driver else {})
    return subprocess.run(
        [sys.executable, example], env=environment, capture_output=True, text=True
    )


def test_the_example_service_answers(cli, any_driver):
    done = run_example(cli, any_driver)
    assert (done.stdout, done.stderr) == ("first\nsecond\n", "")


def test_the_example_service_falls_back_without_pools(cli):
    done = run_example(cli, cli.driver(no_pools=True))
    assert done.stdout == "first\nsecond\n"
    assert "using host-caching" in done.stderr
