"""Runs that are killed or run out of disk, and `run --resume`."""

import resource
import signal
from pathlib import Path

from commands import hot_load, samples_on_disk, wait_for

from allocbench.host import system


def processes_with(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent.name] * (text.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def test_a_killed_run_keeps_its_samples_frees_the_gpu_and_resumes(cli):
    driver = cli.driver(devices=1)
    options = [*driver, "--rounds", 4, *hot_load(cli, "cuda-malloc", "async-pool")]
    run = cli.start("run", *options, STANDIN_HANG="cuMemPoolTrimTo")
    wait_for(lambda: list(cli.results.glob("*/*.jsonl")))
    assert "another allocbench is measuring on GPU 0" in cli.refusal("run", *options)
    run.kill()
    run.communicate()
    wait_for(lambda: not processes_with(driver[1]))

    run = cli.start("run", "--resume", STANDIN_SLOW="cuMemPoolDestroy:200000")
    wait_for(lambda: samples_on_disk(cli) >= 3)
    run.send_signal(signal.SIGINT)
    messages = run.communicate()[1]
    assert "Traceback" not in messages
    assert messages.endswith("--resume takes the rest.\n")
    (path,) = cli.results.glob("*/*.jsonl")
    kept = path.read_bytes()
    path.write_bytes(kept + b'{"round":3,"samples":[{"ro')
    assert cli.json("show")["run"]["complete"] is False

    assert "it was started with rounds 4, not 5" in cli.refusal("run", "--resume", "--rounds", 5)
    cli.driver(devices=1, version="590.1")
    assert "the driver has changed from 580.0.1" in cli.refusal("run", "--resume")
    cli.driver(devices=1)
    code = system.code_digest().encode()
    path.write_bytes(kept.replace(code, b"0" * len(code)))
    assert "code has changed" in cli.refusal("run", "--resume")
    path.write_bytes(kept + b'{"round":3,"samples":[{"ro')

    cli("run", "--resume", *options)
    shown = cli.json("show")
    assert (shown["run"]["complete"], shown["warnings"]) == (True, [])
    assert [len(result["metrics"]["unload"]["samples"]) for result in shown["results"]] == [4, 4]
    assert path.read_bytes().startswith(kept)


def test_a_full_disk_is_named_and_the_run_resumes(cli):
    options = [*cli.driver(devices=1, slow="cuMemPoolDestroy:100000"), "--rounds", 6]
    run = cli.start("run", *options, *hot_load(cli, "async-pool"))
    wait_for(lambda: samples_on_disk(cli))
    (path,) = cli.results.glob("*/*.jsonl")
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 900,) * 2)
    assert f"can't write {path.relative_to(cli.folder)}" in run.communicate()[1]
    assert run.returncode == 2
    cli("run", "--resume")
    assert len(cli.json("show")["results"][0]["metrics"]["unload"]["samples"]) == 6
