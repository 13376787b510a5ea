"""Which driver a run gets, and what it does about a GPU that others use."""

import subprocess
import sys
from pathlib import Path

import pytest
from commands import hot_load, samples_on_disk, wait_for

from allocators import cuda
from allocators.sizes import GiB
from allocbench.store.history import History


@pytest.mark.parametrize(
    ("config", "extra"),
    [({}, "cu13"), ({"cuda_version": 12080}, "cu12"), ({"architecture": 70}, "cu12")],
)
def test_the_extra_is_chosen_from_the_driver_and_the_gpu(cli, config, extra):
    script = Path(__file__).parents[2] / "scripts" / "choose_extra.py"
    environment = {"LD_LIBRARY_PATH": cli.driver(**config)[1]}
    assert (
        subprocess.check_output([sys.executable, script], env=environment, text=True)
        == extra + "\n"
    )
    if extra == "cu12" and cuda.bindings().CUDA_VERSION >= 13000:
        assert "with its cu12 extra" in cli.refusal("run", *cli.driver(**config))


def test_an_unusable_driver_is_refused_and_never_replaced_by_another(cli):
    assert "is not a folder" in cli.refusal("run", "--driver", "absent")
    assert "holds no libcuda.so.1" in cli.refusal("run", "--driver", cli.folder)
    (cli.folder / "libcuda.so.1").write_text("not a library")
    usable = cli.driver("usable")[1]
    assert "no usable libcuda.so.1" in cli.refusal(
        "run", "--driver", cli.folder, LD_LIBRARY_PATH=usable
    )
    assert "SYSTEM_DRIVER_MISMATCH" in cli.refusal("run", *cli.driver(fail="cuInit:803"))
    assert "SIGSEGV" in cli.refusal("run", *cli.driver(crash="cuInit"))
    assert "needs 12 or later" in cli.refusal("run", *cli.driver(cuda_version=11020))
    assert "NO_DEVICE" in cli.refusal("run", LD_LIBRARY_PATH=cli.driver(devices=0)[1])


def test_a_gpu_host_without_the_extra_is_told_which_to_install(cli):
    (cli.folder / "sitecustomize.py").write_text("import sys; sys.modules['cuda'] = None")
    line = cli.refusal("run", *cli.driver(cuda_version=12080), PYTHONPATH=str(cli.folder))
    assert "install allocbench with its cu12 extra" in line


def test_a_run_is_labelled_with_the_library_that_was_loaded(cli):
    folder = Path(cli.driver(version="111.1")[1])
    with (folder / "libcuda.so.1").open("ab") as library:
        library.write(b"/etc/nvidia/nvidia-application-profiles-590.48.01-rc")
    done = cli("run", "--driver", folder, "--rounds", 1, *hot_load(cli, "slab"))
    assert "Only the user-mode driver is 590.48.01; the kernel driver is 580.0.1." in done.stdout


def test_a_busy_gpu_is_refused_or_marks_the_run(cli):
    (busy := cli.folder / "busy").write_text("4242\n")
    options = [*cli.driver(), "--rounds", 1, *hot_load(cli, "slab")]
    assert "computing on GPU 0 (pid 4242)" in cli.refusal(
        "run", *options, STANDIN_BUSY_FILE=str(busy)
    )
    assert "Disturbed: " in cli("run", *options, "--allow-busy", STANDIN_BUSY_FILE=str(busy)).stdout
    assert (
        "Disturbed"
        not in cli("run", *options, STANDIN_BUSY_FILE=str(busy), STANDIN_NVML_DENY="1").stdout
    )


@pytest.mark.parametrize("seen_by", ["nvml", "memory"])
def test_a_process_that_arrives_later_marks_the_run(cli, seen_by):
    busy, driver = cli.folder / "busy", cli.driver(devices=1, slow="cuMemPoolDestroy:100000")
    run = cli.start(
        "run", *driver, "--rounds", 8, *hot_load(cli, "async-pool"), STANDIN_BUSY_FILE=str(busy)
    )
    wait_for(lambda: samples_on_disk(cli))
    if seen_by == "nvml":
        busy.write_text("4242\n")
    else:
        (cli.folder / "conf").write_text(f"devices=1\nmemory={3 * GiB}\n")
        (cli.folder / "conf").replace(Path(driver[1], "standin.conf"))
    run.communicate()
    expected = "pid 4242" if seen_by == "nvml" else "moved the free memory of GPU 0 by 1 GiB"
    assert expected in History(cli.results).find(None).facts.disturbed


NOTEBOOK = """
import os, sys, threading
from pathlib import Path
from allocators import cuda
from allocbench.cli import app

cuda.Device(0).call("cuMemAlloc", 1 << 20)
Path(os.environ["STANDIN_BUSY_FILE"]).write_text(str(os.getpid()))
threading.Thread(target=threading.Event().wait, daemon=True).start()
(cell := threading.Thread(target=app, args=[sys.argv[1:]])).start()
cell.join()
"""


@pytest.mark.slow
def test_a_caller_that_has_a_context_and_threads_is_not_another_process(cli):
    libraries = f"{cli.driver(devices=1)[1]}:{cli.env['LD_LIBRARY_PATH']}"
    variables = {"LD_LIBRARY_PATH": libraries, "STANDIN_BUSY_FILE": str(cli.folder / "busy")}
    command = [sys.executable, "-c", NOTEBOOK, "run", "--rounds=1", *hot_load(cli, "slab")]
    subprocess.run(command, cwd=cli.folder, env=cli.env | variables | {"STANDIN_LOAD": "0"})
    run = History(cli.results).find(None).load()
    assert (run.facts.complete, run.facts.disturbed, run.has_fault) == (True, None, False)
