"""Runs every kind of snippet that `recommend` prints, on a GPU. Exits 1 if any fails."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from allocators import Spec
from allocbench.report.snippets import Snippet
from allocbench.workflows.question import Question

PYTHON_USES = {
    "torch": "import torch\nassert torch.ones(1 << 20, device='cuda').cpu().sum() == 1 << 20",
    "cupy": "import cupy\nassert cupy.asarray([1.0] * 1000).get().sum() == 1000",
    "rmm": "assert rmm.DeviceBuffer.to_device(b'abc').tobytes() == b'abc'",
}
CPP_TAKES = "set_up_allocator(); void* block = allocate(4096, 0);"
CPP_SLAB_TAKES = (
    "Slab slab(2 * Slab::padded(4000)); slab.allocate(4000); auto block = slab.allocate(4096);"
)
CPP_USE = """
int use() {
  %s
  char last = 0;
  if (cudaMemset(block, 7, 4096)) return 1;
  if (cudaMemcpy(&last, (char*)block + 4095, 1, cudaMemcpyDeviceToHost)) return 1;
  %s
  return cudaDeviceSynchronize() || last != 7;
}
"""


def kinds() -> list[tuple[str, Snippet]]:
    """One allocator for each framework, backend and set of settings."""
    question, found = Question(), {}
    for allocator in question.candidates():
        spec = Spec.parse(allocator)
        for snippet in question.snippets(allocator):
            found.setdefault((snippet.framework, spec.name, *spec.settings), (allocator, snippet))
    return list(found.values())


def cpp_with_use(snippet: Snippet) -> str:
    """The snippet, and a function `use` that returns 0 if a block from it holds data."""
    steps = (CPP_TAKES, "deallocate(block, 4096, 0);")
    return snippet.code + CPP_USE % (
        (CPP_SLAB_TAKES, "") if "class Slab" in snippet.code else steps
    )


def nvcc(source: Path) -> list[str]:
    """The command that builds a program beside its source, against RMM's wheels."""
    rmm, logger = (Path(find_spec(name).origin).parent for name in ("librmm", "rapids_logger"))
    includes = (rmm / "include", rmm / "include" / "rapids", logger / "include")
    command = ["nvcc", "-std=c++20", str(source), "-o", str(source.with_suffix(""))]
    command += [f"-I{folder}" for folder in includes]
    for folder in (rmm / "lib64", logger / "lib64"):
        command += [f"-L{folder}", "-Xlinker", f"-rpath={folder}"]
    return [*command, "-lrmm", "-lrapids_logger"]


def run_python(snippet: Snippet, code: str) -> subprocess.CompletedProcess[str]:
    """Runs the code after the snippet, as it would be after pasting."""
    if snippet.language == "shell":
        command = ["bash", "-ec", f'{snippet.code}exec "$@"', "bash", sys.executable, "-c", code]
    else:
        command = [sys.executable, "-c", snippet.code + code]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def failure_of(snippet: Snippet) -> str | None:
    if snippet.language != "cpp":
        done = run_python(snippet, PYTHON_USES[snippet.framework])
    else:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "snippet.cpp")
            source.write_text(cpp_with_use(snippet) + "int main() { return use(); }\n")
            done = subprocess.run(nvcc(source), capture_output=True, text=True)
            if not done.returncode:
                done = subprocess.run([source.with_suffix("")], capture_output=True, text=True)
    return f"exit {done.returncode}: {done.stderr[-600:]}" if done.returncode else None


def run_all() -> bool:
    allocators, snippets = zip(*kinds(), strict=True)
    with ThreadPoolExecutor(min(12, os.cpu_count() or 1)) as pool:
        failures = list(pool.map(failure_of, snippets))
    for allocator, snippet, failure in zip(allocators, snippets, failures, strict=True):
        print(f"  {snippet.framework:5} {allocator:42} {failure or 'ok'}")
    return not any(failures)


if __name__ == "__main__":
    sys.exit(not run_all())
