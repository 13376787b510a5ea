import numpy as np
import pytest
from real_nights import path_of
from remote import standin_site

from allocators import Allocator, Spec
from allocators.backends.pageable import Pageable
from allocators.sizes import KiB, MiB
from allocbench.measure.suite import Setup
from allocbench.measure.timing import Figures
from allocbench.measure.verify import WrongData
from allocbench.measure.worker import WorkerConfig, open_bench
from allocbench.store.history import History
from allocbench.traces import Trace, generators
from allocbench.workloads.playback import Playback

TINY = "churn:allocations=24,largest_bytes=16KiB"
SIZES = generators.uniform_sizes(1, 4000, 1, KiB)


def assert_sound(trace):
    """Blocks are numbered as they are allocated, and each is freed once, afterwards."""
    blocks, frees = trace.events["block"], trace.events["frees"]
    assert blocks[~frees].tolist() == sorted(blocks[frees]) == list(range(len(trace.sizes)))
    assert not frees[np.unique(blocks, return_index=True)[1]].any()


def test_random_allocations_allocate_73_times_in_100():
    trace = generators.random_allocations(1, SIZES, live_bytes=1 << 40)
    assert_sound(trace)
    assert 1 - trace.events["frees"][:5000].mean() == pytest.approx(0.73, abs=0.02)
    assert trace.digest == generators.random_allocations(1, SIZES, 1 << 40).digest


def test_random_allocations_stay_under_the_cap():
    assert 19 * KiB < generators.random_allocations(1, SIZES, 20 * KiB).peak_bytes < 20 * KiB
    assert generators.random_allocations(1, SIZES, 1).peak_bytes == SIZES.max()


def test_half_of_the_frees_cross_streams():
    trace = generators.across_streams(1, generators.random_allocations(1, SIZES, MiB), 4)
    made, freed = trace.events[~trace.events["frees"]], trace.events[trace.events["frees"]]
    crossing = made["stream"][freed["block"]] != freed["stream"]
    assert crossing.mean() == pytest.approx(0.5, abs=0.03)


def test_threads_keep_their_own_calls():
    parts = [generators.random_allocations(n, SIZES[n : 20 * n], MiB) for n in (1, 2, 3)]
    trace = generators.on_threads(parts)
    assert_sound(trace)
    for thread, part in enumerate(parts):
        own = trace.events[trace.events["thread"] == thread]
        assert trace.sizes[own["block"]].tolist() == part.sizes[part.events["block"]].tolist()


def test_bursts_leave_nothing_live():
    trace = generators.bursts(SIZES[:10], 4)
    assert_sound(trace)
    assert np.flatnonzero(trace.live_bytes(0) == 0).tolist() == [7, 15, 19]


def test_every_free_order_passes(cli, any_driver, caches):
    specs = ["cuda-malloc", "async-pool", "host-caching", caches["sound"]]
    results = cli.measure("-s", TINY, *(f"-a{spec}" for spec in specs), *any_driver)
    assert [row["status"] for row in results] == ["ok"] * 6 * len(specs), results
    rows = History(cli.results).find(None).load().rows
    for row in (row for row in rows if row.allocator == "async-pool"):
        figures = {name: values[0].value for name, values in row.values().items()}
        _, requested, held = row.curves["bytes"]
        assert figures["peak_bytes"] == pytest.approx(max(held), rel=1e-3)
        assert figures["peak_over_requested"] == pytest.approx(max(held) / max(requested), rel=2e-3)
        assert (row.notes["call_path"], row.notes["calls"]) == ("native", 1)


def test_faulty_backends_end_as_wrong_data(cli, any_driver, caches):
    specs = ["-a", caches["overlapping"], "-a", caches["hasty"]]
    suites = ["-s", f"{TINY},pattern=rmm", "-s", f"{TINY},pattern=streams"]
    results = cli.measure(*suites, *specs, *any_driver, expect=1)
    assert [row["status"] for row in results] == ["wrong-data", "ok", "wrong-data", "wrong-data"]
    assert "busy stream" in results[3]["reason"]
    assert results[3]["metrics"] == {}


def test_what_a_backend_cannot_do_is_skipped(cli):
    results = cli.measure("-s", f"{TINY},pattern=threads", "-avmm", "-aslab", *cli.driver())
    assert [row["status"] for row in results] == ["skipped"] * 2
    assert "GIL" in results[0]["reason"]


@pytest.mark.no_driver
def test_host_memory_needs_no_gpu(cli):
    results = cli.measure("-s", TINY, "-a", "host-caching:upstream=pageable")
    statuses = {row["params"]["pattern"]: row["status"] for row in results}
    assert statuses.pop("streams") == "skipped"
    assert set(statuses.values()) == {"ok"}


def recorded():
    """Two devices of two streams each, frees by another thread, and blocks that stay live."""
    sizes = np.full(40, 4 * KiB + 3)
    trace = generators.across_streams(1, generators.random_allocations(1, sizes, 32 * KiB), 2)
    devices, events = np.arange(40, dtype=np.uint16) % 2, trace.events[:-3].copy()
    events["stream"] += 2 * devices[events["block"]]
    events["thread"] = events["frees"]
    return Trace("test", sizes, devices, events)


def play_recorded(spec):
    bench, _ = open_bench(Setup(spec, devices=(0, 1)), standin_site(0, 1))
    with bench.scope():
        playback, figures = Playback(bench, recorded()), Figures()
        playback.start(figures)
        playback.verify()
        playback.run()
        return playback.threads, len(playback.call_seconds())


@pytest.mark.parametrize(
    "spec", ["async-pool", "host-caching", "vmm", "slab", "zero-copy", "pinned"]
)
def test_a_recorded_trace_plays(on_standin, spec):
    assert on_standin(play_recorded, spec) == (1, 77)


def test_overlap_is_found_by_the_data_alone():
    memory = np.zeros(64, np.uint8)

    class OneAddress(Allocator):
        traits = Pageable.traits

        def _allocate(self, nbytes, stream):
            return memory.ctypes.data

        def _free(self, pointer, nbytes, stream):
            pass

    bench, _ = open_bench(Setup("pageable", devices=()), WorkerConfig({}, {}))
    bench.spec = Spec("one-address", OneAddress, {})
    playback = Playback(bench, generators.bursts(np.full(2, memory.nbytes), 2))
    playback.start(Figures())
    with pytest.raises(WrongData, match="words are wrong"):
        playback.verify()


def host_peak_of_long_trace():
    bench, _ = open_bench(Setup("pageable", devices=()), WorkerConfig({}, {}))
    figures = Figures()
    Playback(bench, generators.bursts(np.full(40_000, 64), 100)).start(figures)
    return figures["host_bytes"].value


def test_a_long_program_is_not_counted_as_the_allocators_memory(on_standin):
    assert on_standin(host_peak_of_long_trace) <= MiB


def test_managed_memory_is_touched_before_it_is_weighed(cli):
    (row,) = cli.measure(*cli.driver(), "-schurn:pattern=rmm,allocations=40", "-amanaged")
    assert row["metrics"]["peak_over_requested"]["value"] >= 1


def test_the_two_columns_of_a_real_run_point_as_their_ratio_does(here):
    """Their raw medians, 2.2 and 1.8 µs, were taken at different speeds of the CPU."""
    rows = here.json("show", path_of("d55433ab"), "-schurn")["results"]
    wanted = ("async-pool:release=max", {"pattern": "rmm"})
    (metrics,) = (row["metrics"] for row in rows if (row["allocator"], row["params"]) == wanted)
    plain, after = (
        metrics[name]["shown"]["value"] for name in ("per_call", "per_call_after_kernel")
    )
    assert after / plain == pytest.approx(1.2, abs=0.1)
