"""What a program may rely on, under each allocator that `exec` serves it with."""

import os
import subprocess

import native_builds
import pytest
import standin

from allocbench.launch import front_library
from allocbench.launch.deployment import deployment
from allocbench.traces.driver_log import DriverLog

pytestmark = pytest.mark.slow

SPECS = [
    "best-fit",
    "best-fit:backing=cuda-malloc",
    "async-pool:release=max",
    "host-caching",
    "plugin",
    "best-fit:free=deferred",
    "async-pool:free=deferred",
    "host-caching:free=deferred",
]
ALWAYS = [
    *("next_owner", "address_range", "pitched", "capture", "free_on_stream", "cached_is_free"),
    *("wrong_pointers", "threads"),
]


@pytest.fixture
def run(tmp_path, any_driver, program, plugin):
    """Runs scenarios under an allocator, and checks that it served them."""

    def call(spec, *scenarios):
        variables = deployment(spec.replace("plugin", plugin)).variables
        driver = {"LD_LIBRARY_PATH": any_driver[1]} if any_driver else {}
        (logs := tmp_path / f"logs-{len([*tmp_path.iterdir()])}").mkdir()
        environment = front_library.watched(front_library.joined(variables, driver), logs)
        done = subprocess.run(
            [program, *scenarios], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert any(log.served for log in DriverLog.all_in(logs)) == bool(variables)
        return done

    return call


@pytest.mark.parametrize("spec", ["cuda-malloc", *SPECS])
def test_the_program_behaves_as_on_the_drivers_own_allocator(run, spec):
    done = run(spec, *ALWAYS, "free_waits")
    assert done.stderr == ""
    assert done.stdout == f"pitch 1024\n{'returned at once' if 'deferred' in spec else 'waited'}\n"


@pytest.mark.parametrize("spec", ["cuda-malloc", *SPECS[:6]])
def test_memory_comes_back_when_it_runs_out_and_after_a_reset(run, spec):
    messages = run(spec, "out_of_memory", "reset").stderr
    assert "is not on for device 0" in messages if spec == "plugin" else messages == ""


@pytest.mark.parametrize("spec", ["cuda-malloc", *SPECS[:5]])
def test_ipc_gives_the_right_bytes_or_names_the_remedy(run, spec):
    done = run(spec, "ipc")
    if spec in ("cuda-malloc", "host-caching", "plugin"):
        assert (done.stdout, done.stderr) == ("shared\n", "")
    else:
        assert done.stdout == "refused\n"
        assert f"cudaIpcGetMemHandle can't share a block of {spec}; use `-a host-c" in done.stderr


@pytest.mark.parametrize("spec", [spec for spec in SPECS if spec != "plugin"])
def test_a_peer_reaches_the_blocks_and_is_waited_for(cli, program, spec):
    done = cli("exec", "-a", spec, *cli.driver(), "--", program, "peer")
    assert ("frees wait although free=deferred" in done.stderr) == ("deferred" in spec)


@pytest.mark.parametrize("spec", ["best-fit", "host-caching:free=deferred"])
@pytest.mark.parametrize("scenario", ["forbidden_free", "freed_in_capture", "room_for_others"])
def test_a_capture_neither_loses_a_block_nor_hides_free_memory(cli, program, spec, scenario):
    cli("exec", "-a", spec, *cli.driver(), "--", program, scenario)


def test_a_context_may_end_while_a_thread_allocates(cli, program):
    driver = cli.driver(slow="cuMemCreate:20000")
    cli("exec", "-a", "best-fit", *driver, "--", program, "ends_beside_a_thread")


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_library_is_clean(tmp_path, sanitizer, plugin):
    library, program = native_builds.front_library(sanitizer), native_builds.program(sanitizer)
    for spec in SPECS:
        allocator = deployment(spec.replace("plugin", plugin)).variables["ALLOCBENCH_ALLOCATOR"]
        variables = {
            "LD_PRELOAD": library,
            "LD_LIBRARY_PATH": standin.build(),
            "ALLOCBENCH_ALLOCATOR": allocator,
            "ALLOCBENCH_FOLDER": tmp_path,
            "ALLOCBENCH_RECORD": 1,
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        settings = (f"{name}={value}" for name, value in variables.items())
        scenarios = [*ALWAYS[1:], "every_kind", "out_of_memory", "reset"]
        command = native_builds.without_random_addresses("env", *settings, program, *scenarios)
        done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True)
        assert (done.returncode, "Sanitizer" in done.stderr) == (0, False), (
            done.stdout + done.stderr
        )
    assert sum(bool(log.served) for log in DriverLog.all_in(tmp_path)) == len(SPECS)
