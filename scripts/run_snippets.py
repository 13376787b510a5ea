"""Runs every kind of snippet that `recommend` prints, on a GPU. Exits 1 if any fails."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from allocators import Spec
from allocators.sizes import GiB
from allocbench.frameworks.base import Snippet
from allocbench.frameworks.table import FRAMEWORKS, candidates

Outcome = tuple[str, str, str | None]
"""The framework, the allocator, and why its snippet failed."""

TIMEOUT_SECONDS = 120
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
    found = {}
    for name, framework in FRAMEWORKS.items():
        for allocator in candidates(framework, GiB):
            spec, snippet = Spec.parse(allocator), framework.snippet(allocator)
            found.setdefault((name, spec.name, *spec.settings), (allocator, snippet))
    return list(found.values())


def cpp_with_use(snippet: Snippet) -> str:
    """The snippet, and a function `use` that returns 0 if a block from it holds data."""
    steps = (CPP_TAKES, "deallocate(block, 4096, 0);")
    return snippet.code + CPP_USE % (
        (CPP_SLAB_TAKES, "") if "class Slab" in snippet.code else steps
    )


def build(snippet: Snippet, folder: Path, code: str) -> subprocess.CompletedProcess[str]:
    """Builds `app` in the folder from the code, with the snippet's own line."""
    (folder / "app.cpp").write_text(code)
    return _run(["bash", "-ec", f'cd "$0"; {snippet.build}', str(folder)])


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    """A command that hangs or can't start counts as one that failed."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def run_python(snippet: Snippet, code: str) -> subprocess.CompletedProcess[str]:
    """Runs the code after the snippet, as it would be after pasting."""
    if snippet.language == "shell":
        return _run(["bash", "-ec", f'{snippet.code}exec "$@"', "bash", sys.executable, "-c", code])
    return _run([sys.executable, "-c", snippet.code + code])


def failure_of(snippet: Snippet) -> str | None:
    if snippet.language != "cpp":
        done = run_python(snippet, PYTHON_USES[snippet.framework])
    else:
        with tempfile.TemporaryDirectory() as folder:
            code = cpp_with_use(snippet) + "int main() { return use(); }\n"
            if not (done := build(snippet, Path(folder), code)).returncode:
                done = _run([f"{folder}/app"])
    return f"exit {done.returncode}: {done.stderr[-600:]}" if done.returncode else None


def outcomes() -> list[Outcome]:
    """The slowest start first: those that import PyTorch, or compile RMM's headers."""
    found = kinds()
    found.sort(key=lambda kind: kind[1].framework != "torch" and "<rmm/" not in kind[1].code)
    with ThreadPoolExecutor(min(14, os.cpu_count() or 1)) as pool:
        failures = pool.map(failure_of, [snippet for _, snippet in found])
    return [(s.framework, name, why) for (name, s), why in zip(found, failures, strict=True)]


def report(found: list[Outcome]) -> bool:
    for framework, allocator, failure in found:
        print(f"  {framework:5} {allocator:42} {failure or 'ok'}")
    return not any(failure for *_, failure in found)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.exit(not report(outcomes()))
