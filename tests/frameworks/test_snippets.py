import importlib
import runpy
import shutil
import subprocess
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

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
    assert snippet("cupy", "async-pool:prime=1GiB").code.endswith("deviceSynchronize()\n")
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


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("nvcc") and find_spec("librmm")), reason="needs nvcc and RMM")
def test_the_cpp_compiles(tmp_path):
    """As one program, because RMM's headers take seconds."""
    codes = [SNIPPETS["cpp_with_use"](s) for _, s in SNIPPETS["kinds"]() if s.language == "cpp"]
    includes = [line for code in codes for line in code.splitlines() if line.startswith("#include")]
    parts = [f"namespace n{index} {{\n{code}}}" for index, code in enumerate(codes)]
    (source := tmp_path / "all.cpp").write_text("\n".join([*includes, *parts, "int main() {}"]))
    subprocess.run(SNIPPETS["nvcc"](source), check=True)
    subprocess.run([tmp_path / "all"], check=True)
