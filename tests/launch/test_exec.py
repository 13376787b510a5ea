"""The command `exec`. test_reliance.py has what the program may rely on under it."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import standin
from commands import wait_for

from allocbench.launch.deployment import deployment

FAKES = Path(__file__).parents[1] / "fakes"
UNUSED = "best-fit was not used: the program made no call that we serve"
LINKED = """
int cuInit(int), cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*);
int cuMemAlloc_v2(void**, unsigned long);
int main(void) {
  void* it;
  cuInit(0), cuDevicePrimaryCtxRetain(&it, 0), cuCtxSetCurrent(it);
  return cuMemAlloc_v2(&it, 9) != 0;
}
"""


@pytest.fixture
def no_malloc(cli):
    """A driver whose cuMemAlloc fails, so that only a program that we serve can run on it."""
    return ["-a", "best-fit", *cli.driver(fail="cuMemAlloc_v2:2")]


def compiled(folder, source, *options):
    command = ["cc", "-xc", "-", "-xnone", *options, "-o", folder / "built"]
    if subprocess.run(command, input=source, text=True).returncode:
        pytest.skip("there is no static C library")
    return folder / "built"


@pytest.mark.parametrize(
    "launcher",
    [
        [],
        ["env", "-i"],
        ["env", "CUDA_VERSION_WANTED=11080"],
        ["env", "DRIVER=driver/libcuda.so.580.0.1"],
        ["env", "LD_PRELOAD=libm.so.6", "sh", "-c", '"$@" && true', "sh"],
        [
            sys.executable,
            "-c",
            "import subprocess, sys; subprocess.check_call(sys.argv[1:], env={})",
        ],
        [
            sys.executable,
            "-c",
            "import os, sys; os.posix_spawn(sys.argv[1], sys.argv[1:], {}); os.wait()",
        ],
    ],
    ids=range(7),
)
def test_it_serves_a_program_however_that_starts(cli, no_malloc, program, launcher):
    done = cli("exec", *no_malloc, "--", *launcher, program, "one", "second_device", "one")
    assert (done.stdout, done.stderr) == ("", "")


def test_it_serves_a_program_that_links_the_driver(cli, no_malloc):
    built = compiled(cli.folder, LINKED, standin.build() / "libcuda.so.1")
    assert cli("exec", *no_malloc, "--", built).stderr == ""
    cli("exec", "-a", "cuda-malloc", *no_malloc[2:], "--", built, expect=1)


def test_look_ups_still_depend_on_the_caller(cli, program):
    done = cli("exec", "-a", "best-fit", *cli.driver(), "--", program, "look_ups", "one")
    assert done.stdout == "liballocbench.so\n"  # the next after the program, and not after us


def test_it_carves_the_drivers_blocks_where_mapping_is_missing(cli, program):
    done = cli("exec", "-a", "best-fit", *cli.driver(no_vmm=True), "--", program, "threads")
    assert done.stderr == ""


def test_the_printed_variables_do_the_same(cli, no_malloc, program):
    lines = shlex.split(cli("exec", "--print-env", *no_malloc).stdout)

    def run(*more):
        done = subprocess.run(["env", "-i", *lines, *more], capture_output=True, text=True)
        return done.returncode, done.stderr.partition("): ")[2]

    assert run(program, "one") == (0, "")
    assert run("/bin/true") == (0, "")
    assert run(program) == (0, "best-fit was not used: the process made no call that it serves\n")
    code, message = run("ALLOCBENCH_ALLOCATOR=best-fit:chunk=lots", program, "one")
    assert (code, "chunk must be a whole number" in message) == (2, True)


def test_input_output_and_status_are_the_programs(cli):
    line = [sys.executable, "-m", "allocbench", "exec", "-a", "best-fit", "sh", "-c"]
    script = 'cat; echo "$0" >&2; exit 7'
    done = subprocess.run([*line, script, "--help"], input=b"\xff\0", capture_output=True)
    assert (done.returncode, done.stdout) == (7, b"\xff\0")
    assert done.stderr.decode().startswith(f"--help\nallocbench: {UNUSED}")
    assert subprocess.run([*line, "kill -9 $$"], capture_output=True).returncode == -9


@pytest.mark.parametrize("name", ["TERM", "QUIT", "USR1", "ABRT", "XCPU"])
def test_a_signal_reaches_the_program(cli, name):
    script = f"trap 'exit 9' {name}; echo; while :; do sleep 0.02; done"
    process = cli.start("exec", "-a", "best-fit", "--", "sh", "-c", script)
    process.stdout.readline()
    process.send_signal(signal.Signals[f"SIG{name}"])
    process.communicate(timeout=30)
    assert process.returncode == 9


def test_the_program_inherits_nothing_of_our_interpreters(cli):
    show = "echo $LC_CTYPE; grep SigIgn /proc/self/status"
    ours = shlex.join([sys.executable, "-m", "allocbench", "exec", "-a", "best-fit", "--"])
    script = f"trap '' TERM; sh -c '{show}'; {ours} sh -c '{show}'"
    done = subprocess.run(["sh", "-c", script], env={}, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert lines[2:] == lines[:2]
    assert lines[0] == ""
    assert int(lines[1].split()[1], 16) >> (signal.SIGTERM - 1) & 1


def test_killing_it_kills_the_program(cli):
    with cli.start("exec", "-a", "best-fit", "--", "sh", "-c", "echo $$; exec sleep 60") as process:
        state = Path(f"/proc/{int(process.stdout.readline())}/stat")
        process.kill()
    wait_for(lambda: not state.exists() or ") Z" in state.read_text())


def test_an_allocator_that_is_not_on_is_never_taken_for_one_that_is(cli, program):
    driver = cli.driver(no_pools=True)
    messages = cli("exec", "-a", "best-fit", *driver, "--", program, "only_pinned").stderr
    assert UNUSED in messages
    assert "only pinned memory" in messages
    messages = cli("exec", "-a", "async-pool", *driver, "--", program, "one").stderr
    assert "cuMemPoolCreate gave CUDA error 801" in messages
    assert "async-pool was not used: it could not start" in messages


def test_an_allocator_that_served_few_of_the_calls_says_so(cli, program):
    scenarios = ["one", "one_on_a_stream", "one_on_a_stream"]
    done = cli("exec", "-a", "best-fit", *cli.driver(), "--", program, *scenarios)
    assert "best-fit served only 1 of the program's 3 allocations" in done.stderr


def test_an_allocator_in_the_environment_gives_way_to_the_one_asked_for(cli, program):
    options = ["exec", "-a", "cuda-malloc", *cli.driver(), "--", program, "ipc"]
    assert cli(*options, ALLOCBENCH_ALLOCATOR="best-fit").stdout == "shared\n"


@pytest.mark.parametrize(
    ("launcher", "is_changed"),
    [([], False), (["PYTORCH_CUDA_ALLOC_CONF=mine"], True), (["-i"], True)],
)
def test_a_frameworks_option_that_the_program_changes_is_reported(
    cli, program, launcher, is_changed
):
    torch = compiled(cli.folder, "", "-shared").rename(cli.folder / "libc10_cuda.so")
    command = ["env", *launcher, f"LD_PRELOAD={torch}", program, "one"]
    messages = cli("exec", "-a", "torch:roundup=4", *cli.driver(), "--", *command).stderr
    assert "PYTORCH_CUDA_ALLOC_CONF, so torch:roundup=4 may not" in messages or not is_changed
    assert bool(messages) == is_changed


def test_a_changed_variable_that_is_not_the_allocators_is_no_matter(tmp_path):
    (tmp_path / "1-1.driver").touch()
    (tmp_path / "1-1.changed").write_text("CUDA_VISIBLE_DEVICES\n")
    assert deployment("best-fit").caveat(tmp_path) is None


def test_deferred_frees_wait_on_a_driver_that_is_too_old(cli, program):
    options = ["-a", "best-fit:free=deferred", *cli.driver(cuda_version=12040)]
    done = cli("exec", *options, "--", program, "free_waits")
    assert (done.stdout, "needs a driver for CUDA 12.5" in done.stderr) == ("waited\n", True)


def test_a_frameworks_own_option_is_set(cli):
    options = ["exec", "-a", "torch:expandable=true"]
    done = cli(*options, "--", "printenv", "PYTORCH_CUDA_ALLOC_CONF")
    assert done.stdout == "expandable_segments:True\n"
    assert "was not used: no process with PyTorch took any GPU memory" in done.stderr
    assert "LD_PRELOAD" not in cli(*options, "--print-env").stdout


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import cupy; assert cupy.cuda.get_allocator() is cupy._malloc", "took any GPU memory"),
        ("import cupy; cupy.cuda.set_allocator(print)", "the program replaced it"),
        ("pass", "no Python process imported CuPy"),
    ],
)
def test_a_frameworks_snippet_runs_after_its_import(cli, code, message):
    (site := cli.folder / "site").mkdir()
    source = (FAKES / "cupy/__init__.py").read_text()
    (site / "cupy.py").write_text(f"{source}\ncuda.current = _malloc_managed\n")
    command = ["env", f"PYTHONPATH={site}", sys.executable, "-c", code]
    assert message in cli("exec", "-a", "cuda-malloc", "--framework", "cupy", "--", *command).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-a", "best-fit", "--", "./absent"], "can't run ./absent: No such file"),
        (["-a", "best-fit"], "name the program"),
        (["-a", "slab", "true"], "slab can't serve a program's cudaMalloc; use best-fit"),
        (["-a", "best-fat", "true"], "did you mean 'best-fit'"),
        (["-a", "best-fit:free=later", "true"], "only be given as free=deferred"),
        (["-a", "host-caching:upstream=pinned", "true"], "can't be given host-caching's upstream"),
        (["-a", "torch:free=deferred", "true"], "not for PyTorch's options"),
        (["-a", "best-fit", "--framework", "torch", "true"], "PyTorch can't use best-fit"),
        (["-a", "best-fit", "--driver", "nowhere", "true"], "nowhere is not a folder"),
        (["-a", f"plugin:path={__file__}", "true"], "the plugin can't be loaded"),
    ],
)
def test_bad_input_is_refused(cli, options, message):
    assert message in cli.refusal("exec", *options)


def test_a_plugin_is_checked_before_the_program_starts(cli, plugin, program):
    assert "undefined symbol: nope" in cli.refusal("exec", "-a", f"{plugin},free=nope", "echo")
    done = cli("exec", "-a", f"{plugin},alloc=throwing", *cli.driver(), program, "one", expect=1)
    assert "the plugin failed: the pool is cursed" in done.stderr


def test_a_program_that_cannot_be_reached_does_not_start(cli):
    source = '#include <stdio.h>\nint main(void) { puts("libcuda.so.1"); }'
    built = compiled(cli.folder, source, "-static")
    for command in (["exec", "-a", "best-fit"], ["record", "-o", "out.trace"]):
        assert "is linked statically" in cli.refusal(*command, "--", built)
    if os.getuid() == 0:
        os.chown(built := compiled(cli.folder, source), 1, 0), built.chmod(0o4755)
        assert "runs as another user" in cli.refusal("exec", "-a", "best-fit", "--", built)
